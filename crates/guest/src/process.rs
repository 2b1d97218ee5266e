//! The agent's view of one command or file operation: its pipes, its output and how it ended.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;
use stockade_wire::{Event, MAX_DATA};

use crate::child::{ChildPipes, Report, Task};
use crate::keeper::Keeper;
use crate::limits::Reading;
use crate::spool::Spool;

#[derive(Clone, Copy)]
pub enum Pipe {
    Stdout,
    Stderr,
    Reports,
}

pub struct Process {
    /// File operations have none.
    pub name: Option<String>,
    /// Lives as long as any descendant does.
    pub keeper: Option<Pid>,
    /// The same keeper, for as long as it might be used again.
    pub reusable: Option<Keeper>,
    /// Known once it has started.
    pub pid: Option<i32>,
    pub stdin: Option<OwnedFd>,
    pub stdout: Output,
    pub stderr: Output,
    pub deadline: Option<Instant>,
    pub timed_out: bool,
    /// How the limits stood when it began.
    pub before: Reading,
    /// Whether it was seen using up the process limit just before it was killed.
    pub was_crowding: bool,
    pub end: Option<Event>,
    reports: Option<OwnedFd>,
    report_text: Vec<u8>,
}

pub struct Output {
    pipe: Option<OwnedFd>,
    pub spool: Spool,
}

impl Process {
    pub fn start(task: &Task, keeper: Keeper, before: Reading) -> io::Result<Self> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let ((child_stdin, stdin), (stdout, child_stdout), (stderr, child_stderr)) = (pipe()?, pipe()?, pipe()?);
        let (reports, child_reports) = pipe()?;
        for ours in [&stdin, &stdout, &stderr, &reports] {
            fcntl_setfl(ours, OFlags::NONBLOCK)?;
        }
        let (name, timeout_ms, has_input) = match task {
            Task::Command(start) => (Some(start.process.clone()), start.timeout_ms, start.stdin),
            Task::Read { .. } => (None, None, false),
            Task::Write { .. } => (None, None, true),
        };
        let deadline = timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let pipes = ChildPipes { stdio: [child_stdin, child_stdout, child_stderr], reports: child_reports };
        keeper.assign(task, &pipes)?;
        Ok(Self {
            name,
            keeper: Some(keeper.pid),
            reusable: Some(keeper),
            pid: None,
            stdin: has_input.then_some(stdin),
            stdout: Output { pipe: Some(stdout), spool: Spool::default() },
            stderr: Output { pipe: Some(stderr), spool: Spool::default() },
            deadline,
            timed_out: false,
            before,
            was_crowding: false,
            end: None,
            reports: Some(reports),
            report_text: Vec::new(),
        })
    }

    pub fn is_running_command(&self) -> bool {
        self.name.is_some() && self.end.is_none()
    }

    /// Whether only its record is left.
    pub fn is_gone(&self) -> bool {
        self.end.is_some() && self.keeper.is_none()
    }

    pub fn readable(&self) -> impl Iterator<Item = (Pipe, BorrowedFd<'_>)> {
        let outputs = [(Pipe::Stdout, &self.stdout), (Pipe::Stderr, &self.stderr)].into_iter();
        let outputs = outputs.filter(|(_, output)| self.end.is_some() || !output.spool.is_held_back());
        let pipes = outputs.map(|(which, output)| (which, &output.pipe)).chain([(Pipe::Reports, &self.reports)]);
        pipes.filter_map(|(which, pipe)| Some((which, pipe.as_ref()?.as_fd())))
    }

    /// Reads from a pipe that is ready, and returns what its child or keeper reported.
    pub fn read(&mut self, pipe: Pipe, buffer: &mut [u8]) -> Vec<Report> {
        let output = match pipe {
            Pipe::Stdout => &mut self.stdout,
            Pipe::Stderr => &mut self.stderr,
            Pipe::Reports => return self.read_reports(buffer),
        };
        let bytes = read_some(&mut output.pipe, buffer);
        // What a background child writes after the end is read, so that it never blocks, and dropped.
        if self.end.is_none() {
            output.spool.push(bytes);
        }
        Vec::new()
    }

    /// Takes what is in the pipes now as the last of the output. A background child may hold them open for ever.
    pub fn finish(&mut self, end: Event, buffer: &mut [u8]) {
        for output in [&mut self.stdout, &mut self.stderr] {
            let mut left = output.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
            while left > 0 {
                let bytes = read_some(&mut output.pipe, &mut buffer[..MAX_DATA.min(left as usize)]);
                output.spool.push(bytes);
                left = if bytes.is_empty() { 0 } else { left - bytes.len() as u64 };
            }
        }
        (self.end, self.stdin, self.deadline, self.reports, self.reusable) = (Some(end), None, None, None, None);
    }

    fn read_reports(&mut self, buffer: &mut [u8]) -> Vec<Report> {
        self.report_text.extend_from_slice(read_some(&mut self.reports, buffer));
        let whole = self.report_text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<u8> = self.report_text.drain(..whole).collect();
        let reports = lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        reports.chain(self.reports.is_none().then_some(Report::KeeperLost)).collect()
    }
}

/// Closes the pipe at its end.
fn read_some<'a>(pipe: &mut Option<OwnedFd>, buffer: &'a mut [u8]) -> &'a [u8] {
    match pipe.as_ref().map(|pipe| rustix::io::read(pipe, &mut *buffer)) {
        Some(Ok(count)) if count > 0 => return &buffer[..count],
        Some(Err(Errno::AGAIN | Errno::INTR)) => {}
        _ => *pipe = None,
    }
    &[]
}
