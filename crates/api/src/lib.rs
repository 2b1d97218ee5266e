//! Request, reply and error types of the REST API. The OpenAPI schema comes from them.
//!
//! Internal: the routes and their JSON are stable, these Rust names are not.
#![forbid(unsafe_code)]

#[macro_use]
mod keyword;

mod approval;
mod audit;
mod budget;
mod cost;
mod dashboard;
mod error;
mod event;
mod exec;
pub mod files;
mod identity;
mod ids;
mod json;
mod key;
mod policy;
mod port;
mod process;
pub mod query;
mod rates;
mod request;
mod review;
mod sandbox;
mod secret;
mod snapshot;
mod template;
pub mod units;
mod usage;
mod volume;

pub use approval::{Approval, Approve, Payload, Scope, SignedAnswer, Subject};
pub use audit::{AuditEvent, AuditKey, AuditQuery, AuditRecord, Receipt, ReceiptSignature};
pub use budget::{Budget, BudgetLimits, BudgetScope, BudgetSetter, BudgetUse};
pub use cost::{CostGroup, CostQuery, CostReport, FinishTask, FinishedTask, TaskOutcome};
pub use dashboard::{DashboardLink, DashboardSession, DashboardTicket};
pub use error::{Code, Error, ErrorBody, Result};
pub use event::{Chunk, ExecEvent, Piece};
pub use exec::{CollectedFile, Denial, Exception, ExecResult, Language, Outcome, RichResult, SentFile};
pub use identity::{IDENTITY_HOST, IdentityRequest, IdentityToken};
pub use ids::{Name, ProcessId, SandboxId, SnapshotId, WorkspaceId, random_hex};
pub use json::{MAX_JSON_DEPTH, nearest, parse_json};
pub use key::{ApiKey, BackupRequest, CreateKey, IssuedKey, Key, Quotas, RotateKey, ServerKey};
pub use policy::{Action, ExplainRequest, Explanation, InProject, NamedPolicy, PolicyRequest, PolicyText};
pub use port::{Address, SignedUrl, UrlRequest};
pub use process::{Following, Offsets, Process, ProcessOutput, ProcessState, Reading, SignalRequest, TerminalSize};
pub use rates::{ModelRates, Rates};
pub use request::{CreateSandbox, ExecRequest, RunRequest};
pub use review::{ChangedFile, FileMode, FileVersion, Hold, PromoteRequest, Review, ReviewRequest, Tip};
pub use review::{LATEST_REVIEW, Paths, WORKSPACE_PATH};
pub use sandbox::{
    Limit, Limits, LimitsRequest, Notice, OnIdle, Page, PruneRequest, Recovery, Sandbox, State, Tier, Workspace,
};
pub use secret::{Binding, Secret, SetSecret};
pub use snapshot::{CreateSnapshot, ForkRequest, Forked, ImportRequest, RestoreRequest, Restored, Snapshot};
pub use template::{BUILT_IN_TEMPLATES, BuildRequest, Origin, Pruned, PullRequest};
pub use template::{Template, TemplateEvent, TemplateSettings, names_an_image};
pub use usage::{GIB, SandboxUsage, Tokens, Usage, UsageQuery};
pub use volume::{CreateVolume, Volume, VolumeMount};

fn is_false(value: &bool) -> bool {
    !value
}

/// The prefix of every REST route that needs a key.
pub const PREFIX: &str = "/api/v1";

/// The local server's socket, relative to the data directory.
pub const LOCAL_SOCKET: &str = "run/api.sock";

/// Holds the local server's pid if a client started it, and is empty if someone ran it by hand.
pub const ON_DEMAND_MARK: &str = "run/on-demand";
/// Holds the pid of the server that has it locked.
pub const SERVER_LOCK: &str = "run/server.lock";

/// The template that shows the host's own programs.
pub const HOST_TEMPLATE: &str = "host";
