//! The approvals that wait in a cluster, so that any worker can show them. The one that asks holds the request.

use stockade_api::{Approval, Result};

use crate::Store;
use crate::rows::{json, to_json};
use crate::sql::{NONE, all, execute, first, params};

impl Store {
    pub async fn add_approval(&self, approval: &Approval) -> Result<()> {
        let sql = "INSERT INTO approvals (id, worker, created_at, brief, whole) VALUES ($1, $2, $3, $4, $5)";
        let (id, at) = (approval.id.clone(), approval.created_at.as_millisecond());
        let (brief, whole) = (to_json(&approval.brief())?, to_json(approval)?);
        self.write(move |transaction| execute(transaction, sql, params![id, transaction.worker(), at, brief, whole]))
            .await
    }

    pub async fn remove_approval(&self, id: String) -> Result<()> {
        self.write(move |transaction| execute(transaction, "DELETE FROM approvals WHERE id = $1", [&id])).await
    }

    /// In their brief form, oldest first.
    pub async fn approvals(&self) -> Result<Vec<Approval>> {
        let sql = "SELECT brief FROM approvals ORDER BY created_at, id";
        self.read(move |transaction| all(transaction, sql, NONE, |row| json(row, "brief"))).await
    }

    /// With the worker that waits for its answer.
    pub async fn approval(&self, id: String) -> Result<Option<(Approval, String)>> {
        let sql = "SELECT whole, worker FROM approvals WHERE id = $1";
        self.read(move |transaction| {
            first(transaction, sql, [&id], |row| Ok((json(row, "whole")?, row.get("worker")?)))
        })
        .await
    }
}
