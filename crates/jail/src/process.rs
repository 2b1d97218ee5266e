//! A sandbox's first process, held by pidfd so that a reused pid is never signalled.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::Context;

/// A symlink, since one call creates it with its content. Its target is `PID START_TIME BOOT_ID`.
const RECORD: &str = "init";

/// Readable once the process has ended. For process 1 of a namespace, that is after every other one in it.
#[derive(Debug)]
pub struct Process(pub(crate) OwnedFd);

impl Process {
    pub(crate) fn record(dir: &Path, pid: Pid) -> io::Result<()> {
        let _ = fs::remove_file(dir.join(RECORD));
        std::os::unix::fs::symlink(identity(pid)?, dir.join(RECORD)).context("record the sandbox's process")
    }

    /// The process recorded in `dir`, if it is still alive.
    pub fn find(dir: &Path) -> io::Result<Option<Self>> {
        let record = match fs::read_link(dir.join(RECORD)) {
            Ok(record) => record.to_string_lossy().into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        let Some(pid) = record.split(' ').next().and_then(|pid| pid.parse().ok()).and_then(Pid::from_raw) else {
            return Ok(None);
        };
        let process = match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(fd) => Self(fd),
            // The last two mean that the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        // Checked after the pidfd is open, so the pidfd cannot be of a later process.
        let same = identity(pid).is_ok_and(|now| now == record);
        Ok((same && !process.has_ended()).then_some(process))
    }

    pub fn kill(&self) -> io::Result<()> {
        match pidfd_send_signal(&self.0, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error).context("kill the sandbox"),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(0)
    }

    pub fn ends_within(&self, seconds: i64) -> bool {
        let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))) == Ok(1)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Process {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn identity(pid: Pid) -> io::Result<String> {
    let pid = pid.as_raw_nonzero();
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    let stat = String::from_utf8_lossy(&stat);
    let started = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(19));
    let started = started.ok_or_else(|| io::Error::other("/proc/PID/stat has no start time"))?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{pid} {started} {}", boot.trim()))
}
