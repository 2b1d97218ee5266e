use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

/// It has no `Debug`, so it cannot slip into a log. With `value` alone, an existing secret keeps its binding.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSecret {
    pub value: String,
    /// The only hosts that get it, each as `HOST[:PORT]`.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The variable that holds its placeholder in a sandbox.
    pub env: Option<String>,
    /// The header in which the placeholder is replaced. By default `Authorization`.
    pub header: Option<String>,
    /// In place of `header`: a query parameter.
    pub query: Option<String>,
}

/// A secret's value is never returned.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: Name,
    #[serde(flatten)]
    pub binding: Binding,
    /// What a sandbox sends in its place.
    pub placeholder: String,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// Where a secret's value may go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Binding {
    /// Empty for one that E2B's SDKs made, which only their network rules can use.
    pub hosts: Vec<String>,
    pub env: Option<String>,
    /// Exactly one of `header` and `query` is set.
    pub header: Option<String>,
    pub query: Option<String>,
}
