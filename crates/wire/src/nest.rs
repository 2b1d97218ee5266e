//! Between the server and the monitor: process 1 of a jail in which a sandbox has a kernel of its own.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::SpoolFile;

/// Paths in the jail. Only its root gets into `/private`.
pub const ROOT: &str = "/private/root";
/// Writable. Memory is saved here, and so is [`FAILURE`].
pub const OUTPUT: &str = "/private/output";
/// The memory to start from.
pub const MEMORY: &str = "/private/memory";
/// The monitor and the agent, and for a virtual machine its [`INITRAMFS`].
pub const PROGRAMS: &str = "/programs";
/// What was installed for the tier.
pub const TOOLS: &str = "/tools";

pub const MONITOR: &str = "monitor";
pub const AGENT: &str = "agent";
pub const INITRAMFS: &str = "initramfs";
pub const KERNEL: &str = "vmlinuz";
/// Why the monitor ended.
pub const FAILURE: &str = "failure";

/// The first byte of a connection to the monitor. What follows is the link to the agent.
pub const LINK: u8 = b'L';
/// It is answered with [`YES`] once the kernel runs.
pub const READY: u8 = b'R';
/// It is answered with [`YES`], or with why not. The kernel then stands still until the server closes its half, and a
/// second [`YES`] says that it runs again.
pub const SAVE: u8 = b'S';
pub const YES: u8 = 0;

/// JSON on the monitor's standard input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nest {
    pub listener_fd: i32,
    pub kernel: Kernel,
    /// In the jail.
    pub program: PathBuf,
    pub has_memory: bool,
    /// Its memory is saved once it has booted, before it knows anything of the sandbox.
    pub saves_boot: bool,
    /// Folders that others may change.
    pub volumes: Vec<PathBuf>,
    pub workload: Workload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    /// With the jail's `memory.stat`.
    Gvisor {
        memory_stat_fd: i32,
    },
    Qemu {
        cpus: u32,
        is_emulated: bool,
        tsc_khz: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub memory_bytes: u64,
    pub pids: u64,
    /// Its `fd` is not used.
    pub spool: SpoolFile,
}
