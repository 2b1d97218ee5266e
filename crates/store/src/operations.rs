//! The record of what was asked and how it ended.

use stockade_api::{AuditEvent, Name, Result, SandboxId};

use crate::rows::{parsed, parsed_if_set};
use crate::sql::{Row, Transaction, all, changed, execute, first, params};
use crate::{Facts, Store, audit, now};

/// An operation that is about to be done.
#[derive(Clone, Debug)]
pub struct Intent {
    pub id: String,
    pub project: Name,
    /// A key's id, `admin`, or `system`.
    pub actor: String,
    pub kind: &'static str,
    pub sandbox: Option<SandboxId>,
    pub detail: String,
    pub trace_id: Option<String>,
    /// For one that is on no sandbox.
    pub task: Option<Name>,
    /// For its audit record.
    pub facts: Facts,
}

/// An operation whose server ended first.
pub struct Interrupted {
    pub project: Name,
    pub kind: String,
    pub sandbox: Option<SandboxId>,
    pub detail: String,
}

/// How an operation ended: `ok`, an error's code, or `exit N`.
#[derive(Clone, Debug)]
pub struct Ending {
    /// With the facts of its end.
    pub intent: Intent,
    pub outcome: String,
    /// A command has started.
    pub has_run: bool,
}

impl Intent {
    /// Makes an id that sorts by time from something unique.
    pub fn id(unique: &str) -> String {
        format!("{:012x}{unique}", now())
    }

    pub(crate) fn insert(&self, transaction: &Transaction, sandbox: Option<&SandboxId>) -> Result<()> {
        let sql = "INSERT INTO operations (id, project, actor, kind, sandbox, detail, started_at, worker)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        let sandbox = sandbox.or(self.sandbox.as_ref());
        let id = sandbox.map(SandboxId::as_str);
        execute(
            transaction,
            sql,
            params![
                self.id,
                self.project.as_str(),
                self.actor,
                self.kind,
                id,
                self.detail,
                now(),
                transaction.worker()
            ],
        )?;
        audit::queue(transaction, AuditEvent { sandbox: sandbox.cloned(), ..self.event() })
    }

    fn event(&self) -> AuditEvent {
        AuditEvent {
            trace_id: self.trace_id.clone(),
            task: self.task.clone(),
            operation: Some(self.id.clone()),
            target: Some(self.detail.clone()).filter(|it| !it.is_empty()),
            ..audit::event(self.kind, &self.project, &self.actor, self.sandbox.as_ref(), self.facts.clone())
        }
    }
}

impl Ending {
    pub(crate) fn record(&self, transaction: &Transaction) -> Result<()> {
        let sql = "UPDATE operations SET outcome = $1, finished_at = $2 WHERE id = $3";
        execute(transaction, sql, params![self.outcome, now(), self.intent.id])?;
        if let Some(id) = self.intent.sandbox.as_ref().filter(|_| self.has_run) {
            execute(transaction, "UPDATE accounts SET commands = commands + 1 WHERE sandbox = $1", [id.as_str()])?;
        }
        audit::queue(transaction, AuditEvent { outcome: Some(self.outcome.clone()), ..self.intent.event() })
    }
}

/// Its approvals go too, since nobody waits for them.
pub(crate) fn interrupt(transaction: &Transaction, worker: &str) -> Result<Vec<Interrupted>> {
    let sql = "UPDATE operations SET outcome = 'interrupted', finished_at = $1 WHERE outcome IS NULL AND worker = $2 RETURNING *";
    let read = |row: &Row| {
        let (project, sandbox) = (parsed(row, "project")?, parsed_if_set(row, "sandbox")?);
        let found = Interrupted { project, kind: row.get("kind")?, sandbox, detail: row.get("detail")? };
        Ok((found, row.get::<_, String>("id")?, row.get::<_, String>("actor")?))
    };
    let mut interrupted = Vec::new();
    for (it, id, actor) in all(transaction, sql, params![now(), worker], read)? {
        let event = audit::event(&it.kind, &it.project, &actor, it.sandbox.as_ref(), Facts::new());
        let (target, outcome) = (Some(it.detail.clone()).filter(|it| !it.is_empty()), Some("interrupted".into()));
        audit::queue(transaction, AuditEvent { operation: Some(id), target, outcome, ..event })?;
        interrupted.push(it);
    }
    execute(transaction, "DELETE FROM approvals WHERE worker = $1", [worker]).map(|()| interrupted)
}

impl Store {
    pub async fn begin(&self, intent: Intent) -> Result<()> {
        self.write(move |transaction| intent.insert(transaction, None)).await
    }

    /// Records the outcome, and starts the idle time of `sandbox` again.
    pub async fn finish(&self, ending: Ending, sandbox: Option<SandboxId>) -> Result<()> {
        self.write(move |transaction| {
            sandbox.iter().try_for_each(|id| crate::sandboxes::touch_again(transaction, id))?;
            ending.record(transaction)
        })
        .await
    }

    /// For an outcome whose first recording may have been committed, although it seemed to fail.
    pub async fn finish_once(&self, ending: Ending) -> Result<()> {
        let sql = "SELECT 1 FROM operations WHERE id = $1 AND outcome IS NULL";
        self.write(move |transaction| {
            first(transaction, sql, [&ending.intent.id], |_| Ok(()))?.map_or(Ok(()), |()| ending.record(transaction))
        })
        .await
    }

    /// Marks what an earlier server left unfinished.
    pub async fn interrupt_operations(&self) -> Result<Vec<Interrupted>> {
        self.write(|transaction| interrupt(transaction, transaction.worker())).await
    }

    /// Forgets a batch of finished operations that began before `time`, and says how many.
    pub async fn forget_operations(&self, time: i64) -> Result<u64> {
        let sql = "DELETE FROM operations WHERE id IN
                   (SELECT id FROM operations WHERE id < $1 AND outcome IS NOT NULL ORDER BY id LIMIT 500)";
        self.write(move |transaction| changed(transaction, sql, [format!("{:012x}", time.max(0))])).await
    }
}
