//! Snapshots, forks, and imports of sandboxes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Name, Sandbox, SandboxId, SnapshotId};

/// A sandbox's files at one moment. It never changes, and is kept until it is deleted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub name: Option<Name>,
    /// Which may be gone.
    pub sandbox: SandboxId,
    pub template: String,
    /// With what it shares with others.
    pub size_bytes: u64,
    /// Whether it has the sandbox's processes too.
    pub memory_carried: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateSnapshot {
    /// Unique among the project's snapshots and templates.
    pub name: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreRequest {
    /// A name, an id or a unique prefix of an id.
    pub snapshot: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Restored {
    #[serde(flatten)]
    pub sandbox: Sandbox,
    /// Whether the snapshot's processes came back too.
    pub memory_carried: bool,
}

/// With any of `policy`, `allow` and `secrets`, the forks get that policy, and their parent's becomes a ceiling.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// 1 to 100. By default 1.
    pub count: Option<u32>,
    /// For a single fork.
    pub name: Option<Name>,
    /// Laid over the parent's.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub policy: Option<String>,
    pub allow: Option<Vec<String>>,
    pub secrets: Option<Vec<Name>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Forked {
    pub items: Vec<Sandbox>,
    /// Whether they have the parent's processes too.
    pub memory_carried: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportRequest {
    /// By default the one that it had.
    pub name: Option<Name>,
    /// A stored policy's name. By default the key's policy.
    pub policy: Option<Name>,
    /// By default what it had.
    pub disk_mib: Option<u64>,
}
