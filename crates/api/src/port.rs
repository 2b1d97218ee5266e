use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UrlRequest {
    /// How long the URL works. By default 3600.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_s: Option<u64>,
}

/// Lets whoever has it reach one port of one sandbox.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignedUrl {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// Where E2B's SDKs find the server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Address {
    /// As a program on the server's host reaches it.
    pub url: String,
    /// What previews' host names end in, with the port.
    pub domain: String,
    /// The template that stands in for each that those SDKs name.
    pub templates: std::collections::BTreeMap<String, String>,
}
