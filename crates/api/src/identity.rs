use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a sandbox asks for its own token.
pub const IDENTITY_HOST: &str = "identity.stockade.internal";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IdentityRequest {
    /// Who is to accept the token: its `aud` claim.
    pub audience: String,
    /// By default 300, and at most 3600.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_s: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IdentityToken {
    /// A JWT.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
