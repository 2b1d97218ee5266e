//! The record of what was asked and how it ended.

use rusqlite::{Transaction, params};
use stockade_api::{Name, Result, SandboxId};

use crate::rows::execute;
use crate::{Store, now};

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
}

/// How an operation ended: `ok`, an error's code, or `exit N`.
#[derive(Clone, Debug)]
pub struct Ending {
    pub operation: String,
    pub outcome: String,
}

impl Intent {
    /// Makes an id that sorts by time from something unique.
    pub fn id(unique: &str) -> String {
        format!("{:012x}{unique}", now())
    }

    pub(crate) fn insert(&self, transaction: &Transaction, sandbox: Option<&SandboxId>) -> rusqlite::Result<()> {
        let sql = "INSERT INTO operations (id, project, actor, kind, sandbox, detail, started_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7)";
        let sandbox = sandbox.or(self.sandbox.as_ref()).map(SandboxId::as_str);
        let values = params![self.id, self.project.as_str(), self.actor, self.kind, sandbox, self.detail, now()];
        execute(transaction, sql, values).map(drop)
    }
}

impl Ending {
    pub(crate) fn record(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        let sql = "UPDATE operations SET outcome = $1, finished_at = $2 WHERE id = $3";
        execute(transaction, sql, params![self.outcome, now(), self.operation]).map(drop)
    }
}

impl Store {
    pub async fn begin(&self, intent: Intent) -> Result<()> {
        self.write(move |transaction| Ok(intent.insert(transaction, None)?)).await
    }

    /// Records the outcome, and starts the idle time of `sandbox` again.
    pub async fn finish(&self, ending: Ending, sandbox: Option<SandboxId>) -> Result<()> {
        self.write(move |transaction| {
            ending.record(transaction)?;
            Ok(sandbox.iter().try_for_each(|id| crate::sandboxes::touch(transaction, id))?)
        })
        .await
    }

    /// Marks what an earlier server left unfinished.
    pub async fn interrupt_operations(&self) -> Result<usize> {
        let sql = "UPDATE operations SET outcome = 'interrupted', finished_at = $1 WHERE outcome IS NULL";
        self.write(move |transaction| Ok(execute(transaction, sql, [now()])?)).await
    }

    /// Forgets a batch of finished operations that began before `time`, and says how many.
    pub async fn forget_operations(&self, time: i64) -> Result<usize> {
        let sql = "DELETE FROM operations WHERE id IN
                   (SELECT id FROM operations WHERE id < $1 AND outcome IS NOT NULL ORDER BY id LIMIT 500)";
        self.write(move |transaction| Ok(execute(transaction, sql, [format!("{:012x}", time.max(0))])?)).await
    }
}
