//! The process that becomes a command, or does a file operation. It first joins the workload and becomes the user.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};
use stockade_wire::files::{FileOperation, FilePath};
use stockade_wire::{CgroupEntry, Exit, Failure, FailureKind, Identity, Program, Start};

use crate::keeper::{close_all_but, exit};
use crate::user::User;
use crate::{files, shell};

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

pub fn run(task: &Task, pipes: ChildPipes, entry: &CgroupEntry) -> ! {
    let started = |size| Report::Started { pid: std::process::id() as i32, size }.send(&pipes.reports);
    let result = match task {
        Task::Command(start) if start.program == Program::Sftp => {
            enter(&start.identity, false, &pipes, entry).map(|_| {
                started(None);
                exit(crate::sftp::serve().is_err().into())
            })
        }
        Task::Command(start) => enter(&start.identity, start.terminal.is_some(), &pipes, entry)
            .and_then(|(user, cwd)| prepare(start, &user, &cwd))
            .map(|command| {
                started(None);
                execute(command)
            }),
        Task::File { identity, path, operation } => {
            enter(identity, false, &pipes, entry).and_then(|(user, _)| files::run(path, operation, &user, started))
        }
    };
    match result {
        Ok(()) => exit(0),
        Err(failure) => {
            Report::Failed(failure).send(&pipes.reports);
            exit(1)
        }
    }
}

fn enter(
    identity: &Identity,
    has_terminal: bool,
    pipes: &ChildPipes,
    entry: &CgroupEntry,
) -> Result<(User, PathBuf), Failure> {
    let detach = || {
        if let CgroupEntry::Tasks { fds } = entry {
            fds.iter().try_for_each(|&fd| rustix::io::write(crate::inherited(fd), b"0").map(drop))?;
        }
        rustix::process::setsid()?;
        let [stdin, stdout, stderr] = &pipes.stdio;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(stdin)?;
        }
        dup2_stdin(stdin).and(dup2_stdout(stdout)).and(dup2_stderr(stderr))
    };
    detach().map_err(|error| start_failure(error.into()))?;
    close_all_but(&mut [pipes.reports.as_raw_fd()]);

    let user = User::find(&identity.user)?;
    if identity.is_privileged { user.become_it_with_privilege() } else { user.become_it() }?;
    match &identity.cwd {
        Some(cwd) => {
            let cwd = user.expand(cwd.as_ref());
            std::env::set_current_dir(&cwd).map_err(files::failed("enter", &cwd))?;
        }
        None => drop(std::env::set_current_dir(&user.home)),
    }
    Ok((user, std::env::current_dir().unwrap_or_default()))
}

fn prepare(start: &Start, user: &User, cwd: &Path) -> Result<Command, Failure> {
    let (cwd, is_bash) = (cwd.to_string_lossy(), || Path::new("/bin/bash").exists());
    let any_shell = || if is_bash() { "/bin/bash" } else { "/bin/sh" }.to_owned();
    let own =
        [("HOME", &*user.home), ("USER", &user.name), ("LOGNAME", &user.name), ("SHELL", &user.shell), ("PWD", &cwd)];
    let mut env = BTreeMap::from(own);
    env.extend(start.terminal.map(|_| ("TERM", "xterm-256color")));
    env.extend(start.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let mut for_shell = Vec::new();
    let argv = match (&start.program, &start.shell) {
        (Program::Prompt | Program::Sftp, _) => {
            let is_usable = !user.shell.ends_with("/nologin") && !user.shell.ends_with("/false");
            vec![if is_usable && Path::new(&user.shell).is_file() { user.shell.clone() } else { any_shell() }]
        }
        (Program::Argv(argv), None) => argv.clone(),
        (Program::Shell(text), None) => vec![any_shell(), "-c".into(), text.clone()],
        (program, Some(named)) => {
            let text = match program {
                Program::Shell(text) => text.clone(),
                Program::Argv(argv) => shell::quoted(argv),
                Program::Prompt | Program::Sftp => String::new(),
            };
            // A detached command may end long after others, and must not take their changes back.
            for_shell = shell::variables(named, text, env.keys().copied(), is_bash(), !start.detached)?;
            let unspellable = named.env.iter().filter(|(name, _)| !shell::is_identifier(name));
            env.extend(unspellable.map(|(name, value)| (name.as_str(), value.as_str())));
            vec![any_shell(), "-c".into(), shell::BOOTSTRAP.into()]
        }
    };
    let mut command = Command::new(argv.first().map_or("", String::as_str));
    command.args(argv.iter().skip(1)).env_clear().envs(env).envs(for_shell);
    Ok(command)
}

fn execute(mut command: Command) -> ! {
    // SAFETY: the set is initialised by `sigemptyset` before use.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    let error = command.exec();
    let (code, message) = match error.kind() {
        io::ErrorKind::NotFound => (127, "not found; check the name and PATH, or use a template that has it".into()),
        io::ErrorKind::PermissionDenied => (126, "permission denied; check that it is an executable file".into()),
        _ => (126, format!("cannot execute: {error}")),
    };
    let _ = writeln!(io::stderr(), "stockade: {}: {message}", command.get_program().display());
    exit(code)
}
