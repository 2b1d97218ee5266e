//! The keeper: a small process between the agent and each command.
//!
//! It is a subreaper, so whatever the command forks stays below it, even after `setsid` and a double fork. That is how
//! a timeout finds every descendant, with or without cgroups.

use std::io;
use std::os::fd::AsRawFd;

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};
use stockade_wire::{CgroupEntry, Exit};

use crate::child::{self, ChildPipes, Report, Task, start_failure};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

pub fn start(task: &Task, pipes: ChildPipes, entry: &CgroupEntry) -> io::Result<Pid> {
    match fork(&CgroupEntry::None)? {
        Some(keeper) => Ok(keeper),
        None => keep(task, pipes, entry),
    }
}

fn keep(task: &Task, pipes: ChildPipes, entry: &CgroupEntry) -> ! {
    let mut needed: Vec<i32> = pipes.stdio.iter().chain([&pipes.reports]).map(AsRawFd::as_raw_fd).collect();
    match entry {
        CgroupEntry::None => {}
        CgroupEntry::Tasks { fds } => needed.extend(fds),
        CgroupEntry::Clone { fd, .. } => needed.push(*fd),
    }
    close_all_but(&mut needed);
    let command = match set_child_subreaper(Some(getpid())).map_err(io::Error::from).and_then(|()| fork(entry)) {
        Ok(Some(command)) => command,
        Ok(None) => child::run(task, pipes, entry),
        Err(error) => {
            Report::Failed(start_failure(error)).send(&pipes.reports);
            exit(1)
        }
    };
    let ChildPipes { stdio, reports } = pipes;
    drop(stdio);
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                let (code, signal) = (status.exit_status().unwrap_or(0) as u8, status.terminating_signal());
                Report::Ended(Exit { code, signal: signal.map(|number| number as u8), ..Exit::default() })
                    .send(&reports);
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => exit(0),
        }
    }
}

/// Gives the child's pid in the parent, and nothing in the child. On cgroup v2 the child is born in `entry`.
fn fork(entry: &CgroupEntry) -> io::Result<Option<Pid>> {
    // SAFETY: the agent has one thread, so no lock is copied while held. `clone_args` holds only integers, and
    // without CLONE_VM `clone3` is a fork.
    let pid = unsafe {
        match entry {
            CgroupEntry::Clone { fd, pass } => {
                let mut arguments: libc::clone_args = std::mem::zeroed();
                (arguments.flags, arguments.cgroup) = (CLONE_INTO_CGROUP, *fd as u64);
                arguments.exit_signal = libc::SIGCHLD as u64;
                libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments), pass[0], pass[1]) as i32
            }
            _ => libc::fork(),
        }
    };
    if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(pid)) }
}

/// Only for a forked child, which never returns to the code that owns the closed descriptors. Keeps 0, 1 and 2.
pub fn close_all_but(kept: &mut [i32]) {
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.iter().map(|&fd| fd as u32).chain([u32::MAX]) {
        // SAFETY: see above; the owners' destructors never run in this process.
        if next > first && unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) } != 0 {
            exit(1);
        }
        first = next.saturating_add(1);
    }
}

pub fn exit(code: i32) -> ! {
    // SAFETY: ending the process without running the agent's exit handlers is always sound.
    unsafe { libc::_exit(code) }
}
