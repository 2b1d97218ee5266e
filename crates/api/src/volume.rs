//! Disks that outlive sandboxes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, SandboxId};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub name: Name,
    /// Null where the host cannot enforce a size.
    pub size_mib: Option<u64>,
    pub used_bytes: Option<u64>,
    /// Those that mount it, running or not.
    pub sandboxes: Vec<SandboxId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered: Option<crate::Recovery>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateVolume {
    /// Unique in the project.
    pub name: Name,
    /// By default that of a sandbox's disk.
    pub size_mib: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    pub name: Name,
    /// An absolute path in the sandbox.
    pub path: String,
    #[serde(default)]
    pub read_only: bool,
}
