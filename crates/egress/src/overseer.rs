//! What the way out asks of whoever runs it. The messages are serialisable, so that may be on another machine.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockade_api::{Binding, Denial, IdentityRequest, IdentityToken, Name, Result, SandboxId, Subject, Tokens};
use stockade_policy::Visit;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub project: Name,
    pub sandbox: SandboxId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub rule: String,
    pub subject: Subject,
    /// What an approval for the sandbox's life would let through.
    pub covers: String,
}

/// It has no `Debug`, so it cannot slip into a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub name: Name,
    pub binding: Binding,
    pub placeholder: String,
    pub value: String,
}

/// One that is set on a request, whatever the sandbox sent. It has no `Debug` either.
#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub value: String,
    /// The parts of the value that the sandbox must not learn.
    pub hidden: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// For the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NetworkEvent {
    Allowed {
        visit: Visit,
        rule: String,
        secrets: Vec<Name>,
    },
    Refused(Denial),
    /// How many decisions, by `HOST:PORT`, have no record of their own: the allowed, and the refused.
    Summary(BTreeMap<String, [u64; 2]>),
}

#[async_trait]
pub trait Overseer: Send + Sync {
    /// Whether this has been approved for the sandbox's life.
    async fn is_approved(&self, owner: &Owner, covers: &str) -> bool;

    /// Succeeds only if it is approved. Dropping the call withdraws the question.
    async fn ask(&self, owner: &Owner, question: Question) -> Result<()>;

    /// Those that exist, as they are now.
    async fn secrets(&self, owner: &Owner, names: &BTreeSet<Name>) -> Result<Vec<Credential>>;

    /// Those for a request to this host, as they are now.
    async fn headers(&self, owner: &Owner, host: String, port: u16) -> Result<Vec<Header>>;

    async fn identity(&self, owner: &Owner, request: IdentityRequest) -> Result<IdentityToken>;

    /// Called once for each kind of visit, up to a limit.
    async fn record(&self, owner: &Owner, visit: Visit);

    /// Asked before each connection and request, so it must be quick.
    async fn may_send(&self, owner: &Owner) -> Result<()>;

    /// What was allowed goes ahead only if this succeeds.
    async fn attest(&self, owner: &Owner, event: NetworkEvent) -> Result<()>;

    /// Those since the last call.
    async fn count_tokens(&self, owner: &Owner, model: String, tokens: Tokens);

    /// The totals so far.
    async fn meter(&self, owner: &Owner, traffic: Traffic);
}
