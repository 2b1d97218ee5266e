//! What is kept of a sandbox's network use, and what it has been granted for good. It goes when the sandbox does.

use stockade_api::{Error, Result, SandboxId};
use stockade_policy::Visit;

use crate::Store;
use crate::rows::{count, json, signed};
use crate::sql::{all, execute, first, lock_projects_of, params};

impl Store {
    pub async fn add_visit(&self, sandbox: SandboxId, visit: &Visit) -> Result<()> {
        let sql =
            "INSERT INTO visits (sandbox, visit) SELECT id, $1 FROM sandboxes WHERE id = $2 ON CONFLICT DO NOTHING";
        let visit = serde_json::to_string(visit).map_err(Error::internal)?;
        self.write(move |transaction| execute(transaction, sql, [&visit, sandbox.as_str()])).await
    }

    pub async fn visits(&self, sandbox: SandboxId) -> Result<Vec<Visit>> {
        let sql = "SELECT visit FROM visits WHERE sandbox = $1";
        self.read(move |transaction| all(transaction, sql, [sandbox.as_str()], |row| json(row, "visit"))).await
    }

    /// A report that comes late changes nothing.
    pub async fn set_traffic(&self, sandbox: SandboxId, sent_bytes: u64, received_bytes: u64) -> Result<()> {
        self.write(move |transaction| {
            lock_projects_of(transaction, [sandbox.as_str()])?;
            let sql = "SELECT sent_bytes, received_bytes FROM sandboxes WHERE id = $1";
            let before = first(transaction, sql, [sandbox.as_str()], |row| {
                Ok((count(row, "sent_bytes")?, count(row, "received_bytes")?))
            })?;
            let Some(more) = before.and_then(|it| sent_bytes.checked_sub(it.0).zip(received_bytes.checked_sub(it.1)))
            else {
                return Ok(());
            };
            let sql = "UPDATE sandboxes SET sent_bytes = $1, received_bytes = $2 WHERE id = $3";
            execute(transaction, sql, params![signed(sent_bytes), signed(received_bytes), sandbox.as_str()])?;
            crate::metering::update(transaction, &sandbox, |_, usage| (usage.sent_bytes, usage.received_bytes) = more)
                .map(drop)
        })
        .await
    }

    pub async fn add_standing_approval(&self, sandbox: SandboxId, covers: String) -> Result<()> {
        let sql = "INSERT INTO standing_approvals (sandbox, covers) SELECT id, $1 FROM sandboxes WHERE id = $2
                   ON CONFLICT DO NOTHING";
        self.write(move |transaction| execute(transaction, sql, [&covers, sandbox.as_str()])).await
    }

    pub async fn has_standing_approval(&self, sandbox: SandboxId, covers: String) -> Result<bool> {
        let sql = "SELECT 1 FROM standing_approvals WHERE sandbox = $1 AND covers = $2";
        self.read(move |transaction| Ok(first(transaction, sql, [sandbox.as_str(), &covers], |_| Ok(()))?.is_some()))
            .await
    }
}
