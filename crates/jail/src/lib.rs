//! The kernel objects that confine a process: namespaces, cgroups, mounts, seccomp and loop disks.
//!
//! Internal. Nearly all of the host's `unsafe` is here. Every mount is made in a sandbox's own namespace or left
//! detached, and every loop device clears itself, so the kernel frees them when the last user goes.

mod additions;
pub mod cgroup;
pub mod copies;
mod daemon;
mod direct;
pub mod disk;
mod error;
mod folder_disk;
mod heap;
mod mounts;
mod nest;
pub mod network;
mod pod;
mod process;
mod program;
mod protect;
mod rootfs;
mod seccomp;
mod spawn;
mod traits;
mod tree;
pub mod tree_stream;
pub mod users;

pub use additions::Additions;
pub use daemon::leave_caller;
pub use error::Context;
pub use heap::keep_freed_memory;
pub use mounts::supports_id_mapping;
pub use nest::Nest;
pub use pod::settle_in_pod;
pub use process::Process;
pub use program::sealed_program;
pub use protect::Protected;
pub use rootfs::{LAYERS, Overlay, RootPlan, Top, Volume};
pub use spawn::{
    FIRST_HANDLE_FD, Handle, LISTENER_FD, Plan, SPAWNER_ARGUMENT, Spawner, Starting, View, Visited, spawner_main,
};
pub use tree::remove_tree;
