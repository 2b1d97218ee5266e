//! What a worker counts of its sandboxes.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockade_api::SandboxId;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// Since the sandbox last started.
    pub cpu_ns: u64,
    pub memory_bytes: u64,
    /// The host's kernel does not count for this sandbox, so this is its agent's word.
    pub is_self_reported: bool,
}

/// By the host's kernel, since the sandbox last started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub cpu_ns: u64,
    pub peak_memory_bytes: Option<u64>,
}

#[async_trait]
pub trait Meters: Send + Sync {
    /// Those that are running or paused.
    async fn awake(&self) -> Vec<SandboxId>;

    /// Leaves out any that is not awake.
    async fn readings(&self, ids: Vec<SandboxId>) -> Vec<(SandboxId, Reading)>;

    /// Has the overseer told of all its traffic so far, too.
    async fn last_reading(&self, id: &SandboxId) -> Option<Reading>;

    async fn spent(&self, id: &SandboxId, with_peak: bool) -> Option<Spent>;
}
