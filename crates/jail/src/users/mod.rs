//! Which host ids a sandbox's users are.

mod ranges;
pub mod subordinate;

use std::{fs, io};

pub use ranges::{Range, Ranges};
use serde::{Deserialize, Serialize};

/// The ids that a sandbox has, when it has more than one.
pub const IDS: u32 = 65536;
/// The uid and gid of `user` in a sandbox.
pub const USER: u32 = 1000;

/// How a sandbox's ids map to its spawner's.
///
/// A root spawner's ids are the host's. Any other has a user namespace of its own, in which 0 is the server's user and
/// the rest, if it has them, are that user's subordinate ids.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdMap {
    /// Host ids from this one up, which nothing else uses.
    Range(u32),
    /// `user` is the server's user. Root and the rest are subordinate ids.
    Subordinate,
    /// This uid and gid are the server's user's, and there are no others.
    Single(u32, u32),
}

impl IdMap {
    pub(crate) fn table(self, is_of_groups: bool) -> String {
        match self {
            Self::Range(base) => format!("0 {base} {IDS}"),
            Self::Subordinate => format!("0 1 {USER}\n{USER} 0 1\n{0} {0} {1}", USER + 1, IDS - USER - 1),
            Self::Single(uid, gid) => format!("{} 0 1", if is_of_groups { gid } else { uid }),
        }
    }

    /// The agent's id, as the spawner sees it.
    pub(crate) fn agent(self) -> u32 {
        match self {
            Self::Range(base) => base,
            Self::Subordinate => 1,
            Self::Single(..) => 0,
        }
    }

    /// A sandbox's id, as the spawner sees it.
    pub(crate) fn outside(self, id: u16) -> u32 {
        match (self, u32::from(id)) {
            (Self::Range(base), id) => base + id,
            (Self::Subordinate, USER) | (Self::Single(..), _) => 0,
            (Self::Subordinate, id) => id + u32::from(id < USER),
        }
    }
}

/// Whether this process is the host's root, as opposed to an ordinary user or root in a user namespace.
pub fn is_host_root() -> io::Result<bool> {
    let map = fs::read_to_string("/proc/self/uid_map")?;
    Ok(rustix::process::geteuid().is_root() && map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Whether the kernel holds this process's user to `RLIMIT_NPROC`. It exempts the host's root under any name.
pub fn obeys_process_rlimit() -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    // Whoever owns /proc is the host's root.
    Ok(fs::metadata("/proc")?.uid() != rustix::process::getuid().as_raw())
}
