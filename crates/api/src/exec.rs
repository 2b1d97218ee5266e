use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::{Error, ProcessId, SandboxId};

fn is_false(value: &bool) -> bool {
    !value
}

/// How a command ended. Apart from the first two, a key appears only when it applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    /// As in a shell: 124 for a timeout, 126 and 127 for a program that cannot start, 128+N for signal N.
    pub exit_code: i32,
    pub duration_ms: u64,
    /// The signal that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub timed_out: bool,
    /// The memory limit was reached and the kernel killed a process.
    #[serde(default, skip_serializing_if = "is_false")]
    pub oom_killed: bool,
    /// The `pids` limit refused a process or thread.
    #[serde(default, skip_serializing_if = "is_false")]
    pub pids_exhausted: bool,
    /// The sandbox's disk is full.
    #[serde(default, skip_serializing_if = "is_false")]
    pub disk_full: bool,
    /// The sandbox had been stopped: its files are kept, its earlier processes are gone.
    #[serde(default, skip_serializing_if = "is_false")]
    pub restarted: bool,
}

/// A finished command with its output.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, ToSchema)]
pub struct ExecResult {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub stdout: String,
    pub stderr: String,
    /// How many bytes of output were left out.
    pub truncated: Option<u64>,
}

/// Puts the output straight after `exit_code`, where a reader looks for it.
impl Serialize for ExecResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeMap};
        let outcome = serde_json::to_value(&self.outcome).map_err(S::Error::custom)?;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("exit_code", &self.outcome.exit_code)?;
        map.serialize_entry("stdout", &self.stdout)?;
        map.serialize_entry("stderr", &self.stderr)?;
        for (key, value) in outcome.as_object().into_iter().flatten().filter(|(key, _)| *key != "exit_code") {
            map.serialize_entry(key, value)?;
        }
        if let Some(truncated) = self.truncated {
            map.serialize_entry("truncated", &truncated)?;
        }
        map.end()
    }
}

/// Exact bytes, in base64.
#[derive(Clone, Debug, PartialEq, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Chunk(pub Bytes);

impl Serialize for Chunk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Chunk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes.into()))
    }
}

/// One line of a streamed command: `started` first, and `exit` or `error` last. Skip types that you do not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ExecEvent {
    Started {
        sandbox: SandboxId,
        process: ProcessId,
        /// As seen inside the sandbox.
        pid: i32,
    },
    Stdout {
        data: Chunk,
    },
    Stderr {
        data: Chunk,
    },
    Exit(Outcome),
    Error {
        error: Error,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRequest {
    /// A Linux signal number, for the command's process group. 9 ends every descendant.
    #[schema(minimum = 1, maximum = 64)]
    pub signal: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_success_has_four_keys_in_order() {
        let outcome = Outcome { duration_ms: 2, ..Outcome::default() };
        let result = ExecResult { outcome, stdout: "hi\n".into(), ..ExecResult::default() };
        let text = serde_json::to_string(&result).unwrap();
        assert_eq!(text, r#"{"exit_code":0,"stdout":"hi\n","stderr":"","duration_ms":2}"#);
        assert_eq!(serde_json::from_str::<ExecResult>(&text).unwrap(), result);
    }
}
