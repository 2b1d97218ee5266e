use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::process::Pid;

use crate::Process;
use crate::error::check;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Runs `body` in a copy of this process, with new `namespaces` and, on v2, inside `cgroup`.
///
/// # Safety
///
/// This process must have one thread, so that no lock is copied while held.
pub unsafe fn clone_process(
    namespaces: libc::c_int,
    cgroup: Option<&Path>,
    body: impl FnOnce(),
) -> io::Result<(Pid, Process)> {
    let cgroup = cgroup.map(File::open).transpose()?;
    let mut pidfd: libc::c_int = -1;
    // SAFETY: `clone_args` holds only integers.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = (namespaces | libc::CLONE_PIDFD) as u64 | if cgroup.is_some() { CLONE_INTO_CGROUP } else { 0 };
    arguments.pidfd = &raw mut pidfd as u64;
    arguments.exit_signal = libc::SIGCHLD as u64;
    arguments.cgroup = cgroup.as_ref().map_or(0, |folder| folder.as_raw_fd() as u64);
    // SAFETY: without CLONE_VM this is a fork, which the caller has made sound. `pidfd` outlives the call.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        // A panic must not unwind into the parent's code.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        // SAFETY: ending the process without running the parent's exit handlers is always sound.
        unsafe { libc::_exit(1) }
    };
    // SAFETY: the kernel made this descriptor for us, and nothing else owns it.
    Ok((pid, Process(unsafe { OwnedFd::from_raw_fd(pidfd) })))
}
