//! Policies that are stored by name.

use rusqlite::{Row, params};
use stockade_api::{Name, NamedPolicy, Result};

use crate::rows::{all, execute, first, parsed, time};
use crate::{Store, now};

fn read(row: &Row) -> rusqlite::Result<NamedPolicy> {
    Ok(NamedPolicy { name: parsed(row, "name")?, policy: row.get("policy")?, updated_at: time(row, "updated_at")? })
}

impl Store {
    /// Also makes the project.
    pub async fn set_policy(&self, project: Name, name: Name, policy: String) -> Result<NamedPolicy> {
        let sql = "INSERT INTO policies (project, name, policy, updated_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (project, name) DO UPDATE SET policy = $3, updated_at = $4 RETURNING *";
        self.write(move |transaction| {
            crate::keys::make_project(transaction, &project)?;
            Ok(transaction.query_row(sql, params![project.as_str(), name.as_str(), policy, now()], read)?)
        })
        .await
    }

    pub async fn policy(&self, project: Name, name: Name) -> Result<Option<NamedPolicy>> {
        let sql = "SELECT * FROM policies WHERE project = $1 AND name = $2";
        self.read(move |transaction| Ok(first(transaction, sql, [project.as_str(), name.as_str()], read)?)).await
    }

    pub async fn policies(&self, project: Name) -> Result<Vec<NamedPolicy>> {
        let sql = "SELECT * FROM policies WHERE project = $1 ORDER BY name";
        self.read(move |transaction| Ok(all(transaction, sql, [project.as_str()], read)?)).await
    }

    /// Returns whether there was one.
    pub async fn delete_policy(&self, project: Name, name: Name) -> Result<bool> {
        let sql = "DELETE FROM policies WHERE project = $1 AND name = $2";
        self.write(move |transaction| Ok(execute(transaction, sql, [project.as_str(), name.as_str()])? > 0)).await
    }
}
