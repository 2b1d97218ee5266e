//! One host's sandboxes: pools, templates, workspaces and reconciliation. Internal.
//!
//! Control sees only [`Worker`]. Its messages name no path or descriptor.
#![forbid(unsafe_code)]

mod backup;
mod bundle;
mod gpus;
mod guest;
mod images;
mod interpreter;
mod keeping;
mod lines;
mod local;
mod meters;
mod packages;
mod parcel;
mod pipes;
mod reviews;
mod space;
mod template;
mod travel;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use bundle::first_part;
use bytes::Bytes;
use futures_util::stream::BoxStream;
pub use gpus::GpuSettings;
pub use images::{CacheMount, Forget, ImageSettings, Made, Making, Step, Swept, Taken};
pub use keeping::{Arrived, Footing, Purpose, Reviews, Storage};
pub use lines::json_lines;
pub use local::{AUTHORITY_FILE, LocalWorker, RESTORING, Settings, restore};
pub use meters::{Meters, Reading, Spent};
pub use packages::is_package_variable;
use serde::{Deserialize, Serialize};
use stockade_api::{ExecEvent, Language, Limit, Limits, Name, Offsets, Outcome, Process, ProcessId, Result};
use stockade_api::{SandboxId, SnapshotId, TerminalSize, Tier, VolumeMount, Workspace, WorkspaceId};
pub use stockade_egress::{
    Authority, Credential, Header, NetworkEvent, Outside, Overseer, Owner, Proxies, Question, Traffic,
};
pub use stockade_image::inside::Place;
pub use stockade_image::{DEFAULT_PATH, Digest, Registries, Settings as Presets, Signature, is_registry_variable};
pub use stockade_isolate::{ENGINE_ARGUMENT, install as install_isolate};
use stockade_policy::{Grant, Sources};
pub use stockade_runtime::{
    Boundary, Check, Kernel, KernelFiles, SPAWNER_ARGUMENT, Verdict, diagnose, install as install_tier,
    keep_freed_memory, leave_caller, mend, settle_in_pod,
};
pub use stockade_wire::{Program, START_CONTEXT, Usage, files};
use tokio::io::{AsyncRead, AsyncWrite};
pub use travel::{Stock, Travel, object};

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// `Started`, then output, then an end or an error. Dropping it leaves the process running.
pub type Events = BoxStream<'static, Result<ExecEvent>>;

/// Bytes both ways, to a port in a sandbox.
pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// What a worker offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// How many sandboxes may be awake.
    pub capacity: usize,
    /// Whether its files can go to a cluster, and it can hold its sandboxes still without their help.
    pub suits_a_cluster: bool,
    /// By their CDI names.
    pub gpus: Vec<String>,
    pub unenforced: Vec<Limit>,
    /// Beyond these a limit makes no sense on this host.
    pub largest: Limits,
}

/// All that a worker needs to know of a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub id: SandboxId,
    pub tier: Tier,
    pub project: Name,
    /// Without one, it has the `host` template.
    pub image: Option<Digest>,
    pub limits: Limits,
    pub gpus: Vec<String>,
    pub workspace: Option<WorkspaceId>,
    /// Each with its volume's id.
    pub volumes: Vec<(String, VolumeMount)>,
    /// What its disk begins as.
    pub snapshot: Option<SnapshotId>,
    /// How it is to be left if it is adopted.
    pub is_paused: bool,
    pub grant: Grant,
    /// What it has used so far.
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub process: ProcessId,
    pub program: Program,
    pub cwd: Option<String>,
    pub user: Option<String>,
    /// Laid over the template's variables.
    pub sandbox_env: BTreeMap<String, String>,
    /// Laid over those, and over a named shell's.
    pub env: BTreeMap<String, String>,
    pub open_stdin: bool,
    pub timeout_ms: Option<u64>,
    pub detached: bool,
    pub tty: Option<TerminalSize>,
    pub shell_name: Option<Name>,
}

/// Code for an interpreter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cell {
    /// For the interpreter, if it has to be started.
    pub process: ProcessId,
    pub language: Language,
    pub context: Name,
    pub code: String,
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub sandbox_env: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
    /// Written first, each with its path.
    pub files: Vec<(String, Bytes)>,
    pub collect: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRequest {
    pub path: files::FilePath,
    pub user: Option<String>,
    /// It passes over permissions as root would, and what it makes is still the user's.
    pub is_privileged: bool,
    pub operation: files::FileOperation,
}

/// What a file operation replies. It ends with an error if it is not whole.
pub struct Content {
    /// About how long it is, where that is known.
    pub size: Option<u64>,
    pub bytes: ByteStream,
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

/// One that a worker has stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub id: Digest,
    /// The one by which its source knows it.
    pub digest: Digest,
    pub size_bytes: u64,
}

/// Is told how many bytes are done, and of how many.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// What a template has run whenever a sandbox starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    pub start: Option<String>,
    pub ready: Option<String>,
    pub timeout: Duration,
}

/// A sandbox's part in that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub startup: Startup,
    pub env: BTreeMap<String, String>,
    /// A start command that ran without `env` would not do.
    pub needs_env: bool,
}

/// Sandboxes of an image that are kept ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warm {
    /// Without one, any project may take from it.
    pub project: Option<Name>,
    pub image: Digest,
    pub startup: Startup,
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Running,
    /// It has no processes, and `start` would bring it back with its files.
    DiskOnly,
    /// It was paused and has no processes, but resuming would bring it back with its memory.
    Saved,
    Missing,
}

/// Calls that change one sandbox's state must not overlap, and must be polled to the end.
#[async_trait]
pub trait Worker: Storage + Reviews + Meters + Travel {
    fn offer(&self) -> &Offer;

    /// Fails, with the remedy, unless it can run this tier.
    async fn check_tier(&self, tier: Tier) -> Result<Boundary>;

    /// A hint that an isolate is about to be asked for. Nothing of the call is passed, or runs, yet.
    fn expect_isolate(&self, language: Language);

    /// The same for a command. It wakes nothing, and is passed over unless the sandbox is that project's.
    fn expect_command(&self, project: &Name, id: &SandboxId);

    /// Sandboxes trust a new certificate authority from their next start. Those that run keep theirs until then.
    async fn rotate_authority(&self, pem: String) -> Result<()>;

    /// One that is paused has none after a reboot.
    async fn has_machine(&self, id: &SandboxId) -> bool;

    /// Whether its processes are, or at its next start will be, those of a snapshot.
    async fn carries_memory(&self, id: &SandboxId) -> bool;

    /// Comes after [`Storage::reconcile_storage`]. Adopts those of `keep` that are on this worker, and removes everything else.
    async fn reconcile(&self, keep: Vec<Blueprint>, overseer: Arc<dyn Overseer>) -> Result<Vec<(SandboxId, Presence)>>;

    /// Returns once the sandbox is ready for a command. A failure leaves nothing behind.
    async fn create(&self, blueprint: Blueprint, launch: Launch) -> Result<()>;

    /// Cuts the connections that it no longer allows. What is in its filesystem changes at its next start.
    async fn set_grant(&self, id: &SandboxId, grant: Grant) -> Result<()>;

    /// Where this host's own package tool of that name downloads from.
    async fn package_sources(&self, group: &str) -> Result<Sources>;

    /// Holds its processes still, or lets them go on. After a failure they go on.
    async fn set_paused(&self, id: &SandboxId, is_paused: bool) -> Result<()>;

    /// Ends its processes and keeps its disk, flushed.
    async fn stop(&self, id: &SandboxId) -> Result<()>;

    /// Starts a stopped sandbox again. One that does not get ready runs all the same, so that its files can be reached.
    async fn start(&self, id: &SandboxId, launch: Launch) -> Result<()>;

    /// Works in any state, and for a sandbox that is not there.
    async fn delete(&self, id: &SandboxId) -> Result<()>;

    /// Sandboxes that should be running, but whose agent is gone.
    async fn lost(&self) -> Vec<SandboxId>;

    /// Whether it has an open request or an unfinished command.
    async fn is_busy(&self, id: &SandboxId) -> bool;

    async fn usage(&self, id: &SandboxId) -> Result<Usage>;

    async fn exec(&self, id: &SandboxId, command: Command) -> Result<Events>;

    /// The events must be read to their end, or the context's next call may start while this one runs.
    async fn evaluate(&self, id: &SandboxId, cell: Cell) -> Result<Events>;

    /// With `until`, the events end there, with `Running`.
    async fn attach(&self, id: &SandboxId, process: ProcessId, from: Offsets, until: Option<Offsets>)
    -> Result<Events>;

    async fn processes(&self, id: &SandboxId) -> Result<Vec<Process>>;

    /// Here and below, `process` is an id, the name of a context, or a unique prefix of an id.
    async fn process(&self, id: &SandboxId, process: &str) -> Result<Process>;

    async fn wait(&self, id: &SandboxId, process: &str) -> Result<Outcome>;

    /// The same, without keeping the sandbox from being idle.
    async fn watch(&self, id: &SandboxId, process: &str) -> Result<Outcome>;

    async fn write_stdin(&self, id: &SandboxId, process: &str, input: ByteStream, close: bool) -> Result<()>;

    async fn signal(&self, id: &SandboxId, process: &str, signal: i32) -> Result<()>;

    async fn resize(&self, id: &SandboxId, process: &str, size: TerminalSize) -> Result<()>;

    /// An operation that takes `input` has ended when this returns; any other, when its content does.
    async fn file(&self, id: &SandboxId, request: FileRequest, input: Option<ByteStream>) -> Result<Content>;

    /// Waits up to `wait` for something to listen on the port.
    async fn connect(&self, id: &SandboxId, port: u16, wait: Duration) -> Result<Box<dyn Connection>>;

    /// Stores a tar archive as a workspace.
    async fn add_workspace(&self, upload: Upload, archive: ByteStream) -> Result<Workspace>;

    fn images(&self) -> &dyn ImageStore;

    /// In place of the last.
    async fn keep_warm(&self, pools: Vec<Warm>);

    /// Removes what belongs to no sandbox, such as the warm pool. Sandboxes keep running.
    async fn shut_down(&self);
}

/// A worker's images. One that a call gives is not swept until it is settled, once for each time that it was given.
#[async_trait]
pub trait ImageStore: Send + Sync {
    async fn import(&self, archive: ByteStream) -> Result<Image>;

    /// The layers of the `known` images need not be downloaded.
    async fn pull(&self, project: Name, name: String, known: Vec<Digest>, progress: Progress) -> Result<Image>;

    async fn signatures(&self, name: &str, digest: &Digest) -> Result<Vec<Signature>>;

    async fn presets(&self, id: Digest) -> Result<Presets>;

    /// The files of `base` under other presets. With `caches`, it is for a sandbox that will be harvested.
    async fn derive(&self, base: Option<Digest>, presets: Presets, caches: Option<Vec<CacheMount>>) -> Result<Image>;

    /// What the step gave the last time.
    async fn recall(&self, step: Step) -> Result<Option<Image>>;

    async fn make(&self, step: Step, making: Making, content: ByteStream) -> Result<Made>;

    /// Ends the sandbox's processes and keeps its caches. What it wrote outside `left_out` is the result of the
    /// `steps`, if there are any, which have one base. All that can follow is its deletion.
    async fn harvest(&self, sandbox: &SandboxId, steps: Vec<Step>, left_out: Vec<String>) -> Result<Option<Image>>;

    async fn settle(&self, id: &Digest);

    /// Removes every image but these, those of its sandboxes, and the results of steps.
    async fn sweep(&self, keep: BTreeSet<Digest>, forget: Forget) -> Result<Swept>;
}

/// Starts the text of a task that reads a sandbox's changes. Any other but a backup's works on an image.
const ON_CHANGES: &str = "changes ";

/// What the binary does when its first argument is [`SPAWNER_ARGUMENT`].
pub fn spawner_main() -> std::process::ExitCode {
    stockade_runtime::spawner_main(|task, pipe| {
        match (task.strip_prefix(ON_CHANGES), task.strip_prefix(backup::ON_TREE)) {
            (Some(task), _) => serde_json::from_str::<stockade_changes::Task>(task)?.perform(pipe),
            (_, Some(task)) => backup::perform(task, pipe),
            _ => stockade_image::inside::perform(task, pipe),
        }
    })
}

/// What it does when that is [`ENGINE_ARGUMENT`].
pub fn engine_main() -> std::process::ExitCode {
    stockade_isolate::engine_main(interpreter::PYTHON_DRIVER)
}

/// For each tier but `container`.
pub fn diagnose_tiers(data_dir: &std::path::Path) -> std::io::Result<Vec<Check>> {
    Ok([local::diagnose_isolate(data_dir)].into_iter().chain(stockade_runtime::diagnose_tiers(data_dir)?).collect())
}

/// Runs blocking work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(stockade_api::Error::internal)
}
