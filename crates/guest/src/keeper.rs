//! The keeper: a small process between the agent and each command.
//!
//! It is a subreaper, so whatever the command forks stays below it, even after `setsid` and a double fork. That is how
//! a timeout finds every descendant, with or without cgroups. A keeper whose command left nothing behind takes the
//! next one, which saves a fork.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use stockade_wire::{CgroupEntry, Exit};

use crate::child::{self, ChildPipes, Report, Task, start_failure};
use crate::fork::{Lender, fork};
use crate::marks;
use crate::standby::{self, Released};

/// A longer task may not fit the socket's buffer, and the agent must never wait on a keeper.
pub const LONGEST_IN_MESSAGE: usize = 16 * 1024;
/// A job is the three standard streams, the pipe for reports, and a file that holds the task if the message does not.
const JOB_SPACE: usize = rustix::cmsg_space!(ScmRights(5));
/// The message of a job whose task is in that file, or else follows.
const NO_TASK: &[u8] = &[0];
const AT_ONCE: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// Once this is dropped, the keeper ends as soon as it has no child.
pub struct Keeper {
    pub pid: Pid,
    jobs: OwnedFd,
}

impl Keeper {
    pub fn start(entry: &CgroupEntry) -> io::Result<Self> {
        let (jobs, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        match fork(&CgroupEntry::None)? {
            Some(pid) => Ok(Self { pid, jobs }),
            None => serve(&theirs, entry),
        }
    }

    /// Has it run `task`. It must have no child.
    pub fn assign(&self, task: &Task, pipes: &ChildPipes) -> io::Result<()> {
        let text = serde_json::to_vec(task)?;
        let file = (text.len() > LONGEST_IN_MESSAGE).then(|| file_of(&text)).transpose()?;
        self.send(if file.is_some() { NO_TASK } else { &text }, pipes, file)
    }

    /// The same for a [`standby::Standby`].
    pub fn stand_by(&self, pipes: &ChildPipes) -> io::Result<()> {
        self.send(NO_TASK, pipes, None)
    }

    /// Gives that its task, unless it is long.
    pub fn release(&self, task: &Task) -> io::Result<()> {
        let text = Some(serde_json::to_vec(task)?).filter(|it| it.len() <= LONGEST_IN_MESSAGE).ok_or(Errno::MSGSIZE)?;
        Ok(rustix::net::send(&self.jobs, &text, AT_ONCE).map(drop)?)
    }

    fn send(&self, text: &[u8], pipes: &ChildPipes, file: Option<OwnedFd>) -> io::Result<()> {
        let fds: Vec<_> = pipes.stdio.iter().chain([&pipes.reports]).chain(&file).map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); JOB_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        rustix::net::sendmsg(&self.jobs, &[IoSlice::new(text)], &mut control, AT_ONCE)?;
        // The workload may have stopped it.
        Ok(kill_process(self.pid, Signal::CONT)?)
    }
}

fn file_of(text: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("task", MemfdFlags::CLOEXEC)?);
    // gVisor lets any user open another's descriptors in /proc, as far as their modes allow.
    rustix::fs::fchmod(&file, Mode::RUSR)?;
    file.write_all(text).and_then(|()| file.rewind()).map(|()| file.into())
}

fn serve(jobs: &OwnedFd, entry: &CgroupEntry) -> ! {
    let mut needed = vec![jobs.as_raw_fd()];
    match entry {
        CgroupEntry::None => {}
        CgroupEntry::Tasks { fds } => needed.extend(fds),
        CgroupEntry::Clone { fd, .. } => needed.push(*fd),
    }
    close_all_but(&mut needed);
    if marks::adopt_descendants().is_ok() {
        let mut lender = Lender::new(entry);
        let mut work = |(task, pipes): (Option<Task>, ChildPipes)| {
            let released = task.map(Released::Declined).or_else(|| standby::wait(jobs, &pipes, entry, lender.as_mut()));
            match released {
                Some(Released::Running(command)) => keep(command, pipes),
                Some(Released::Declined(task)) => start(&task, pipes, entry, lender.as_mut()),
                None => false,
            }
        };
        while next_job(jobs).is_some_and(&mut work) {}
    }
    exit(0)
}

fn next_job(jobs: &OwnedFd) -> Option<(Option<Task>, ChildPipes)> {
    let mut space = [MaybeUninit::uninit(); JOB_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut text = [0; LONGEST_IN_MESSAGE];
    let receive =
        || rustix::net::recvmsg(jobs, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::CMSG_CLOEXEC);
    let length = rustix::io::retry_on_intr(receive).ok()?.bytes;
    let RecvAncillaryMessage::ScmRights(mut fds) = control.drain().next()? else { return None };
    let [stdin, stdout, stderr, reports] = fds.by_ref().take(4).collect::<Vec<_>>().try_into().ok()?;
    let task = match fds.next() {
        Some(file) => serde_json::from_str(&io::read_to_string(File::from(file)).ok()?),
        None if text.get(..length)? == NO_TASK => Ok(None),
        None => serde_json::from_slice(text.get(..length)?),
    }
    .ok()?;
    Some((task, ChildPipes { stdio: [stdin, stdout, stderr], reports }))
}

/// Starts it, and goes on to [`keep`].
fn start(task: &Task, pipes: ChildPipes, entry: &CgroupEntry, lender: Option<&mut Lender>) -> bool {
    let spawned = lender.and_then(|lender| child::spawn(task, &pipes, entry, lender));
    match spawned.map_or_else(|| fork(entry), |spawned| spawned.map(Some)) {
        Ok(Some(command)) => keep(command, pipes),
        Ok(None) => child::run(task, pipes, entry),
        Err(error) => {
            Report::Failed(start_failure(error)).send(&pipes.reports);
            false
        }
    }
}

/// Returns when no descendant is left, and says whether the agent was told to expect that.
fn keep(command: Pid, pipes: ChildPipes) -> bool {
    let ChildPipes { stdio, reports } = pipes;
    drop(stdio);
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                let (code, signal) = (status.exit_status().unwrap_or(0) as u8, status.terminating_signal());
                let exit = Exit { code, signal: signal.map(|number| number as u8), ..Exit::default() };
                let is_free = matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)) && !marks::has_orphans();
                Report::Ended { exit, is_free }.send(&reports);
                if is_free {
                    return true;
                }
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => {
                marks::wait_for_orphans();
                return false;
            }
        }
    }
}

/// Only for a child, which never returns to the code that owns the closed descriptors. Keeps 0, 1 and 2.
pub fn close_all_but(kept: &mut [i32]) {
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.iter().map(|&fd| fd as u32).chain([i32::MAX as u32]) {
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
