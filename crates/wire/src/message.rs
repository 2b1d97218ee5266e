//! What streams carry. Unknown fields are ignored and an unknown request fails alone, so additions need no new version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Opens a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// First on every link: the versions that the host speaks. Gets `Welcome`.
    Hello { oldest: u32, newest: u32 },
    /// Gets `Started`, output and `Exited`. The process goes on if the stream or the link ends.
    Start(Start),
    /// Like `Start`, for a process that exists, with output from the given offsets.
    Attach { process: String, from: Offsets },
    /// Passes the stream's input to the process. Gets `Done` once all of it is written.
    Input { process: String, close: bool },
    /// Signals the process group; `SIGKILL` ends every descendant. Gets `Done`.
    Signal { process: String, signal: i32 },
    /// Gets `Running`.
    List,
    /// Gets `Started`, the bytes as standard output, and `Done`.
    ReadFile { path: String, identity: Identity },
    /// Takes input in the form of [`crate::upload`] and replaces the file atomically. Gets `Started` and `Done`.
    WriteFile { path: String, identity: Identity },
}

/// Who acts, and where relative paths start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// A name or `uid[:gid]`, looked up in the sandbox's own `/etc/passwd`.
    pub user: String,
    /// The user's home if absent.
    pub cwd: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The host names the process, so that a name is never reused after a restart.
    pub process: String,
    pub program: Program,
    pub identity: Identity,
    pub env: BTreeMap<String, String>,
    /// Whether standard input is a pipe that `Input` feeds, or empty.
    pub stdin: bool,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Argv(Vec<String>),
    /// Text for bash, or for sh where there is no bash.
    Shell(String),
}

/// Bytes from the start of each output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Welcome {
        version: u32,
    },
    /// Output follows from `from`, which is later than was asked for if the bytes before it are no longer kept.
    Started {
        pid: i32,
        from: Offsets,
    },
    Exited(Exit),
    /// The commands that have not ended.
    Running {
        processes: Vec<String>,
    },
    Done,
    Failed(Failure),
}

impl Event {
    /// Whether this is the last frame of its stream.
    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Started { .. })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// Meaningful when there is no `signal`.
    pub code: u8,
    pub signal: Option<u8>,
    pub timed_out: bool,
    pub oom_killed: bool,
    pub pids_exhausted: bool,
    pub disk_full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    /// Long messages are cut, so that a failure always fits one frame and one atomic write to a pipe.
    pub fn new(kind: FailureKind, message: impl std::fmt::Display) -> Self {
        Self { kind, message: message.to_string().chars().take(600).collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Unsupported,
    Invalid,
    UnknownUser,
    UnmappedUser,
    NoProcess,
    NoPath,
    NotAFile,
    Denied,
    DiskFull,
    ProcessLimit,
    #[serde(other)]
    Other,
}
