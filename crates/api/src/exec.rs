use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::{Chunk, ProcessId, is_false};

keyword_enum! {
    /// What an interpreter runs.
    Language {
        Python = "python",
        Javascript = "javascript",
    }
}

/// How a command ended. Apart from the first two, a key appears only when it applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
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
    /// The sandbox had been stopped: its files are kept, its earlier processes are gone. For `code`, also when only
    /// its interpreter is a new one.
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
    /// Some output was not text.
    #[serde(default)]
    pub binary: bool,
    /// With `truncated` or `binary`: the handle by which to read all of the output.
    pub process: Option<ProcessId>,
    /// What the sandbox's policy refused while the command ran.
    #[serde(default)]
    pub denied: Vec<Denial>,
    /// For `code`: its last expression, as text.
    pub value: Option<String>,
    /// For `code`: what it displayed, and its last expression if that has more forms than text.
    #[serde(default)]
    pub results: Vec<RichResult>,
    pub exception: Option<Exception>,
    /// For `code`: those of `collect`.
    #[serde(default)]
    pub files: Vec<CollectedFile>,
}

/// Puts the output straight after `exit_code`, where a reader looks for it, and leaves out what does not apply.
impl Serialize for ExecResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeMap};
        let outcome = serde_json::to_value(self.outcome).map_err(S::Error::custom)?;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("exit_code", &self.outcome.exit_code)?;
        map.serialize_entry("stdout", &self.stdout)?;
        map.serialize_entry("stderr", &self.stderr)?;
        self.value.iter().try_for_each(|value| map.serialize_entry("value", value))?;
        self.exception.iter().try_for_each(|exception| map.serialize_entry("exception", exception))?;
        for (key, value) in outcome.as_object().into_iter().flatten().filter(|(key, _)| *key != "exit_code") {
            map.serialize_entry(key, value)?;
        }
        if !self.denied.is_empty() {
            map.serialize_entry("denied", &self.denied)?;
        }
        self.truncated.iter().try_for_each(|bytes| map.serialize_entry("truncated", bytes))?;
        if self.binary {
            map.serialize_entry("binary", &true)?;
        }
        self.process.iter().try_for_each(|process| map.serialize_entry("process", process))?;
        if !self.results.is_empty() {
            map.serialize_entry("results", &self.results)?;
        }
        if !self.files.is_empty() {
            map.serialize_entry("files", &self.files)?;
        }
        map.end()
    }
}

/// A request, a connection, or a look-up of a name, that was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Denial {
    pub host: String,
    /// Absent for a look-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub reason: String,
    /// The entry of `allow` that would let it through, if one would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<String>,
    /// For a request: the `network` rule that would, as an inline TOML table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.method.iter().try_for_each(|method| write!(f, "{method} "))?;
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        write!(f, "{}: {}", self.path.as_deref().unwrap_or_default(), self.reason)?;
        match (&self.allow, &self.rule) {
            (Some(flag), Some(rule)) => write!(f, "; this network rule would: {rule}, and so would --allow {flag}"),
            (Some(flag), None) => write!(f, "; --allow {flag} would"),
            (None, _) => Ok(()),
        }
    }
}

/// One value, in each form that it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RichResult {
    /// It is the last expression, not something displayed on the way.
    pub main: bool,
    /// By media type. `text/plain` is always there; PNG, JPEG and PDF are in base64.
    pub formats: BTreeMap<String, String>,
}

/// What `code` raised or threw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Exception {
    pub name: String,
    pub message: String,
    pub traceback: String,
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

/// A file for `code`. Give one of `text` and `data`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SentFile {
    /// Whole, or from the folder in which code begins by default. Missing folders are made.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Chunk>,
}

/// A file as `code` left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CollectedFile {
    /// As in `collect`.
    pub path: String,
    pub data: Chunk,
}
