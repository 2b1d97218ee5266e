//! Signing in to the dashboard.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct DashboardLink {
    /// It signs one browser tab in, once.
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// What the page sends for a session.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DashboardTicket {
    pub ticket: String,
}

#[derive(Serialize)]
pub struct DashboardSession {
    pub token: String,
    pub project: Name,
    pub actor: String,
    pub may_approve: bool,
    pub expires_at: Timestamp,
}
