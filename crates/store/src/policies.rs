//! Policies that are stored by name.

use stockade_api::{Name, NamedPolicy, Result};

use crate::rows::{parsed, time};
use crate::sql::{NONE, Row, all, changed, first, one, params};
use crate::{Store, now};

fn read(row: &Row) -> Result<NamedPolicy> {
    Ok(NamedPolicy { name: parsed(row, "name")?, policy: row.get("policy")?, updated_at: time(row, "updated_at")? })
}

impl Store {
    /// Also makes the project.
    pub async fn set_policy(&self, project: Name, name: Name, policy: String) -> Result<NamedPolicy> {
        let sql = "INSERT INTO policies (project, name, policy, updated_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (project, name) DO UPDATE SET policy = $3, updated_at = $4 RETURNING *";
        self.write(move |transaction| {
            crate::keys::make_project(transaction, &project)?;
            one(transaction, sql, params![project.as_str(), name.as_str(), policy, now()], read)
        })
        .await
    }

    pub async fn policy(&self, project: Name, name: Name) -> Result<Option<NamedPolicy>> {
        let sql = "SELECT * FROM policies WHERE project = $1 AND name = $2";
        self.read(move |transaction| first(transaction, sql, [project.as_str(), name.as_str()], read)).await
    }

    pub async fn policies(&self, project: Name) -> Result<Vec<NamedPolicy>> {
        let sql = "SELECT * FROM policies WHERE project = $1 ORDER BY name";
        self.read(move |transaction| all(transaction, sql, [project.as_str()], read)).await
    }

    /// Differs whenever a policy has been set.
    pub async fn policies_stamp(&self) -> Result<i64> {
        let sql = "SELECT CAST(COALESCE(SUM(updated_at % 1000000007), 0) AS BIGINT) FROM policies";
        self.read(move |transaction| one(transaction, sql, NONE, |row| row.get(0))).await
    }

    /// Returns whether there was one.
    pub async fn delete_policy(&self, project: Name, name: Name) -> Result<bool> {
        let sql = "DELETE FROM policies WHERE project = $1 AND name = $2";
        self.write(move |transaction| Ok(changed(transaction, sql, [project.as_str(), name.as_str()])? > 0)).await
    }
}
