//! The server's side of the spawner.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use super::channel::Channel;
use super::view::Place;
use super::{Job, Plan, Proceed, Report, SPAWNER_ARGUMENT, Visited};
use crate::disk::Disk;
use crate::users::subordinate::{self, Subordinate};
use crate::{Context, Process};

/// All its calls block. It is started again if it dies.
pub struct Spawner {
    lock: File,
    subordinate: Option<Subordinate>,
    running: Mutex<Running>,
}

struct Running {
    jobs: Channel,
    child: Child,
}

impl Spawner {
    /// First waits for an earlier spawner on the same `lock_path`, and every sandbox that it was still setting up, to
    /// finish. After that no sandbox can appear that this one did not start.
    pub fn start(lock_path: &Path, subordinate: Option<Subordinate>) -> io::Result<Self> {
        let lock = File::options().create(true).append(true).open(lock_path)?;
        lock.lock()?;
        let running = Mutex::new(Running::launch(&lock, subordinate.as_ref())?);
        Ok(Self { lock, subordinate, running })
    }

    /// Begins a sandbox that will execute `program`. It gets on with what needs no disk while the caller makes one.
    pub fn begin(&self, plan: Plan, program: BorrowedFd, listener: BorrowedFd) -> io::Result<Starting> {
        Ok(Starting(self.submit(&Job::Start(Box::new(plan)), &[program, listener])?))
    }

    /// Removes a folder with the spawner's rights, which cover the files of every user in a sandbox.
    pub fn remove_tree(&self, path: PathBuf) -> io::Result<()> {
        expect_report(&self.submit(&Job::RemoveTree(path), &[])?).map(drop)
    }

    /// With the same rights, puts a copy of a folder in the place of `to`, all at once.
    pub fn copy_tree(&self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        expect_report(&self.submit(&Job::CopyTree(from, to), &[])?).map(drop)
    }

    /// The space that a folder takes.
    pub fn measure_tree(&self, path: PathBuf) -> io::Result<u64> {
        expect_reply(&self.submit(&Job::MeasureTree(path), &[])?)?.parse().map_err(io::Error::other)
    }

    /// Gives the reply of the [`super::Visitor`]. It alone has `pipe` from then on, so the other end sees when it has gone.
    pub fn visit(&self, root: Visited, task: String, pipe: OwnedFd) -> io::Result<String> {
        let (place, folder) = match root {
            Visited::Layers(view) => (Place::Layers(view), None),
            Visited::Folder(folder) => (Place::Folder, Some(folder)),
            Visited::Host(folder) => (Place::Host, Some(folder)),
            Visited::Overlay { view, name, disk } => (Place::Overlay(view, name), disk),
        };
        let fds: Vec<_> = [&pipe].into_iter().chain(&folder).map(AsFd::as_fd).collect();
        let reports = self.submit(&Job::Visit { place, task }, &fds)?;
        drop(pipe);
        expect_reply(&reports)
    }

    fn submit(&self, job: &Job, fds: &[BorrowedFd]) -> io::Result<Channel> {
        let (ours, theirs) = Channel::pair()?;
        let fds = [&[theirs.0.as_fd()], fds].concat();
        let mut running = self.running.lock();
        if running.child.try_wait()?.is_some() {
            *running = Running::launch(&self.lock, self.subordinate.as_ref())?;
        }
        running.jobs.send(job, &fds).context("reach the spawner")?;
        Ok(ours)
    }
}

impl Running {
    fn launch(lock: &File, subordinate: Option<&Subordinate>) -> io::Result<Self> {
        let (jobs, theirs) = Channel::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0("stockade")
            .arg(SPAWNER_ARGUMENT)
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(theirs.0)
            // It never writes there. Holding the file holds the lock.
            .stdout(lock.try_clone()?)
            .stderr(Stdio::null())
            .spawn()
            .context("start the spawner")?;
        let running = Self { jobs, child };
        expect_report(&running.jobs)?;
        if !crate::users::is_host_root()? {
            subordinate::map(running.child.id(), subordinate)?;
        }
        running.jobs.send(&Proceed, &[])?;
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.jobs.0, rustix::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// A sandbox that is being set up.
pub struct Starting(Channel);

impl Starting {
    /// Hands over the disk and the volumes, if they are images, and returns once the agent is executing.
    pub fn finish(self, disks: &[Disk]) -> io::Result<Process> {
        let pidfd = expect_report(&self.0)?.pop().ok_or_else(|| io::Error::other("the spawner sent no process"))?;
        // If this fails, the process has ended, and its report says why.
        let _ = self.0.send(&Proceed, &disks.iter().map(Disk::as_fd).collect::<Vec<_>>());
        // Executing closes the channel.
        match next_report(&self.0)? {
            None => Ok(Process(pidfd)),
            Some(_) => Err(io::Error::other("the spawner sent an unexpected report")),
        }
    }
}

impl Drop for Starting {
    /// Calls off an unfinished start, and waits until it can make nothing more, so the caller can clean up.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0.0, rustix::net::Shutdown::Write);
        while let Ok(Some(_)) = self.0.receive::<Report>() {}
    }
}

fn next_report(channel: &Channel) -> io::Result<Option<Vec<OwnedFd>>> {
    match channel.receive()? {
        Some((Report::Cloned | Report::Done, fds)) => Ok(Some(fds)),
        Some((other, _)) => Err(failure(other)),
        None => Ok(None),
    }
}

fn failure(report: Report) -> io::Error {
    match report {
        Report::Failed { message, disk_full: true, .. } => io::Error::new(io::ErrorKind::StorageFull, message),
        Report::Failed { message, too_large: true, .. } => io::Error::new(io::ErrorKind::FileTooLarge, message),
        Report::Failed { message, .. } => io::Error::other(message),
        _ => io::Error::other("the spawner sent an unexpected report"),
    }
}

fn expect_report(channel: &Channel) -> io::Result<Vec<OwnedFd>> {
    next_report(channel)?.ok_or_else(|| io::Error::other("the spawner ended"))
}

fn expect_reply(channel: &Channel) -> io::Result<String> {
    match channel.receive()?.ok_or_else(|| io::Error::other("the process that reads layers ended"))? {
        (Report::Replied(reply), _) => Ok(reply),
        (other, _) => Err(failure(other)),
    }
}
