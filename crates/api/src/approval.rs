//! What an `ask` rule holds, and the answers to it.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Chunk, Name, SandboxId};

/// Only an approval that is fetched by itself has longer content than this.
const BRIEF_BYTES: u64 = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub id: String,
    pub project: Name,
    pub sandbox: SandboxId,
    /// The rule that asks.
    pub rule: String,
    pub subject: Subject,
    /// What an approval for the sandbox's life lets through from then on.
    pub covers: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// With no answer by then, the answer is no.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Subject {
    /// As it will be sent, but for the secrets that will take their placeholders' place.
    Request {
        method: String,
        url: String,
        #[schema(value_type = Vec<Vec<String>>)]
        headers: Vec<(String, String)>,
        body: Payload,
        secrets: Vec<Name>,
    },
    /// It has not begun as HTTP, so what it will carry is not known.
    Connection { host: String, port: u16 },
    Command {
        /// Shell text; a program and its arguments, quoted as for a shell; or an interpreter and its code.
        command: String,
        cwd: Option<String>,
        user: Option<String>,
        env: BTreeMap<String, String>,
        stdin: Payload,
        /// It can be given more input once it runs.
        open_stdin: bool,
    },
    Promotion {
        /// The review's hash.
        review: String,
        /// How many of its changes are promoted.
        count: u64,
        /// The first 200 of their paths.
        paths: Vec<String>,
        /// Paths that are promoted although they would be held back.
        released: Vec<String>,
        /// Set if the commits are promoted instead.
        commit: Option<String>,
    },
}

/// The whole of a body or an input, in `text` if it is UTF-8 and in `data` if not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Payload {
    pub size_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Chunk>,
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        let text = std::str::from_utf8(&bytes).ok().map(String::from);
        Self { size_bytes: bytes.len() as u64, data: text.is_none().then_some(Chunk(bytes)), text }
    }
}

impl Payload {
    fn brief(&self) -> Self {
        if self.size_bytes > BRIEF_BYTES { Self { text: None, data: None, ..*self } } else { self.clone() }
    }
}

impl Approval {
    /// Without content beyond [`BRIEF_BYTES`].
    pub fn brief(&self) -> Self {
        let subject = match &self.subject {
            Subject::Request { method, url, headers, body, secrets } => {
                let (method, url, headers, secrets) = (method.clone(), url.clone(), headers.clone(), secrets.clone());
                Subject::Request { method, url, headers, body: body.brief(), secrets }
            }
            Subject::Command { command, cwd, user, env, stdin, open_stdin } => {
                let (command, cwd, user, env) = (command.clone(), cwd.clone(), user.clone(), env.clone());
                Subject::Command { command, cwd, user, env, stdin: stdin.brief(), open_stdin: *open_stdin }
            }
            short @ (Subject::Connection { .. } | Subject::Promotion { .. }) => short.clone(),
        };
        let (id, project, sandbox) = (self.id.clone(), self.project.clone(), self.sandbox.clone());
        Self { id, project, sandbox, rule: self.rule.clone(), subject, covers: self.covers.clone(), ..*self }
    }
}

keyword_enum! {
    /// How far an approval goes.
    Scope {
        Once = "once",
        /// Whatever the approval `covers`, for as long as the sandbox exists.
        Sandbox = "sandbox",
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    /// By default `once`.
    pub scope: Option<Scope>,
}

/// An answer that comes with a signature in place of a key.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedAnswer {
    /// The approval's id.
    pub approval: String,
    pub approve: bool,
    /// By default `once`.
    pub scope: Option<Scope>,
}
