//! Request, reply and error types of the REST API. The OpenAPI schema comes from them.
//!
//! Internal: the routes and their JSON are stable, these Rust names are not.
#![forbid(unsafe_code)]

mod error;
mod exec;
mod ids;
mod json;
mod key;
mod request;
mod sandbox;
pub mod units;

pub use error::{Code, Error, ErrorBody, Result};
pub use exec::{Chunk, ExecEvent, ExecResult, Outcome, SignalRequest};
pub use ids::{Name, ProcessId, SandboxId, WorkspaceId, random_hex};
pub use json::{MAX_JSON_DEPTH, nearest, parse_json};
pub use key::{ApiKey, CreateKey, IssuedKey, Key, Quotas};
pub use request::{CreateSandbox, ExecRequest, RunRequest};
pub use sandbox::{Limit, Limits, LimitsRequest, OnIdle, Page, Sandbox, State, Tier, Workspace};

/// The prefix of every REST route that needs a key.
pub const PREFIX: &str = "/api/v1";

/// The local server's socket, relative to the data directory.
pub const LOCAL_SOCKET: &str = "run/api.sock";

/// The template that shows the host's own programs.
pub const HOST_TEMPLATE: &str = "host";
