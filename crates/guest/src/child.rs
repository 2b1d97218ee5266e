//! The process that becomes a command, or does a file operation. It first joins the workload and becomes the user.

use std::ffi::{CString, OsStr};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};
use stockade_wire::files::{FileOperation, FilePath};
use stockade_wire::{CgroupEntry, Exit, Failure, FailureKind, Identity, Program, Start};

use crate::files;
use crate::fork::Lender;
use crate::keeper::{close_all_but, exit};
use crate::program::Invocation;
use crate::user::{Tables, User};

/// With more, a command might not fit a [`Lender`]'s stack.
const FEW_ARGUMENTS: usize = 1024;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Command(Box<Start>),
    File { identity: Identity, path: FilePath, operation: FileOperation },
}

pub struct ChildPipes {
    pub stdio: [OwnedFd; 3],
    pub reports: OwnedFd,
}

/// From a child or its keeper to the agent, one JSON line each.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
        size: Option<u64>,
    },
    Failed(Failure),
    Ended {
        exit: Exit,
        /// The command left no process behind, so its keeper can take another.
        is_free: bool,
    },
    /// Never sent: the pipe closed before the end was reported.
    KeeperLost,
}

impl Report {
    pub fn send(&self, pipe: &OwnedFd) {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        let _ = rustix::io::write(pipe, &line);
    }
}

pub fn start_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::WouldBlock => {
            Failure::new(FailureKind::ProcessLimit, "the sandbox is at its limit of processes")
        }
        _ => Failure::new(FailureKind::Other, format_args!("cannot start a process: {error}")),
    }
}

/// Allocates nothing.
fn report_start(pipe: &OwnedFd, size: Option<u64>) {
    let mut line = io::Cursor::new([0; 128]);
    let _ = serde_json::to_writer(&mut line, &Report::Started { pid: std::process::id() as i32, size });
    let _ = line.write_all(b"\n");
    let _ = rustix::io::write(pipe, &line.get_ref()[..line.position() as usize]);
}

/// For a fork of the keeper.
pub fn run(task: &Task, pipes: ChildPipes, entry: &CgroupEntry) -> ! {
    let (identity, has_terminal) = match task {
        Task::Command(start) => (&start.identity, start.terminal.is_some() && start.program != Program::Sftp),
        Task::File { identity, .. } => (identity, false),
    };
    let work = || {
        detach(has_terminal, &pipes, entry, None).map_err(|error| start_failure(error.into()))?;
        let role = Role::new(identity, User::find(&identity.user)?)?;
        role.take().map_err(|fault| role.explain(fault))?;
        match task {
            Task::Command(start) if start.program == Program::Sftp => {
                report_start(&pipes.reports, None);
                Ok(crate::sftp::serve().is_err().into())
            }
            Task::Command(start) => {
                let mut invocation = Invocation::new(start, &role.user)?;
                report_start(&pipes.reports, None);
                let error = invocation.execute();
                let _ = io::stderr().write_all(invocation.complaint(error).as_bytes());
                Ok(Invocation::status(error))
            }
            Task::File { path, operation, .. } => {
                files::run(path, operation, &role.user, |size| report_start(&pipes.reports, size)).map(|()| 0)
            }
        }
    };
    exit(work().unwrap_or_else(|failure| {
        Report::Failed(failure).send(&pipes.reports);
        1
    }))
}

/// A command that starts without a fork, from the keeper's memory.
pub struct Plain {
    invocation: Invocation,
    role: Role,
    fault: Option<Fault>,
    refusal: Option<Errno>,
}

impl Plain {
    /// That memory is outside the sandbox's limits, so this gives nothing unless it is little work, needs nothing done
    /// as the user, and succeeds.
    pub fn prepare(task: &Task, tables: impl FnOnce() -> Option<Tables>) -> Option<Self> {
        let Task::Command(start) = task else { return None };
        let is_plain = match &start.program {
            Program::Argv(argv) => argv.len() <= FEW_ARGUMENTS,
            Program::Shell(_) => true,
            Program::Prompt | Program::Sftp => false,
        };
        let user = (is_plain && start.shell.is_none()).then(|| tables()?.find(&start.identity.user))??;
        let (invocation, role) = (Invocation::new(start, &user).ok()?, Role::new(&start.identity, user).ok()?);
        Some(Self { invocation, role, fault: None, refusal: None })
    }

    /// For the child, once it is detached. Allocates nothing, and returns only if it fails, with its status.
    pub fn execute(&mut self, pipes: &ChildPipes) -> i32 {
        self.fault = self.role.take().err();
        if self.fault.is_some() {
            return 1;
        }
        report_start(&pipes.reports, None);
        Invocation::status(*self.refusal.insert(self.invocation.execute()))
    }

    /// For the keeper, afterwards. It says why the child has failed, if it has.
    pub fn explain(self, pipes: &ChildPipes) {
        self.fault.into_iter().for_each(|fault| Report::Failed(self.role.explain(fault)).send(&pipes.reports));
        if let Some(error) = self.refusal {
            // No timeout ends a keeper, so it must not wait, as for a terminal that is stopped.
            let _ = rustix::fs::fcntl_setfl(&pipes.stdio[2], rustix::fs::OFlags::NONBLOCK);
            let _ = rustix::io::write(&pipes.stdio[2], self.invocation.complaint(error).as_bytes());
        }
    }
}

/// Gives nothing unless the task is [`Plain`].
pub fn spawn(task: &Task, pipes: &ChildPipes, entry: &CgroupEntry, lender: &mut Lender) -> Option<io::Result<Pid>> {
    let mut plain = Plain::prepare(task, Tables::read_at_once)?;
    let has_terminal = matches!(task, Task::Command(start) if start.terminal.is_some());
    let body = &mut || {
        plain.fault = detach(has_terminal, pipes, entry, None).map_err(Fault::Detach).err();
        if plain.fault.is_some() { 1 } else { plain.execute(pipes) }
    };
    // SAFETY: it only makes system calls, with what was prepared above, and has few arguments.
    let spawned = unsafe { lender.spawn(entry, body) };
    plain.explain(pipes);
    Some(spawned)
}

/// Joins the workload, and keeps only its own descriptors and the one that is `kept`. Allocates nothing.
pub fn detach(has_terminal: bool, pipes: &ChildPipes, entry: &CgroupEntry, kept: Option<i32>) -> Result<(), Errno> {
    if let CgroupEntry::Tasks { fds } = entry {
        fds.iter().try_for_each(|&fd| rustix::io::write(crate::inherited(fd), b"0").map(drop))?;
    }
    rustix::process::setsid()?;
    let [stdin, stdout, stderr] = &pipes.stdio;
    if has_terminal {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    dup2_stdin(stdin).and(dup2_stdout(stdout)).and(dup2_stderr(stderr))?;
    let reports = pipes.reports.as_raw_fd();
    close_all_but(&mut [reports, kept.unwrap_or(reports)]);
    Ok(())
}

/// As whom a process works, and where.
struct Role {
    is_privileged: bool,
    /// Whether the folder was asked for. A home need not exist.
    needs_folder: bool,
    user: User,
    folder: CString,
}

#[derive(Clone, Copy)]
enum Fault {
    Detach(Errno),
    Rights(Errno),
    Ids,
    Folder(Errno),
}

impl Role {
    fn new(identity: &Identity, user: User) -> Result<Self, Failure> {
        let folder = user.expand(identity.cwd.as_deref().unwrap_or("~").as_ref());
        match CString::new(folder.clone().into_os_string().into_vec()) {
            Err(error) if identity.cwd.is_some() => Err(files::failed("enter", &folder)(error)),
            folder => Ok(Self {
                is_privileged: identity.is_privileged,
                needs_folder: identity.cwd.is_some(),
                user,
                folder: folder.unwrap_or_default(),
            }),
        }
    }

    /// Allocates nothing.
    fn take(&self) -> Result<(), Fault> {
        let is_privileged = self.is_privileged;
        is_privileged.then(|| rustix::thread::set_keep_capabilities(true)).transpose().map_err(Fault::Rights)?;
        self.user.become_it().map_err(|_| Fault::Ids)?;
        is_privileged.then(crate::user::keep_rights_over_files).transpose().map_err(Fault::Rights)?;
        rustix::process::chdir(&*self.folder)
            .or_else(|error| if self.needs_folder { Err(Fault::Folder(error)) } else { Ok(()) })
    }

    fn explain(&self, fault: Fault) -> Failure {
        match fault {
            Fault::Detach(error) => start_failure(error.into()),
            Fault::Rights(error) => {
                Failure::new(FailureKind::Other, format_args!("cannot keep root's rights: {error}"))
            }
            Fault::Ids => self.user.unmapped(),
            Fault::Folder(error) => files::failed("enter", OsStr::from_bytes(self.folder.to_bytes()).as_ref())(error),
        }
    }
}
