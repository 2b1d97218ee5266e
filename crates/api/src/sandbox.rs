use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, SandboxId, VolumeMount, WorkspaceId};

keyword_enum! {
    /// Where a sandbox is in its life.
    State {
        Creating = "creating",
        Running = "running",
        /// Keeps its processes, and uses no CPU. Any command, file call or preview wakes it.
        Paused = "paused",
        /// Keeps its disk and has no processes. The same calls wake it.
        Stopped = "stopped",
        /// Its processes ended without Stockade asking; `failure` says how.
        Failed = "failed",
        Deleted = "deleted",
    }
}

keyword_enum! {
    /// The kind of boundary around a sandbox.
    Tier {
        Isolate = "isolate",
        Container = "container",
        Gvisor = "gvisor",
        Microvm = "microvm",
    }
}

keyword_enum! {
    /// What happens to a sandbox that has been idle for `idle_s`.
    OnIdle {
        Delete = "delete",
        Stop = "stop",
        Pause = "pause",
        /// Nothing: it runs on.
        Keep = "keep",
    }
}

keyword_enum! {
    /// Names a field of `limits`.
    Limit {
        Cpus = "cpus",
        MemoryMib = "memory_mib",
        DiskMib = "disk_mib",
        Pids = "pids",
    }
}

/// Caps, not reservations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    pub cpus: f64,
    pub memory_mib: u64,
    pub disk_mib: u64,
    /// Processes and threads together.
    pub pids: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { cpus: 2.0, memory_mib: 2048, disk_mib: 10240, pids: 1024 }
    }
}

impl Limits {
    pub fn get(&self, limit: Limit) -> f64 {
        match limit {
            Limit::Cpus => self.cpus,
            Limit::MemoryMib => self.memory_mib as f64,
            Limit::DiskMib => self.disk_mib as f64,
            Limit::Pids => self.pids as f64,
        }
    }
}

/// The limits that a caller asks for. One that the host cannot enforce is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
}

impl LimitsRequest {
    pub fn or(&self, defaults: Limits) -> Limits {
        Limits {
            cpus: self.cpus.unwrap_or(defaults.cpus),
            memory_mib: self.memory_mib.unwrap_or(defaults.memory_mib),
            disk_mib: self.disk_mib.unwrap_or(defaults.disk_mib),
            pids: self.pids.unwrap_or(defaults.pids),
        }
    }

    pub fn asks_for(&self, limit: Limit) -> bool {
        match limit {
            Limit::Cpus => self.cpus.is_some(),
            Limit::MemoryMib => self.memory_mib.is_some(),
            Limit::DiskMib => self.disk_mib.is_some(),
            Limit::Pids => self.pids.is_some(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sandbox {
    pub id: SandboxId,
    pub name: Option<Name>,
    pub state: State,
    pub tier: Tier,
    /// Its virtual machine is emulated, which is no security boundary.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub emulated: bool,
    pub template: String,
    /// What that name stood for at creation. Null for `host`.
    pub template_digest: Option<String>,
    pub project: Name,
    pub task: Option<Name>,
    pub workspace: Option<WorkspaceId>,
    /// Its workspace has changes that have not been promoted, so no timer deletes it.
    pub awaits_review: bool,
    pub volumes: Vec<VolumeMount>,
    /// The sandbox that it was forked from, or whose snapshot it was made from.
    pub parent: Option<SandboxId>,
    /// What its own disk holds, with what it shares with snapshots and forks. Only a get and a list measure it.
    pub disk_used_bytes: Option<u64>,
    pub limits: Limits,
    /// The limits above that this host cannot enforce.
    pub unenforced: Vec<Limit>,
    /// The CDI names of its devices.
    pub gpus: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// Ports whose previews need no key and no signed URL.
    pub public_ports: Vec<u16>,
    /// Its policy, as TOML. Null if it has none, so that nothing may leave it.
    pub policy: Option<String>,
    /// The stored policy whose changes it follows.
    pub policy_name: Option<Name>,
    /// Of the keys that made it or changed its policy, as TOML. Each must allow what it does, too.
    pub ceilings: Vec<String>,
    pub ttl_s: Option<u64>,
    pub idle_s: u64,
    pub on_idle: OnIdle,
    pub retention_s: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it is deleted if nothing more happens. Null if it is kept.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Why it is `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Which budget stopped it. Its files can still be reached, and it takes commands again once that is raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_reached: Option<String>,
    /// In a cluster, the worker that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered: Option<Recovery>,
}

/// The last time that its worker was lost, and its files went back to a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Recovery {
    #[schema(value_type = String, format = DateTime)]
    pub lost_at: Timestamp,
    /// What was written after this is gone.
    #[schema(value_type = String, format = DateTime)]
    pub saved_at: Timestamp,
    /// Null if the copy was from its last stop.
    pub snapshot: Option<crate::SnapshotId>,
}

/// One page of a listing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

/// An uploaded folder. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workspace {
    pub id: WorkspaceId,
    /// The space that its files take.
    pub size_bytes: u64,
}

/// Which stopped and failed sandboxes to delete. One that awaits review is never among them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PruneRequest {
    /// Only these, as a dry run gave them.
    pub ids: Option<Vec<SandboxId>>,
    /// Only those that have been so for this long.
    pub older_than_s: Option<u64>,
    /// Only list them.
    #[serde(default)]
    pub dry_run: bool,
}

/// What the server announces. Skip types that you do not know.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", content = "data")]
pub enum Notice {
    #[serde(rename = "approval.requested")]
    ApprovalRequested(Box<crate::Approval>),
    /// Its `ttl_s` or its `retention_s` will soon have run out.
    #[serde(rename = "sandbox.expiring")]
    SandboxExpiring(Box<Sandbox>),
}
