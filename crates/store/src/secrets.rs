//! Secrets and the server's own keys. They arrive here encrypted.

use jiff::Timestamp;
use stockade_api::{Binding, Error, Name, Result};

use crate::Store;
use crate::rows::{json, parsed, time};
use crate::sql::{NONE, Row, all, changed, execute, first, one, params};

#[derive(Clone)]
pub struct SecretRecord {
    pub name: Name,
    pub binding: Binding,
    pub sealed: String,
    pub updated_at: Timestamp,
    pub notes: SecretNotes,
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct SecretNotes {
    pub created_at: Timestamp,
    /// How often it has been set.
    pub version: u64,
    pub labels: std::collections::BTreeMap<String, String>,
}

fn read(row: &Row) -> Result<SecretRecord> {
    let (name, binding) = (parsed(row, "name")?, json(row, "binding")?);
    Ok(SecretRecord {
        name,
        binding,
        sealed: row.get("sealed")?,
        updated_at: time(row, "updated_at")?,
        notes: json(row, "notes")?,
    })
}

impl Store {
    /// Also makes the project.
    pub async fn set_secret(&self, project: Name, secret: SecretRecord) -> Result<()> {
        let sql =
            "INSERT INTO secrets (project, name, binding, sealed, updated_at, notes) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (project, name) DO UPDATE SET binding = $3, sealed = $4, updated_at = $5, notes = $6";
        let notes = serde_json::to_string(&secret.notes).map_err(Error::internal)?;
        let (binding, at) =
            (serde_json::to_string(&secret.binding).map_err(Error::internal)?, secret.updated_at.as_millisecond());
        self.write(move |transaction| {
            crate::keys::make_project(transaction, &project)?;
            execute(
                transaction,
                sql,
                params![project.as_str(), secret.name.as_str(), binding, secret.sealed, at, notes],
            )
        })
        .await
    }

    pub async fn secret(&self, project: Name, name: Name) -> Result<Option<SecretRecord>> {
        let sql = "SELECT * FROM secrets WHERE project = $1 AND name = $2";
        self.read(move |transaction| first(transaction, sql, [project.as_str(), name.as_str()], read)).await
    }

    pub async fn secrets(&self, project: Name) -> Result<Vec<SecretRecord>> {
        let sql = "SELECT * FROM secrets WHERE project = $1 ORDER BY name";
        self.read(move |transaction| all(transaction, sql, [project.as_str()], read)).await
    }

    /// Returns whether there was one.
    pub async fn delete_secret(&self, project: Name, name: Name) -> Result<bool> {
        let sql = "DELETE FROM secrets WHERE project = $1 AND name = $2";
        self.write(move |transaction| Ok(changed(transaction, sql, [project.as_str(), name.as_str()])? > 0)).await
    }

    /// Each with its project.
    pub async fn all_secrets(&self) -> Result<Vec<(Name, SecretRecord)>> {
        let with_project = |row: &Row| Ok((parsed(row, "project")?, read(row)?));
        self.read(move |transaction| all(transaction, "SELECT * FROM secrets", NONE, with_project)).await
    }

    /// For the same value under another key.
    pub async fn reseal_secret(&self, project: Name, old: SecretRecord, sealed: String) -> Result<()> {
        let sql = "UPDATE secrets SET sealed = $1 WHERE project = $2 AND name = $3 AND sealed = $4";
        self.write(move |transaction| {
            execute(transaction, sql, [&sealed, project.as_str(), old.name.as_str(), &old.sealed])
        })
        .await
    }

    pub async fn server_key(&self, name: impl Into<String>) -> Result<Option<String>> {
        let (sql, name) = ("SELECT sealed FROM server_keys WHERE name = $1", name.into());
        self.read(move |transaction| first(transaction, sql, [&name], |row| row.get(0))).await
    }

    pub async fn set_server_key(&self, name: impl Into<String>, sealed: String) -> Result<()> {
        let sql = "INSERT INTO server_keys (name, sealed) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2";
        let name = name.into();
        self.write(move |transaction| execute(transaction, sql, [&name, &sealed])).await
    }

    /// Gives the one that is stored, which is another if a server was quicker.
    pub async fn add_server_key(&self, name: &'static str, sealed: String) -> Result<String> {
        self.write(move |transaction| {
            execute(
                transaction,
                "INSERT INTO server_keys (name, sealed) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                [name, &sealed],
            )?;
            one(transaction, "SELECT sealed FROM server_keys WHERE name = $1", [name], |row| row.get(0))
        })
        .await
    }

    /// Unless it has been replaced since `old` was read.
    pub async fn reseal_server_key(&self, name: &'static str, old: String, sealed: String) -> Result<()> {
        let sql = "UPDATE server_keys SET sealed = $1 WHERE name = $2 AND sealed = $3";
        self.write(move |transaction| execute(transaction, sql, [&sealed, name, &old])).await
    }

    pub async fn delete_server_keys(&self, prefix: &'static str) -> Result<()> {
        let sql = "DELETE FROM server_keys WHERE name LIKE $1 || '%'";
        self.write(move |transaction| execute(transaction, sql, [prefix])).await
    }
}
