//! Templates, and what is said while one is being made.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Denial, Error, LimitsRequest, Name, WorkspaceId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Template {
    pub name: String,
    /// The one that its registry or OCI layout names it by; for any other, that of its content.
    pub digest: String,
    pub origin: Origin,
    /// The image that it was pulled from.
    pub image: Option<String>,
    /// Unpacked, counting the layers that it shares with others.
    pub size_bytes: u64,
    pub settings: TemplateSettings,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub used_at: Timestamp,
}

/// These belong to the name, and stay when its image is replaced. In a request, a field that is left out stays as it
/// is, and empty text removes a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateSettings {
    /// Shell text that runs in the background whenever a sandbox starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// Shell text that is tried until it succeeds. A create waits for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// By default 60.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_timeout_s: Option<u64>,
    /// How many sandboxes are kept ready. For the administrator only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<u32>,
}

keyword_enum! {
    /// How a template came to be.
    Origin {
        Imported = "imported",
        Pulled = "pulled",
        Built = "built",
        /// Pulled on first use, and removed when space is needed.
        Cached = "cached",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    /// Such as `python:3.12-slim`.
    pub image: String,
    /// Without it, this does what a create would with that `template`: nothing, a pull into the cache, or the build of
    /// a built-in template.
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BuildRequest {
    pub name: String,
    /// Its text.
    pub dockerfile: String,
    /// The upload that `COPY` and `ADD` take files from.
    pub context: Option<WorkspaceId>,
    /// Values for `ARG`.
    #[serde(default)]
    pub args: BTreeMap<String, String>,
    /// The stage to stop at. By default the last.
    pub target: Option<String>,
    /// Runs every step again.
    #[serde(default)]
    pub no_cache: bool,
    /// This and the next three are for the sandbox of each step, as in a create.
    pub policy: Option<String>,
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub secrets: Vec<Name>,
    pub limits: Option<LimitsRequest>,
    pub settings: Option<TemplateSettings>,
}

/// One line of a stream: `done` or `error` last. Skip types that you do not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TemplateEvent {
    /// Of the layers that have to be downloaded.
    Progress {
        done_bytes: u64,
        total_bytes: u64,
    },
    /// An instruction of the Dockerfile.
    Step {
        line: usize,
        text: String,
        cached: bool,
    },
    /// A piece of a step's output.
    Log {
        text: String,
    },
    Denied(Denial),
    Done(Box<Template>),
    Error {
        error: Error,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub freed_bytes: u64,
}

/// These are built on first use.
pub const BUILT_IN_TEMPLATES: [&str; 3] = ["base", "code-interpreter-v1", "browser"];

/// Only such a name is pulled.
pub fn names_an_image(template: &str) -> bool {
    template.contains([':', '/'])
}
