//! Policies as requests name them, and what they decide.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

keyword_enum! {
    /// What a rule does. In order of strictness: of the rules that match, the strictest wins.
    #[derive(PartialOrd, Ord)]
    Action {
        Allow = "allow",
        Ask = "ask",
        Deny = "deny",
    }
}

/// The three fields that make up a sandbox's policy, as in create.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyRequest {
    /// A stored policy's name, or the text of a policy file. By default the key's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub allow: Vec<String>,
    pub secrets: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyText {
    /// TOML.
    pub policy: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedPolicy {
    pub name: Name,
    /// TOML, as it was sent.
    pub policy: String,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// Which project's secrets or policies are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct InProject {
    /// By default the key's. Only the administrator may name another.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[param(value_type = Option<String>)]
    pub project: Option<Name>,
}

/// Give `target` or `command`, and either `sandbox` or the fields of a policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExplainRequest {
    /// A URL, or `HOST[:PORT]` for a connection.
    pub target: Option<String>,
    /// For a URL. By default `GET`.
    pub method: Option<String>,
    /// Shell text.
    pub command: Option<String>,
    pub sandbox: Option<String>,
    pub policy: Option<String>,
    pub allow: Vec<String>,
    pub secrets: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub action: Action,
    /// The deciding rule, or why none decides.
    pub reason: String,
    /// TLS ends at the proxy, and each request is decided by itself.
    pub inspected: bool,
    /// Those that the request may use.
    pub secrets: Vec<Name>,
    /// The entry of `allow` that would let it through, if one would.
    pub allow: Option<String>,
    /// The `network` rule that would, as an inline TOML table.
    pub rule: Option<String>,
}
