//! What the agent says went wrong, as the API's errors.

use stockade_api::{Code, Error, SandboxId};
use stockade_runtime::link::Closed;
use stockade_wire::{Event, Failure, FailureKind};

pub fn ended(id: &SandboxId) -> Error {
    Error::new(
        Code::SandboxNotRunning,
        format!("sandbox {id} ended during the request"),
        "it was stopped, restored or deleted, reached its `ttl_s`, or failed; see `stockade ls`",
    )
}

pub fn unexpected(id: &SandboxId, answer: Result<Event, Closed>) -> Error {
    let Failure { kind, message } = match answer {
        Ok(Event::Failed(failure)) => failure,
        Ok(Event::Exited(_)) => Failure::new(FailureKind::Other, "the process was killed before it could start"),
        Ok(_) => Failure::new(FailureKind::Other, "the agent gave an answer that does not fit the request"),
        Err(Closed) => return ended(id),
    };
    let (code, hint) = match kind {
        FailureKind::Unsupported => (Code::Unsupported, "an older Stockade started this sandbox; create a new one"),
        FailureKind::Invalid => (Code::InvalidRequest, "check the path, pattern or archive in the request"),
        FailureKind::UnknownUser => (Code::UnknownUser, "use a name from the sandbox's /etc/passwd, or a uid"),
        FailureKind::UnmappedUser => {
            (Code::Unsupported, "ids end at 65535, and without root they need a uid range; see `stockade doctor`")
        }
        FailureKind::NoProcess => (Code::ProcessNotFound, "list the sandbox's processes with `stockade ps --all`"),
        FailureKind::AmbiguousProcess => (Code::AmbiguousId, "give more of the process's id"),
        FailureKind::ProcessEnded => (Code::ProcessEnded, "read its output and status with `stockade logs` and `wait`"),
        FailureKind::InputClosed => {
            (Code::StdinClosed, "start the command with `open_stdin` (`-i`), and close it last")
        }
        FailureKind::NoTerminal => (Code::InvalidRequest, "start the command with `tty` (`-t`)"),
        FailureKind::PortClosed => {
            (Code::PortNotOpen, "start a server on it first; `stockade ps` shows what is running")
        }
        FailureKind::TooManyConnections => (Code::TooManyConnections, "close some, or retry shortly"),
        FailureKind::PathExists => {
            (Code::PathExists, "remove what is there, or choose another path; a move takes `overwrite`")
        }
        FailureKind::NotAFolder => (Code::NotAFolder, "give the path of a folder"),
        FailureKind::NotEmpty => (Code::FolderNotEmpty, "to remove a folder with its content, set `recursive` (`-r`)"),
        FailureKind::NoMatch => (Code::NoMatch, "read the file again, and copy the text exactly, with its spaces"),
        FailureKind::ManyMatches => (Code::AmbiguousMatch, "put more of the text around it into `old`, or set `all`"),
        FailureKind::TooLarge => (Code::TooLarge, "ask for less, or do it with a command"),
        FailureKind::NoPath => (Code::PathNotFound, "check the path; a relative one starts where commands do"),
        FailureKind::NotAFile => (Code::NotAFile, "give the path of a regular file"),
        FailureKind::Denied => (Code::PermissionDenied, "choose another path, or act as another `user`"),
        FailureKind::DiskFull => (Code::DiskFull, "remove files, or create the sandbox with a larger `disk_mib`"),
        FailureKind::ProcessLimit => (Code::ProcessLimit, "end some processes, or create the sandbox with more `pids`"),
        FailureKind::Other => (Code::Internal, "retry; if the sandbox is short of memory, give it more"),
    };
    // The guest wrote this, and it may reach a terminal or a log.
    let message: String = message.chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect();
    Error::new(code, format!("{message} (sandbox {id})"), hint)
}
