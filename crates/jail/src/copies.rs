//! A process that prepares itself once, and then hands out copies of itself that can only compute.
//!
//! The original never reads anything that a copy has touched, so each copy begins the same.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{DumpableBehavior, Gid, Pid, Resource, Rlimit, Signal, Uid, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::error::{Context, check};
use crate::spawn::channel::Channel;
use crate::spawn::clone::clone_process;
use crate::{Process, seccomp};

const NOBODY: u32 = 65534;
/// So that busy copies do not starve the server.
const NICENESS: i32 = 5;

#[derive(Serialize, Deserialize)]
struct Another;

/// A copy's pid, with its pidfd and its socket; or why there is none.
type Made = Result<i32, String>;

/// The server's end. It is readable when a copy is waiting, and no call blocks.
pub struct Original {
    channel: Channel,
    child: Child,
}

/// It is killed when this is dropped.
pub struct Copy {
    pid: i32,
    process: Process,
    /// Opened ahead of its call, if it could be.
    status: Option<File>,
}

fn open_status(pid: i32) -> Option<File> {
    File::open(format!("/proc/{pid}/status")).ok()
}

impl Original {
    /// Executes this program again, with no variable and nothing of the server's memory. It must call [`serve`].
    pub fn start(arguments: &[&str], folder: &Path) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        rustix::io::ioctl_fionbio(&channel.0, true)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("stockade").args(arguments).env_clear().current_dir(folder).process_group(0);
        let child = command.stdin(theirs.0).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { channel, child })
    }

    pub fn order(&self) -> io::Result<()> {
        self.channel.send(&Another, &[])
    }

    /// Gives a copy that was ordered, with a socket to it.
    pub fn collect(&self) -> io::Result<(Copy, UnixStream)> {
        let (made, fds) = self.channel.receive::<Made>()?.ok_or(io::ErrorKind::BrokenPipe)?;
        let pid = made.map_err(io::Error::other)?;
        let [pidfd, socket] = <[OwnedFd; 2]>::try_from(fds).map_err(|_| io::ErrorKind::InvalidData)?;
        Ok((Copy { pid, process: Process(pidfd), status: open_status(pid) }, socket.into()))
    }
}

impl AsRawFd for Original {
    fn as_raw_fd(&self) -> RawFd {
        self.channel.0.as_raw_fd()
    }
}

impl Drop for Original {
    /// Its copies end with it.
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Copy {
    pub fn kill(&self) {
        let _ = self.process.kill();
    }

    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    /// Its CPU time in nanoseconds, and the bytes of memory that it has now and had at most. Nothing once it has ended.
    pub fn counters(&self) -> Option<[u64; 3]> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` outlives the call. The clock is a process's, numbered as `clock_getcpuclockid` does.
        check(unsafe { libc::clock_gettime((!self.pid << 3) | 2, &mut time) }).ok()?;
        // Most of the room is for the user's groups.
        let mut status = [0; 16 << 10];
        let mut read = |file: &File| file.read_at(&mut status, 0).ok();
        let length = self.status.as_ref().and_then(&mut read).or_else(|| read(&open_status(self.pid)?))?;
        let status = String::from_utf8_lossy(&status[..length]);
        let bytes = |key| {
            let kib = status.lines().find_map(|line| line.strip_prefix(key))?.trim().strip_suffix(" kB")?;
            Some(kib.parse::<u64>().ok()? << 10)
        };
        let counters = [time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64, bytes("VmRSS:")?, bytes("VmHWM:")?];
        // Checked last, so they cannot be of a later process with that pid.
        (!self.has_ended()).then_some(counters)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Lets the main thread's stack grow to `bytes` if the host allows that, and gives how far it may.
pub fn deepen_stack(bytes: u64) -> io::Result<u64> {
    let maximum = getrlimit(Resource::Stack).maximum;
    let bytes = maximum.map_or(bytes, |maximum| maximum.min(bytes));
    Ok(setrlimit(Resource::Stack, Rlimit { current: Some(bytes), maximum }).map(|()| bytes)?)
}

/// For a copy: the kernel refuses it more writable memory than this, for good.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    // SAFETY: the limits outlive the call. The wrappers use `prlimit`, which a copy may not, since it takes any pid.
    check(unsafe { libc::syscall(libc::SYS_setrlimit, libc::RLIMIT_DATA, &[bytes; 2]) }).map(drop)
}

/// Runs `body` in a new copy for each order, until the server has gone. If it could not be prepared, the server is told why.
pub fn serve(body: io::Result<impl FnMut(UnixStream)>) -> io::Result<()> {
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?);
    let mut body = body.and_then(|body| give_up_rights().context("give up its rights").map(|()| body));
    while channel.receive::<Another>()?.is_some() {
        match body
            .as_mut()
            .map_err(|error| error.to_string())
            .and_then(|it| copy(&channel, it).map_err(|it| it.to_string()))
        {
            Ok((pid, process, socket)) => channel.send(&Made::Ok(pid.as_raw_pid()), &[process.as_fd(), socket.as_fd()]),
            Err(why) => channel.send(&Made::Err(why), &[]),
        }?;
    }
    Ok(())
}

fn give_up_rights() -> io::Result<()> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("it has more than one thread"));
    }
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    std::env::set_current_dir("/")?;
    rustix::process::nice(NICENESS)?;
    if crate::users::is_host_root()? {
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // SAFETY: ignoring a signal runs no code. It has the kernel reap the copies.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    Ok(())
}

fn copy(channel: &Channel, body: &mut impl FnMut(UnixStream)) -> io::Result<(Pid, Process, UnixStream)> {
    let ((theirs, ours), original) = (UnixStream::pair()?, rustix::process::getpid());
    let others = [0, channel.0.as_raw_fd(), theirs.as_raw_fd()];
    let confined = || {
        for fd in others {
            // SAFETY: the copy never returns to what owns these.
            unsafe { libc::close(fd) };
        }
        let is_tied = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
        if is_tied && rustix::process::getppid() == Some(original) && seccomp::install_for_computing().is_ok() {
            body(ours);
        }
    };
    // SAFETY: `give_up_rights` has seen that this process has one thread, and none is started after it.
    let (pid, process) = unsafe { clone_process(0, None, confined) }?;
    Ok((pid, process, theirs))
}
