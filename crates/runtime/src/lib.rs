//! The tiers: what runs a sandbox, and the link to the agent inside it. Internal.
#![forbid(unsafe_code)]

mod container;
pub mod link;
mod nest;
mod tunnel;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

pub use container::{Check, Container, Verdict, diagnose, mend};
pub use nest::diagnose_tiers;
pub use nest::{Boundary, Kernel, KernelFiles, install, memory};
pub use stockade_jail::cgroup::{Caps, Counters};
pub use stockade_jail::network::{GATEWAY, Sockets};
pub use stockade_jail::{Additions, Overlay, Protected, Top, View, Visited, Volume};
pub use stockade_jail::{
    SPAWNER_ARGUMENT, keep_freed_memory, leave_caller, remove_tree, settle_in_pod, spawner_main, tree_stream,
};
pub use tunnel::Tunnel;

/// The [`Overlay`] that holds a sandbox's workspace.
pub const WORKSPACE: &str = "workspace";

/// What a sandbox is made of.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Without one, it shares the host's.
    pub kernel: Option<Kernel>,
    pub overlays: Vec<Overlay>,
    pub volumes: Vec<Volume>,
    pub protected: Protected,
    pub additions: Additions,
    /// Whether [`Runtime::harvest`] will be called.
    pub is_harvested: bool,
    /// The uid and gid that it has if it can have only one. By default those of `user`.
    pub only_ids: Option<(u32, u32)>,
    pub caps: Caps,
    pub disk_mib: u64,
    pub output: OutputLimits,
}

/// How much of its processes' output a sandbox keeps on the host's disk.
#[derive(Clone, Copy, Debug)]
pub struct OutputLimits {
    pub process_bytes: u64,
    pub sandbox_bytes: u64,
    /// No more is kept while the host has less than this free.
    pub headroom_bytes: u64,
}

/// What a tier can do on this host.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub limits_cpus: bool,
    pub limits_memory: bool,
    pub limits_disk: bool,
    pub limits_pids: bool,
    /// Otherwise only signals can pause a workload.
    pub freezes: bool,
    /// The uid and gid that files in a layer need in order to be `user`'s. Without one, the server's own are.
    pub layer_user: Option<u32>,
    pub ids: Ids,
}

/// The host ids that a sandbox's users get.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ids {
    OwnRange,
    Subordinate,
    One,
}

/// A tier. Each sandbox has a folder, `dir`, where the tier keeps all that it needs to find the sandbox again.
///
/// Every call may block.
pub trait Runtime: Disks {
    fn capabilities(&self) -> Capabilities;

    /// The error says what is missing, and what would mend that.
    fn check(&self, kernel: Kernel) -> Result<Boundary, Check>;

    /// Starts a sandbox, on the disk in `dir` if there is one, and from the [`memory`] there if that fits. After a failure, call `stop` or `remove`.
    fn start(&self, dir: &Path, spec: &Spec) -> io::Result<Box<dyn Machine>>;

    /// The sandbox that an earlier server left running in `dir`.
    fn adopt(&self, dir: &Path) -> io::Result<Option<Box<dyn Machine>>>;

    /// Ends every process of the sandbox, whatever state it is in, and flushes its disk.
    fn stop(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()>;

    /// Ends every process of the sandbox, whatever state it is in, and removes `dir`.
    fn remove(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()>;

    /// Ends every process of the sandbox, and gives the writable layers of these overlays. Call `remove` next.
    fn harvest(&self, dir: &Path, machine: Option<Box<dyn Machine>>, overlays: &[String]) -> io::Result<Vec<OwnedFd>>;

    /// Runs the function that was given to [`spawner_main`], in that root.
    fn visit(&self, root: Visited, task: String, pipe: OwnedFd) -> io::Result<String>;

    /// Also if other users of a sandbox own parts of it.
    fn remove_tree(&self, path: &Path) -> io::Result<()>;
}

/// The disks of sandboxes, snapshots and volumes, each of which has a folder. Calls for one folder must not overlap,
/// except that several may copy from one that nothing has mounted.
pub trait Disks: Send + Sync {
    /// Puts a copy of the disk in the place of that in `to`, all at once. A sandbox that has the first must be frozen,
    /// and one that has the second stopped.
    fn copy_disk(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// The same for a snapshot that is about to be removed.
    fn move_disk(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes a disk that is not in use, and the layers below it, outlast a power cut.
    fn flush_disk(&self, dir: &Path) -> io::Result<()>;

    /// The same for one that is in use.
    fn flush_running(&self, dir: &Path) -> io::Result<()>;

    fn disk_bytes(&self, dir: &Path) -> io::Result<u64>;

    /// A copy takes time for each. It is 0 where nothing can be done about that.
    fn disk_pieces(&self, dir: &Path) -> io::Result<u32>;

    /// Makes them fewer in the first part from `at` on that needs it, beside any writes. Gives where to go on.
    fn join_disk_pieces(&self, dir: &Path, at: u64) -> io::Result<Option<u64>>;

    fn create_volume(&self, dir: &Path, mib: u64) -> io::Result<()>;

    /// Like [`Self::copy_disk`]. Writes to it wait meanwhile, if the server is root.
    fn copy_volume(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// The file or folder that the disk is, or would be.
    fn disk_path(&self, dir: &Path, is_volume: bool) -> io::Result<PathBuf>;

    /// Whether anything was written to the workspace, as seen from outside the guest.
    fn workspace_changed(&self, dir: &Path) -> io::Result<bool>;

    /// Like [`Runtime::visit`], in the folder that has each overlay's `NAME/upper`.
    fn read_disk(&self, dir: &Path, task: String, pipe: OwnedFd) -> io::Result<String>;

    /// Like [`Runtime::visit`], in an overlay of a sandbox that has never started. Its disk is made if need be.
    fn write_disk(&self, dir: &Path, mib: u64, overlay: &Overlay, task: String, pipe: OwnedFd) -> io::Result<String>;

    /// Removes what an earlier server left of disks whose folders are gone, and thaws volumes.
    fn sweep_disks(&self) -> io::Result<()>;
}

/// A running sandbox. Dropping this leaves it running, for the next server to adopt.
pub trait Machine: Send + Sync + std::any::Any {
    /// A new connection to the agent.
    fn connect(&self) -> io::Result<UnixStream>;

    /// Where its outbound connections and DNS queries arrive.
    fn sockets(&self) -> io::Result<Sockets>;

    /// What holds the workload still, which may block, or lets it go on. It needs [`Capabilities::freezes`].
    fn freezer(&self) -> Box<dyn FnOnce(bool) -> io::Result<()> + Send>;

    /// Nothing unless it has a kernel of its own. Then the agent cannot answer while it is frozen.
    fn nest(&self) -> Option<memory::Saver>;

    /// Whether its processes are those of a saved memory.
    fn is_resumed(&self) -> bool;

    /// As the host's kernel has them, if it counts for this machine.
    fn counters(&self) -> Option<Counters>;

    /// The CPU time of those counters, which is quicker to read alone.
    fn cpu_ns(&self) -> Option<u64>;

    fn peak_memory_bytes(&self) -> Option<u64>;

    /// About how much it has written that does not yet take space on the host's disk.
    fn unwritten_bytes(&self) -> u64;

    /// Limits it to a share of the `room` on the host's disk, until the next call, if its disk can be limited at all.
    fn limit_growth(&self, room: u64) -> io::Result<()>;
}
