//! Events on their way to the audit log.

use jiff::Timestamp;
use stockade_api::{AuditEvent, Code, Error, Name, Result, SandboxId};

use crate::Store;
use crate::rows::{count, parsed, parsed_if_set, signed, to_json};
use crate::sql::{NONE, Row, Transaction, all, execute, first, lock, one, params};

/// Well below the longest line that readers of the log take.
const MAX_EVENT: usize = 4 << 20;

pub type Facts = serde_json::Map<String, serde_json::Value>;

/// Its time, and what is known of its sandbox, are filled in when it is written.
pub fn event(kind: &str, project: &Name, actor: &str, sandbox: Option<&SandboxId>, detail: Facts) -> AuditEvent {
    AuditEvent {
        time: Timestamp::UNIX_EPOCH,
        kind: kind.into(),
        project: project.clone(),
        actor: actor.into(),
        sandbox: sandbox.cloned(),
        task: None,
        model: None,
        policy_digest: None,
        template_digest: None,
        trace_id: None,
        operation: None,
        target: None,
        outcome: None,
        detail,
    }
}

/// What each record of a sandbox says of it.
pub struct Context {
    sandbox: SandboxId,
    task: Option<Name>,
    model: Option<String>,
    policy_digest: Option<String>,
    template_digest: Option<String>,
}

pub(crate) const CONTEXT: &str =
    "SELECT sandbox, task, model, policy_digest, template_digest FROM accounts WHERE sandbox = $1";

pub(crate) fn context(account: &Row) -> Result<Context> {
    Ok(Context {
        sandbox: parsed(account, "sandbox")?,
        task: parsed_if_set(account, "task")?,
        model: account.get("model")?,
        policy_digest: account.get("policy_digest")?,
        template_digest: account.get("template_digest")?,
    })
}

pub(crate) fn queue(transaction: &Transaction, mut event: AuditEvent) -> Result<()> {
    if let Some(id) = &event.sandbox {
        let mut known = transaction.context.borrow_mut();
        if known.as_ref().is_none_or(|it| it.sandbox != *id) {
            *known = first(transaction, CONTEXT, [id.as_str()], context)?;
        }
        if let Some(it) = &*known {
            (event.task, event.model) = (it.task.clone(), it.model.clone());
            (event.policy_digest, event.template_digest) = (it.policy_digest.clone(), it.template_digest.clone());
        }
    }
    event.time = Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
    let text = to_json(&event)?;
    if text.len() > MAX_EVENT {
        let message =
            format!("its `{}` record would be over the audit log's limit of {} MiB", event.kind, MAX_EVENT >> 20);
        return Err(Error::new(Code::TooLarge, message, "make the policy and its ceilings shorter"));
    }
    execute(transaction, "INSERT INTO audit_queue (event) VALUES ($1)", [text])
}

impl Store {
    pub async fn add_event(&self, event: AuditEvent) -> Result<()> {
        self.write(move |transaction| queue(transaction, event.clone())).await
    }

    /// The oldest, each with its place in the queue.
    pub async fn queued_events(&self, limit: u32) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT id, event FROM audit_queue ORDER BY id LIMIT $1";
        self.read(move |transaction| all(transaction, sql, [limit], |row| Ok((row.get(0)?, row.get(1)?)))).await
    }

    /// Forgets the events up to this place, which the log now has, and notes its head.
    pub async fn dequeue_events(&self, through: i64, seq: u64, hash: String) -> Result<()> {
        self.write(move |transaction| {
            execute(transaction, "DELETE FROM audit_queue WHERE id <= $1", [through])?;
            execute(transaction, "UPDATE audit_head SET seq = $1, hash = $2", params![signed(seq), hash])
        })
        .await
    }

    /// The `seq` and hash that were last noted. A new log starts from `first_hash`.
    pub async fn audit_head(&self, first_hash: String) -> Result<(u64, String)> {
        self.write(move |transaction| {
            lock(transaction, crate::chain::TURN)?;
            let sql = "INSERT INTO audit_head SELECT 0, $1, 0 WHERE NOT EXISTS (SELECT 1 FROM audit_head)";
            execute(transaction, sql, [&first_hash])?;
            let read = |row: &Row| Ok((count(row, "seq")?, row.get("hash")?));
            one(transaction, "SELECT seq, hash FROM audit_head", NONE, read)
        })
        .await
    }

    pub async fn audit_delivered(&self) -> Result<u64> {
        let sql = "SELECT delivered FROM audit_head";
        self.read(move |transaction| one(transaction, sql, NONE, |row| count(row, "delivered"))).await
    }

    pub async fn set_audit_delivered(&self, seq: u64) -> Result<()> {
        let sql = "UPDATE audit_head SET delivered = $1 WHERE delivered < $1";
        self.write(move |transaction| execute(transaction, sql, [signed(seq)])).await
    }
}
