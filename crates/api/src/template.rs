//! Templates, and what is said while one is being made.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Error;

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
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub used_at: Timestamp,
}

keyword_enum! {
    /// How a template came to be.
    Origin {
        Imported = "imported",
        Pulled = "pulled",
        /// Pulled on first use, and removed when space is needed.
        Cached = "cached",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    /// Such as `python:3.12-slim`.
    pub image: String,
    /// Without it, this does what a create would: nothing if the image is there, else a pull into the cache.
    pub name: Option<String>,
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
    Done(Template),
    Error {
        error: Error,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub freed_bytes: u64,
}

/// Only such a name is pulled.
pub fn names_an_image(template: &str) -> bool {
    template.contains([':', '/'])
}
