//! The process that becomes a command, or does a file operation. It first joins the workload and becomes the user.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};
use stockade_wire::{CgroupEntry, Exit, Failure, FailureKind, Identity, Program, Start};

use crate::files;
use crate::keeper::{close_all_but, exit};
use crate::user::User;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Command(Start),
    Read { path: String, identity: Identity },
    Write { path: String, identity: Identity },
}

pub struct ChildPipes {
    pub stdio: [OwnedFd; 3],
    pub reports: OwnedFd,
}

/// From a child or its keeper to the agent, one JSON line each.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started(i32),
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
    let (Task::Command(Start { identity, .. }) | Task::Read { identity, .. } | Task::Write { identity, .. }) = task;
    let started = || Report::Started(std::process::id() as i32).send(&pipes.reports);
    let result = enter(identity, &pipes, entry).and_then(|(user, cwd)| match task {
        Task::Command(start) => {
            started();
            execute(start, &user, &cwd)
        }
        Task::Read { path, .. } => files::read(&user.expand(path), started),
        Task::Write { path, .. } => files::write(&user.expand(path), started),
    });
    match result {
        Ok(()) => exit(0),
        Err(failure) => {
            Report::Failed(failure).send(&pipes.reports);
            exit(1)
        }
    }
}

fn enter(identity: &Identity, pipes: &ChildPipes, entry: &CgroupEntry) -> Result<(User, PathBuf), Failure> {
    let detach = || {
        if let CgroupEntry::Tasks { fds } = entry {
            fds.iter().try_for_each(|&fd| rustix::io::write(crate::inherited(fd), b"0").map(drop))?;
        }
        rustix::process::setsid()?;
        let [stdin, stdout, stderr] = &pipes.stdio;
        dup2_stdin(stdin).and(dup2_stdout(stdout)).and(dup2_stderr(stderr))
    };
    detach().map_err(|error| start_failure(error.into()))?;
    close_all_but(&mut [pipes.reports.as_raw_fd()]);

    let user = User::find(&identity.user)?;
    user.become_it()?;
    match &identity.cwd {
        Some(cwd) => {
            let cwd = user.expand(cwd);
            std::env::set_current_dir(&cwd).map_err(|error| files::failure("enter", &cwd, &error))?;
        }
        None => drop(std::env::set_current_dir(&user.home)),
    }
    Ok((user, std::env::current_dir().unwrap_or_default()))
}

fn execute(start: &Start, user: &User, cwd: &Path) -> ! {
    let shell = || if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let argv: Vec<&str> = match &start.program {
        Program::Argv(argv) => argv.iter().map(String::as_str).collect(),
        Program::Shell(text) => vec![shell(), "-c", text],
    };
    let (program, arguments) = argv.split_first().unwrap_or((&"", &[]));
    let defaults =
        BTreeMap::from([("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name), ("SHELL", &user.shell)]);
    // SAFETY: the set is initialised by `sigemptyset` before use.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    let error =
        Command::new(program).args(arguments).env_clear().envs(defaults).env("PWD", cwd).envs(&start.env).exec();
    let (code, message) = match error.kind() {
        io::ErrorKind::NotFound => (127, "not found; check the name and PATH, or use a template that has it".into()),
        io::ErrorKind::PermissionDenied => (126, "permission denied; check that it is an executable file".into()),
        _ => (126, format!("cannot execute: {error}")),
    };
    let _ = writeln!(io::stderr(), "stockade: {program}: {message}");
    exit(code)
}
