//! Which of a cluster's workers has a sandbox or a volume, and whether its files are in the cluster's storage.
//!
//! Each change is a compare-and-swap on the worker and the generation, and says whether it was made.

use serde::{Deserialize, Serialize};
use stockade_api::{Recovery, Result, SandboxId, SnapshotId, State};

use crate::rows::{parsed, to_json};
use crate::sql::{NONE, Row, Transaction, all, changed, execute, first, lock_project, params};
use crate::{
    Change, NO_WORKER, SandboxRecord, SnapshotRecord, Store, VolumeRecord, metering, sandboxes, snapshots, volumes,
};

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCopy {
    /// Its name in the cluster's storage.
    pub object: String,
    pub saved_at: i64,
    pub bytes: u64,
    pub awaits_review: bool,
    /// The one whose object that is.
    pub snapshot: Option<SnapshotId>,
}

/// What becomes of a sandbox whose files were lost with its worker.
pub struct Salvage {
    pub change: Change,
    /// The copy that it goes back to.
    pub from: Option<(StoredCopy, Recovery)>,
}

/// What a worker needs to compare its sandboxes with the store.
pub struct Holding {
    pub id: SandboxId,
    pub state: State,
    pub is_stored: bool,
    /// When it was last used, or entered its state.
    pub used_at: i64,
}

fn swap(transaction: &Transaction, old: &SandboxRecord, to: &str) -> Result<bool> {
    let sql = "UPDATE sandboxes SET worker = $1, generation = generation + 1 WHERE id = $2 AND worker = $3 AND generation = $4";
    Ok(changed(transaction, sql, params![to, old.id.as_str(), old.worker, old.generation])? > 0)
}

fn is_member(transaction: &Transaction) -> Result<bool> {
    Ok(first(transaction, "SELECT 1 FROM workers WHERE name = $1", [transaction.worker()], |_| Ok(()))?.is_some())
}

impl Store {
    /// Takes one that no worker has. Its GPUs were those of the last.
    pub async fn claim(&self, old: SandboxRecord) -> Result<Option<SandboxRecord>> {
        self.write(move |transaction| {
            if old.worker != NO_WORKER || !is_member(transaction)? || !swap(transaction, &old, transaction.worker())? {
                return Ok(None);
            }
            let Some(mut new) = sandboxes::by_id(transaction, &old.id)? else { return Ok(None) };
            if !std::mem::take(&mut new.settings.gpus).is_empty() {
                execute(
                    transaction,
                    "UPDATE sandboxes SET settings = $1 WHERE id = $2",
                    [&to_json(&new.settings)?, new.id.as_str()],
                )?;
            }
            Ok(Some(new))
        })
        .await
    }

    /// Lets any worker take it. Unless it is stored, its files count as lost.
    pub async fn release(&self, old: SandboxRecord) -> Result<bool> {
        self.write(move |transaction| Ok(old.worker == transaction.worker() && swap(transaction, &old, NO_WORKER)?))
            .await
    }

    /// For a stopped sandbox.
    pub async fn set_copy(&self, old: SandboxRecord, copy: StoredCopy) -> Result<bool> {
        let sql = "UPDATE sandboxes SET copy = $1, is_stored = TRUE WHERE id = $2 AND worker = $3 AND generation = $4 AND state = 'stopped'";
        self.write(move |transaction| {
            Ok(changed(
                transaction,
                sql,
                params![to_json(&copy)?, old.id.as_str(), transaction.worker(), old.generation],
            )? > 0)
        })
        .await
    }

    /// Comes before a stopped sandbox's files change.
    pub async fn mark_unstored(&self, id: SandboxId) -> Result<bool> {
        let sql = "UPDATE sandboxes SET is_stored = FALSE WHERE id = $1 AND worker = $2";
        self.write(move |transaction| Ok(changed(transaction, sql, [id.as_str(), transaction.worker()])? > 0)).await
    }

    /// Those of no worker that are neither stored nor failed.
    pub async fn orphans(&self) -> Result<Vec<SandboxRecord>> {
        let sql = "SELECT * FROM sandboxes WHERE worker = '' AND NOT is_stored AND state <> 'failed'";
        self.read(move |transaction| all(transaction, sql, NONE, sandboxes::read)).await
    }

    /// `decide` is shown its newest snapshot, which cannot be deleted meanwhile. Gives the new record.
    pub async fn salvage(
        &self,
        old: SandboxRecord,
        decide: impl Fn(&SandboxRecord, Option<SnapshotRecord>) -> Salvage + Send + 'static,
    ) -> Result<Option<SandboxRecord>> {
        self.write(move |transaction| {
            lock_project(transaction, &old.project)?;
            if old.worker != NO_WORKER || !swap(transaction, &old, NO_WORKER)? {
                return Ok(None);
            }
            let Some(mut record) = sandboxes::by_id(transaction, &old.id)? else { return Ok(None) };
            let sql = "SELECT * FROM snapshots WHERE sandbox = $1 ORDER BY created_at DESC LIMIT 1";
            let Salvage { change, from } =
                decide(&record, first(transaction, sql, [old.id.as_str()], snapshots::read)?);
            metering::end_run(transaction, &old.id)?;
            change.ending.iter().try_for_each(|ending| ending.intent.insert(transaction, None))?;
            if let Some((copy, recovery)) = from {
                record.settings.recovered = Some(recovery);
                let sql = "UPDATE sandboxes SET copy = $1, is_stored = TRUE, settings = $2 WHERE id = $3";
                execute(transaction, sql, [&to_json(&copy)?, &to_json(&record.settings)?, old.id.as_str()])?;
            }
            sandboxes::change_state(transaction, &record, &change)
        })
        .await
    }

    /// This worker's.
    pub async fn holdings(&self) -> Result<Vec<Holding>> {
        let sql = "SELECT id, state, is_stored, idle_at - idle_ms FROM sandboxes WHERE worker = $1";
        let read = |row: &Row| {
            Ok(Holding {
                id: parsed(row, "id")?,
                state: parsed(row, "state")?,
                is_stored: row.get(2)?,
                used_at: row.get(3)?,
            })
        };
        self.read(move |transaction| all(transaction, sql, [transaction.worker()], read)).await
    }

    /// The project's sandboxes that are awake, each with its worker.
    pub async fn awake_on_workers(&self, project: stockade_api::Name) -> Result<Vec<(String, SandboxId)>> {
        let sql = "SELECT worker, id FROM sandboxes WHERE project = $1 AND state <> 'stopped' AND state IN ('running', 'paused')";
        self.read(move |transaction| {
            all(transaction, sql, [project.as_str()], |row| Ok((row.get(0)?, parsed(row, "id")?)))
        })
        .await
    }

    /// Of all projects and workers, in the order of their ids.
    pub async fn sandboxes_after(&self, id: String) -> Result<Vec<SandboxRecord>> {
        let sql = "SELECT * FROM sandboxes WHERE id > $1 ORDER BY id LIMIT 1000";
        self.read(move |transaction| all(transaction, sql, [&id], sandboxes::read)).await
    }

    /// Those of these ids that are a snapshot's, or that of a volume which this worker has.
    pub async fn kept_here(&self, ids: Vec<String>) -> Result<Vec<String>> {
        let sql =
            "SELECT id FROM snapshots WHERE id = $1 UNION ALL SELECT id FROM volumes WHERE id = $1 AND worker = $2";
        self.read(move |transaction| {
            ids.iter()
                .filter_map(|id| first(transaction, sql, [id, transaction.worker()], |row| row.get(0)).transpose())
                .collect()
        })
        .await
    }

    /// Takes a volume for a sandbox that is about to start. One that another worker has must be stored.
    pub async fn claim_volume(&self, old: VolumeRecord) -> Result<bool> {
        let sql = "UPDATE volumes SET worker = $1, is_stored = FALSE, generation = generation + 1
                   WHERE id = $2 AND (worker = $1 AND $1 = $3 OR is_stored AND generation = $4)";
        self.write(move |transaction| {
            Ok(is_member(transaction)?
                && changed(transaction, sql, params![transaction.worker(), old.id, old.worker, old.generation])? > 0)
        })
        .await
    }

    /// This worker's that are not stored, and that no sandbox has while it is awake.
    pub async fn volumes_to_store(&self) -> Result<Vec<VolumeRecord>> {
        let sql = "SELECT * FROM volumes v WHERE worker = $1 AND NOT is_stored AND NOT EXISTS (SELECT 1 FROM mounts m
                   JOIN sandboxes s ON s.id = m.sandbox WHERE m.volume = v.id AND s.state NOT IN ('stopped', 'failed'))";
        self.read(move |transaction| all(transaction, sql, [transaction.worker()], volumes::read)).await
    }

    pub async fn set_volume_copy(&self, old: VolumeRecord, copy: StoredCopy) -> Result<bool> {
        let sql = "UPDATE volumes SET copy = $1, is_stored = TRUE, generation = generation + 1 WHERE id = $2 AND worker = $3 AND generation = $4";
        self.write(move |transaction| {
            Ok(changed(transaction, sql, params![to_json(&copy)?, old.id, transaction.worker(), old.generation])? > 0)
        })
        .await
    }

    /// For one of this worker's whose files it lacks.
    pub async fn release_volume(&self, id: String) -> Result<()> {
        let sql = "UPDATE volumes SET worker = '', generation = generation + 1 WHERE id = $1 AND worker = $2";
        self.write(move |transaction| execute(transaction, sql, [&id, transaction.worker()])).await
    }

    /// Takes each volume that was lost with its worker back to its copy, or to being empty, and records that.
    pub async fn salvage_volumes(&self) -> Result<()> {
        self.write(|transaction| {
let sql = "UPDATE volumes SET is_stored = TRUE, generation = generation + 1 WHERE worker = '' AND NOT is_stored RETURNING *";
for volume in all(transaction, sql, NONE, volumes::read)? {
let time = |ms| jiff::Timestamp::from_millisecond(ms).unwrap_or_default();
let saved_at = time(volume.copy.map_or(volume.created_at, |copy| copy.saved_at));
let recovery = Recovery { lost_at: time(crate::now()), saved_at, snapshot: None };
execute(transaction, "UPDATE volumes SET recovered = $1 WHERE id = $2", [&to_json(&recovery)?, &volume.id])?;
let facts = crate::Facts::from_iter([("saved_at".into(), saved_at.to_string().into())]);
let event = crate::event("lost_volume", &volume.project, "system", None, facts);
crate::audit::queue(transaction, stockade_api::AuditEvent { target: Some(volume.name.to_string()), ..event })?;
}
Ok(())
}).await
    }
}
