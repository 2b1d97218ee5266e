//! One host's sandboxes: pools, templates, workspaces and reconciliation. Internal.
//!
//! Control sees only [`Worker`]. Its messages are serialisable and name no path or descriptor, so a worker can as well
//! be on another machine.
#![forbid(unsafe_code)]

mod local;
mod space;
mod template;
mod workspace;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
pub use local::{LocalWorker, Settings};
use serde::{Deserialize, Serialize};
use stockade_api::{Limit, Limits, Name, Outcome, ProcessId, Result, SandboxId, Tier, Workspace, WorkspaceId};
pub use stockade_runtime::{Check, SPAWNER_ARGUMENT, Verdict, diagnose, leave_caller, mend, spawner_main};
pub use stockade_wire::Program;

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// What a worker offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub worker: String,
    pub tiers: Vec<Tier>,
    pub templates: Vec<String>,
    pub unenforced: Vec<Limit>,
    /// Beyond these a limit makes no sense on this host.
    pub largest: Limits,
}

/// All that a worker needs to know of a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub id: SandboxId,
    pub project: Name,
    pub template: String,
    pub limits: Limits,
    pub workspace: Option<WorkspaceId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub process: ProcessId,
    pub program: Program,
    pub cwd: Option<String>,
    pub user: Option<String>,
    /// Laid over the template's variables.
    pub env: std::collections::BTreeMap<String, String>,
    pub open_stdin: bool,
    pub timeout_ms: Option<u64>,
}

/// A started command. Its output ends with an exit or an error. Dropping it leaves the command running.
pub struct Started {
    pub pid: i32,
    pub output: BoxStream<'static, Result<Output>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    Exit(Outcome),
}

/// A file in a sandbox, and the user to act as.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRef {
    pub path: String,
    pub user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub project: Name,
    /// The upload holds only the changes since this one.
    pub base: Option<WorkspaceId>,
    pub max_mib: u64,
    /// For all of the project's workspaces together.
    pub quota_mib: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Running,
    /// It has no processes, and `start` would bring it back with its files.
    DiskOnly,
    Missing,
}

/// Calls that change one sandbox's state must not overlap, and must be polled to the end.
#[async_trait]
pub trait Worker: Send + Sync {
    fn offer(&self) -> &Offer;

    /// Comes first. Adopts those of `keep` that are on this worker, and removes everything else.
    async fn reconcile(&self, keep: Vec<Blueprint>) -> Result<Vec<(SandboxId, Presence)>>;

    /// Returns once the sandbox is ready for a command. A failure leaves nothing behind.
    async fn create(&self, blueprint: Blueprint) -> Result<()>;

    /// Ends its processes and keeps its disk, flushed.
    async fn stop(&self, id: &SandboxId) -> Result<()>;

    /// Starts a stopped sandbox again.
    async fn start(&self, id: &SandboxId) -> Result<()>;

    /// Works in any state, and for a sandbox that is not there.
    async fn delete(&self, id: &SandboxId) -> Result<()>;

    /// Sandboxes that should be running, but whose agent is gone.
    async fn lost(&self) -> Vec<SandboxId>;

    /// Whether it has an open request or an unfinished command.
    async fn is_busy(&self, id: &SandboxId) -> bool;

    /// True also when that cannot be ruled out.
    async fn workspace_changed(&self, id: &SandboxId) -> bool;

    async fn exec(&self, id: &SandboxId, command: Command) -> Result<Started>;

    async fn write_stdin(&self, id: &SandboxId, process: &ProcessId, input: ByteStream, close: bool) -> Result<()>;

    async fn signal(&self, id: &SandboxId, process: &ProcessId, signal: i32) -> Result<()>;

    async fn read_file(&self, id: &SandboxId, file: FileRef) -> Result<ByteStream>;

    /// All or nothing.
    async fn write_file(&self, id: &SandboxId, file: FileRef, content: ByteStream) -> Result<()>;

    /// Stores a tar archive as a workspace.
    async fn add_workspace(&self, upload: Upload, archive: ByteStream) -> Result<Workspace>;

    /// Removes what belongs to no sandbox, such as the warm pool. Sandboxes keep running.
    async fn shut_down(&self);
}

/// Runs blocking work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(stockade_api::Error::internal)
}
