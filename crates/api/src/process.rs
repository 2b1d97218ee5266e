use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Outcome, ProcessId, SandboxId, is_false};

keyword_enum! {
    /// Whether a command's first process has ended.
    ProcessState {
        Running = "running",
        Exited = "exited",
    }
}

/// A command, a terminal or an interpreter. Once it has ended, it has the fields of an outcome too.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Process {
    pub process: ProcessId,
    pub sandbox: SandboxId,
    pub state: ProcessState,
    /// As seen inside the sandbox; 0 if it was killed before its program began.
    pub pid: i32,
    /// Its first 200 characters.
    pub command: String,
    pub user: String,
    /// The name of an interpreter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// An interpreter is running code.
    #[serde(default, skip_serializing_if = "is_false")]
    pub busy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty: Option<TerminalSize>,
    /// It was started so, or its client left before its end.
    pub detached: bool,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// How much it has written.
    pub output_bytes: Offsets,
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
}

/// A number of bytes for each output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Offsets {
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

impl Default for TerminalSize {
    fn default() -> Self {
        Self { cols: 80, rows: 24 }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRequest {
    /// A Linux signal number, for the command's process group. 9 ends every descendant.
    #[schema(minimum = 1, maximum = 64)]
    pub signal: i32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Following {
    /// Where to start. By default 0.
    pub stdout_offset: Option<u64>,
    pub stderr_offset: Option<u64>,
    /// Set it to false to end with the output so far.
    pub follow: Option<bool>,
    /// Give `text` in place of `data`.
    pub text: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Reading {
    /// Where to start. By default 0.
    pub stdout_offset: Option<u64>,
    pub stderr_offset: Option<u64>,
    /// Read no more than this many bytes of each output.
    pub length: Option<u64>,
    /// First wait up to this many seconds for the process to end.
    pub wait_s: Option<f64>,
    /// As for exec.
    pub max_output_bytes: Option<u64>,
    pub raw: Option<bool>,
}

/// A stretch of a process's output, in the form of a result. Once the process has ended, it has the fields of an outcome.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProcessOutput {
    pub state: ProcessState,
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
    pub stdout: String,
    pub stderr: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncated: Option<u64>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub binary: bool,
    /// The offsets from which to read on.
    pub next: Offsets,
}
