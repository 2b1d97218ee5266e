//! The audit log's records, and receipts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::{Name, SandboxId};

/// Something that happened. An operation has two: one before it is done, and one with its `outcome`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEvent {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Such as `create`, `exec`, `write_file` or `network`. Skip those that you do not know.
    pub kind: String,
    pub project: Name,
    /// A key's id, `admin`, `system` or `sandbox`.
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Name>,
    /// The sandbox's label `model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The version of the sandbox's policy and ceilings. A record of the kind `policy` has their text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// The same in both records of an operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// What the operation is on, such as a process, a path or a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// `ok`, `exit N`, an error's code, `detached`, `abandoned` or `interrupted`; for `network`, `allowed` or `refused`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    /// Its keys depend on the kind.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub detail: Map<String, Value>,
}

/// An event, in its place in the chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditRecord {
    /// Counts from 1, over all projects.
    pub seq: u64,
    #[serde(flatten)]
    pub event: AuditEvent,
    /// Covers this record and all before it.
    pub hash: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// A name, an id or a prefix of one. The sandbox may be gone.
    pub sandbox: Option<String>,
    pub task: Option<Name>,
    /// For the administrator, who by default sees all.
    pub project: Option<Name>,
    /// One, or several with commas between them.
    pub kind: Option<String>,
    pub actor: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// Only records whose `seq` is higher.
    pub after: Option<u64>,
    /// Only so many of the newest, up to 10000.
    pub last: Option<u32>,
    /// Go on with each new record.
    pub follow: Option<bool>,
}

/// What verifies a server's exports and receipts.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditKey {
    pub id: String,
    /// Ed25519, in PEM. Those that signed before a rotation follow it.
    pub public_key: String,
}

/// A DSSE envelope around an in-toto statement.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub payload_type: String,
    /// The statement, in base64.
    pub payload: String,
    pub signatures: Vec<ReceiptSignature>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiptSignature {
    #[serde(default)]
    pub keyid: String,
    /// In base64.
    pub sig: String,
}
