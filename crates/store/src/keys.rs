use stockade_api::{CreateKey, Key, Name, Result};

use crate::rows::{parsed, parsed_if_set, signed, time};
use crate::sql::{NONE, Row, Transaction, all, changed, execute, first, lock_project, one, params};
use crate::{Store, now, quotas};

const KEYS: &str = "SELECT k.*, p.max_sandboxes, p.max_cpus, p.max_memory_mib, p.max_disk_mib
                    FROM api_keys k JOIN projects p ON p.name = k.project";

fn read(row: &Row) -> Result<Key> {
    Ok(Key {
        id: row.get("id")?,
        name: parsed_if_set(row, "name")?,
        project: parsed(row, "project")?,
        allow_host_template: row.get("allow_host_template")?,
        allow_approve: row.get("allow_approve")?,
        allow_set_secrets: row.get("allow_set_secrets")?,
        allow_set_templates: row.get("allow_set_templates")?,
        allow_gpu: row.get("allow_gpu")?,
        default_policy: row.get("default_policy")?,
        ceiling: row.get("ceiling")?,
        quotas: quotas::read(row)?,
        created_at: time(row, "created_at")?,
    })
}

pub(crate) fn make_project(transaction: &Transaction, name: &Name) -> Result<()> {
    execute(transaction, "INSERT INTO projects (name) VALUES ($1) ON CONFLICT DO NOTHING", [name.as_str()])
}

impl Store {
    /// Also makes the project, and sets those of its quotas that the request gives.
    pub async fn insert_key(&self, id: String, hash: String, project: Name, request: CreateKey) -> Result<Key> {
        self.write(move |transaction| {
            lock_project(transaction, &project)?;
            make_project(transaction, &project)?;
            let (quotas, project) = (request.quotas, project.as_str());
            let [sandboxes, memory, disk] =
                [quotas.sandboxes, quotas.memory_mib, quotas.disk_mib].map(|it| it.map(signed));

            execute(
                transaction,
                "UPDATE projects SET max_sandboxes = COALESCE($1, max_sandboxes), max_cpus = COALESCE($2, max_cpus),
                 max_memory_mib = COALESCE($3, max_memory_mib), max_disk_mib = COALESCE($4, max_disk_mib)
                 WHERE name = $5",
                params![sandboxes, quotas.cpus, memory, disk, project],
            )?;
            execute(
                transaction,
                "INSERT INTO api_keys (id, hash, name, project, allow_host_template, created_at, allow_approve,
                 allow_set_secrets, default_policy, ceiling, allow_set_templates, allow_gpu)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
                params![
                    id,
                    hash,
                    request.name.as_ref().map(Name::as_str),
                    project,
                    request.allow_host_template,
                    now(),
                    request.allow_approve,
                    request.allow_set_secrets,
                    request.default_policy.as_deref().unwrap_or_default(),
                    request.ceiling.as_deref().unwrap_or_default(),
                    request.allow_set_templates,
                    request.allow_gpu
                ],
            )?;
            one(transaction, &format!("{KEYS} WHERE k.id = $1"), [&id], read)
        })
        .await
    }

    pub async fn key_by_hash(&self, hash: String) -> Result<Option<Key>> {
        self.key_as_of(hash, i64::MAX).await
    }

    /// The same, but nothing if it has been rotated since that time.
    pub async fn key_as_of(&self, hash: String, time: i64) -> Result<Option<Key>> {
        let sql = format!(
            "{KEYS} WHERE (k.hash = $1 OR k.former_hash = $1 AND k.former_until > $2) AND COALESCE(k.rotated_at, 0) < $3"
        );
        self.read(move |transaction| first(transaction, &sql, params![hash, now(), time], read)).await
    }

    /// Gives it another secret. The one that it had is taken for `grace_ms` more.
    pub async fn rotate_key(&self, id: String, hash: String, grace_ms: i64) -> Result<Option<Key>> {
        let sql = "UPDATE api_keys SET former_hash = hash, former_until = $1, rotated_at = $2, hash = $3 WHERE id = $4";
        self.write(move |transaction| {
            let until = (grace_ms > 0).then(|| now() + grace_ms);
            execute(transaction, sql, params![until, now(), hash, id])?;
            first(transaction, &format!("{KEYS} WHERE k.id = $1"), [&id], read)
        })
        .await
    }

    pub async fn keys(&self) -> Result<Vec<Key>> {
        self.read(|transaction| all(transaction, &format!("{KEYS} ORDER BY k.created_at, k.id"), NONE, read)).await
    }

    /// Returns whether there was such a key.
    pub async fn delete_key(&self, id: String) -> Result<bool> {
        self.write(move |transaction| Ok(changed(transaction, "DELETE FROM api_keys WHERE id = $1", [&id])? > 0)).await
    }
}
