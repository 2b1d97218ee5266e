//! Starts sandboxes.
//!
//! The server never clones itself: that would copy its secrets and locks, and slow down as it grows. It re-executes
//! its binary once, with an empty environment, as the single-threaded spawner. For each sandbox the spawner clones one
//! process, which confines itself ([`init`]) and then executes the agent.

pub(crate) mod channel;
mod client;
pub(crate) mod clone;
mod confine;
mod init;
mod service;
mod view;

use std::io::ErrorKind;
use std::path::PathBuf;

pub use client::{Spawner, Starting};
use serde::{Deserialize, Serialize};
pub use service::spawner_main;
pub use view::{View, Visited, Visitor};

use crate::RootPlan;
use crate::cgroup::{Caps, Cgroup};
use crate::users::IdMap;

/// A binary that uses [`Spawner`] must call [`spawner_main`] when this is its first argument.
pub const SPAWNER_ARGUMENT: &str = "__spawner";

/// Where the agent finds its listening socket.
pub const LISTENER_FD: i32 = 3;
/// Where it finds the first of [`Plan::handles`], after the two [sockets](crate::network) that it only holds.
pub const FIRST_HANDLE_FD: i32 = 6;

/// Everything about one sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The sandbox's folder on the host. Without a disk of its own, the writable layers go in its `disk` folder.
    pub dir: PathBuf,
    /// An empty host folder, which is mounted over in the sandbox's namespace only.
    pub scratch: PathBuf,
    pub ids: IdMap,
    /// The spawner creates it; the caller removes it.
    pub cgroup: Cgroup,
    pub caps: Caps,
    /// Enforces `caps.pids` by rlimit, for want of the cgroup controller.
    pub limit_processes: bool,
    /// The processors to run on. Empty means all.
    pub processors: Vec<usize>,
    pub hostname: String,
    pub root: RootPlan,
    pub handles: Vec<Handle>,
    pub clone3_pass: Option<[u64; 2]>,
    /// The agent's standard input. At most 4 KiB.
    pub input: String,
}

/// A file of the host's that the agent inherits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Handle {
    Read(PathBuf),
    Write(PathBuf),
    ReadWrite(PathBuf),
    /// A v2 cgroup that the agent may start processes in, as a read-only mount that shows nothing above it.
    Cgroup(PathBuf),
}

/// From the server to the spawner. Each comes with a channel of its own for the [`Report`].
#[derive(Serialize, Deserialize)]
enum Job {
    /// Comes with the agent's program and listener too.
    Start(Box<Plan>),
    RemoveTree(PathBuf),
    CopyTree(PathBuf, PathBuf),
    MeasureTree(PathBuf),
    /// Comes with a pipe too, and with the folder or disk that its place has.
    Visit {
        place: view::Place,
        task: String,
    },
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// Comes with the new process's pidfd.
    Cloned,
    Done,
    Replied(String),
    Failed {
        message: String,
        disk_full: bool,
        too_large: bool,
    },
}

impl From<&std::io::Error> for Report {
    fn from(error: &std::io::Error) -> Self {
        let [disk_full, too_large] = [ErrorKind::StorageFull, ErrorKind::FileTooLarge].map(|kind| error.kind() == kind);
        Self::Failed { message: format!("{:.2000}", error.to_string()), disk_full, too_large }
    }
}

/// Lets the other side continue.
#[derive(Serialize, Deserialize)]
struct Proceed;
