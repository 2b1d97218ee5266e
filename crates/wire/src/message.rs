//! What streams carry. Unknown fields are ignored and an unknown request fails alone, so additions need no new version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::files::{FileOperation, FilePath};

/// Opens a stream. A `process` is a name, the context of a running interpreter, or a unique prefix of a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// First on every link: the versions that the host speaks. Gets `Welcome`.
    Hello { oldest: u32, newest: u32 },
    /// Gets `Started`, output and `Exited`. The process goes on if the stream or the link ends.
    Start(Box<Start>),
    /// A hint that a `Start` without a terminal is likely to follow. It gets nothing, and goes on stream 0.
    Expect,
    /// Like `Start`, for a process that exists. With `until`, it gets `Done` there instead of `Exited`.
    Attach { process: String, from: Offsets, until: Option<Offsets> },
    /// Gets `Exited`.
    Wait { process: String },
    /// Passes the stream's input to the process. Gets `Done` once all of it is written.
    Input { process: String, close: bool },
    /// Like `Input`, for an interpreter. It is at work until `mark` comes on its standard error, and interrupted after
    /// the timeout.
    Call { process: String, mark: String, timeout_ms: Option<u64> },
    /// Signals the process group; `SIGKILL` ends every descendant. Gets `Done`.
    Signal { process: String, signal: i32 },
    /// Gets `Done`.
    Resize { process: String, size: Size },
    /// Gets `Status`.
    Describe { process: String },
    /// Gets a JSON line of [`Status`] for each process as standard output, oldest first, and `Done`.
    List,
    /// Gets `Activity`.
    Activity,
    /// Gets `Usage`.
    Usage,
    /// The sandbox is about to be stopped: keeps its processes' records for the next agent. Gets `Done`.
    Save,
    /// Timeouts stand still, and new commands wait. With `by_signal`, the agent also stops every process. Gets `Done`.
    Pause { by_signal: bool },
    /// Undoes that, if it is in force. Gets `Done`.
    Resume,
    /// Gets `Started` once a TCP port takes the connection. Its bytes are input and standard output, where an empty
    /// frame is their end.
    Connect { port: u16, wait_ms: u64 },
    /// Gets `Started`, the operation's reply as standard output, and `Done`.
    File { identity: Identity, path: FilePath, operation: FileOperation },
}

/// The context of a template's start command. No interpreter can have this name.
pub const START_CONTEXT: &str = "@start";
/// That of a command which only warms a sandbox up, and of which no record is kept.
pub const REHEARSAL_CONTEXT: &str = "@rehearsal";

/// Who acts, and where relative paths start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// A name or `uid[:gid]`, looked up in the sandbox's own `/etc/passwd`.
    pub user: String,
    /// The user's home if absent.
    pub cwd: Option<String>,
    /// For a file operation: it passes over permissions as root would, and what it makes is still the user's.
    #[serde(default)]
    pub is_privileged: bool,
}

/// By the sandbox's own account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Since it started.
    pub cpu_ms: u64,
    /// The sum of its processes' resident sizes.
    pub memory_bytes: u64,
    /// 0 unless the disk is its own.
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The host names the process, so that a name is never reused after a restart.
    pub process: String,
    pub program: Program,
    pub identity: Identity,
    pub env: BTreeMap<String, String>,
    /// Whether standard input is a pipe that `Input` feeds, or empty. A terminal always takes input.
    pub stdin: bool,
    pub timeout_ms: Option<u64>,
    /// Its input stays open when the stream that started it ends.
    #[serde(default)]
    pub detached: bool,
    pub terminal: Option<Size>,
    pub shell: Option<NamedShell>,
    /// Names an interpreter, which is not work while it waits.
    pub context: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Argv(Vec<String>),
    /// Text for bash, or for sh where there is no bash.
    Shell(String),
    /// The user's own shell, which is not work while it waits at its prompt.
    Prompt,
    /// The agent's own SFTP server, on standard input and output.
    Sftp,
}

/// The command starts from the state that the last one of this name left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedShell {
    pub name: String,
    /// For this command only, over that state.
    pub env: BTreeMap<String, String>,
    /// Whether the identity's folder wins over the shell's.
    pub moves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub cols: u16,
    pub rows: u16,
}

/// Bytes from the start of each output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub process: String,
    pub pid: i32,
    /// Its beginning.
    pub command: String,
    pub user: String,
    pub context: Option<String>,
    pub terminal: Option<Size>,
    /// It was started so, or the stream that started it left before its end.
    pub detached: bool,
    /// An interpreter is in a call.
    pub busy: bool,
    pub started_at_ms: u64,
    /// How much it has written.
    pub output: Offsets,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Welcome {
        version: u32,
    },
    Started {
        pid: i32,
        /// About how many bytes an archive will have.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size: Option<u64>,
    },
    Exited(Exit),
    Status(Box<Status>),
    Activity {
        /// A command is at work.
        busy: bool,
    },
    Usage(Usage),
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
    pub duration_ms: u64,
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
    AmbiguousProcess,
    ProcessEnded,
    InputClosed,
    NoTerminal,
    PortClosed,
    TooManyConnections,
    NoPath,
    PathExists,
    NotAFile,
    NotAFolder,
    NotEmpty,
    NoMatch,
    ManyMatches,
    TooLarge,
    Denied,
    DiskFull,
    ProcessLimit,
    #[serde(other)]
    Other,
}
