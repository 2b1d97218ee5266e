use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use stockade_api::{
    Code, Error, Limit, Limits, Name, OnIdle, Result, SandboxId, State, Tier, VolumeMount, WorkspaceId,
};

use crate::connection::Database;
use crate::rows::{count, json, json_if_set, parsed, parsed_if_set, signed, to_json};
use crate::sql::{
    NONE, Row, Transaction, all, changed, execute, first, lock_project, lock_projects_of, params, prefetch,
};
use crate::{Ending, Intent, NO_WORKER, Reading, Store, StoredCopy, accounts, budgets, metering, now, quotas, volumes};

/// It is asked several times a second. For a plain `UNION`, SQLite would go through all rows in the order of their ids.
const DUE: &str = "SELECT id FROM sandboxes WHERE ends_at <= $1 AND worker = $2
    UNION ALL SELECT id FROM sandboxes WHERE lapses_at <= $1 AND worker = $2
    UNION ALL SELECT id FROM sandboxes WHERE warn_at <= $1 AND worker = $2
    UNION ALL SELECT id FROM sandboxes WHERE state <> 'stopped' AND state <> 'paused' AND idle_at <= $1 AND worker = $2
    UNION ALL SELECT id FROM sandboxes WHERE state <> 'stopped' AND state = 'deleted' AND worker = $2";

#[derive(Clone, Debug)]
pub struct SandboxRecord {
    pub id: SandboxId,
    pub project: Name,
    pub name: Option<Name>,
    pub state: State,
    pub worker: String,
    /// Rises with every change of state.
    pub generation: i64,
    pub limits: Limits,
    pub idle_ms: i64,
    pub settings: Settings,
    pub created_at: i64,
    /// When it will have been idle for `idle_ms`, if nothing happens.
    pub idle_at: i64,
    pub ends_at: Option<i64>,
    /// When its retention runs out, or while it runs, its lease.
    pub lapses_at: Option<i64>,
    /// When to warn of the earlier of those two, until that is done.
    pub warn_at: Option<i64>,
    pub failure: Option<String>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// In a cluster: the newest copy of its files that any worker can fetch.
    pub copy: Option<StoredCopy>,
    /// It is stopped, and has not changed since that.
    pub is_stored: bool,
}

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub tier: Tier,
    #[serde(default)]
    pub emulated: bool,
    /// Of the kernel and the programs that it last started on.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    pub template: String,
    /// Absent for the `host` template.
    pub image: Option<ImageInUse>,
    pub task: Option<Name>,
    pub workspace: Option<WorkspaceId>,
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub unenforced: Vec<Limit>,
    #[serde(default)]
    pub gpu_count: u32,
    #[serde(default)]
    pub gpus: Vec<String>,
    pub ttl_s: Option<u64>,
    pub on_idle: OnIdle,
    pub retention_s: Option<u64>,
    /// Each with its volume's id.
    #[serde(default)]
    pub volumes: Vec<(String, VolumeMount)>,
    pub parent: Option<SandboxId>,
    /// The snapshot that its disk began as.
    pub snapshot: Option<stockade_api::SnapshotId>,
    /// It exists for one `run`, and does not outlive it.
    pub ephemeral: bool,
    #[serde(default)]
    pub public_ports: Vec<u16>,
    /// Signs its preview URLs.
    pub url_secret: Option<String>,
    #[serde(default)]
    pub grant: stockade_policy::Grant,
    pub follows: Option<Following>,
    pub lease: Option<Lease>,
    /// Why a budget has stopped it. While this is set, it wakes only for its files: nothing is started in it.
    pub budget_reached: Option<String>,
    /// The last time that it went back to a copy, since its worker was lost.
    pub recovered: Option<stockade_api::Recovery>,
}

/// The terms of a sandbox that runs until a deadline which its client moves, however idle it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// How long it runs at first.
    pub seconds: u64,
    /// `deleted`, `paused` or `stopped`.
    pub then: State,
    /// In place of that, if something other than its client has woken it or forked it. That client wanted it kept.
    pub returns_to: Option<State>,
    /// Whether a request with one of its tokens wakes it.
    pub wakes: bool,
    /// Its ports need no token.
    pub is_public: bool,
    /// Sealed JSON: the headers that its requests get on their way out.
    pub headers: Option<String>,
    /// For the identity tokens that those may hold, by name.
    pub audiences: BTreeMap<String, String>,
    /// Its network settings, as its client gave them.
    pub notes: serde_json::Value,
}

impl Lease {
    /// The state that it enters at its deadline.
    pub fn ending(&self) -> State {
        self.returns_to.unwrap_or(self.then)
    }
}

/// What a sandbox's template stood for when it was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageInUse {
    pub content: String,
    pub digest: String,
    pub settings: stockade_api::TemplateSettings,
}

/// How a sandbox's policy is made from a stored one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Following {
    pub name: Name,
    /// Entries of `allow`, each with the secret that it was added for.
    pub additions: Vec<(String, Option<Name>)>,
}

/// Lets a repeated create be recognised.
#[derive(Clone, Debug)]
pub struct Replay {
    pub key: String,
    pub request_hash: String,
}

pub enum Insertion {
    New,
    /// The same request made this one.
    Repeated(SandboxRecord),
    NameTaken(SandboxRecord),
}

/// A sandbox's next state.
#[derive(Clone, Debug)]
pub struct Change {
    pub state: State,
    pub ends_at: Option<i64>,
    pub lapses_at: Option<i64>,
    pub warn_at: Option<i64>,
    pub failure: Option<String>,
    /// Apply it only if no request has come since the record was read.
    pub only_if_idle: bool,
    /// Recorded along with the change.
    pub ending: Option<Ending>,
    /// Of the operation that follows, which is recorded along with it too.
    pub next: Option<Intent>,
    /// Its counters, just before the change.
    pub reading: Option<Reading>,
}

impl SandboxRecord {
    /// Fails for one that another worker has, and says which.
    pub fn within_reach_of(self, worker: &str) -> Result<Self> {
        match self.worker == worker || self.worker == NO_WORKER {
            true => Ok(self),
            false => Err(Error::on_worker(format_args!("sandbox {}", self.id), &self.worker)),
        }
    }
}

pub(crate) fn read(row: &Row) -> Result<SandboxRecord> {
    Ok(SandboxRecord {
        id: parsed(row, "id")?,
        project: parsed(row, "project")?,
        name: parsed_if_set(row, "name")?,
        state: parsed(row, "state")?,
        worker: row.get("worker")?,
        generation: row.get("generation")?,
        limits: Limits {
            cpus: row.get("cpus")?,
            memory_mib: count(row, "memory_mib")?,
            disk_mib: count(row, "disk_mib")?,
            pids: count(row, "pids")?,
        },
        idle_ms: row.get("idle_ms")?,
        settings: json(row, "settings")?,
        created_at: row.get("created_at")?,
        idle_at: row.get("idle_at")?,
        ends_at: row.get("ends_at")?,
        lapses_at: row.get("lapses_at")?,
        warn_at: row.get("warn_at")?,
        failure: row.get("failure")?,
        sent_bytes: count(row, "sent_bytes")?,
        received_bytes: count(row, "received_bytes")?,
        copy: json_if_set(row, "copy")?,
        is_stored: row.get("is_stored")?,
    })
}

pub(crate) fn touch(transaction: &Transaction, id: &SandboxId) -> Result<()> {
    let sql = "UPDATE sandboxes SET idle_at = $1 + idle_ms WHERE id = $2 AND state = 'running'";
    execute(transaction, sql, params![now(), id.as_str()])
}

/// The same at an operation's end. One that was over at once has just done it, and saves the writing.
pub(crate) fn touch_again(transaction: &Transaction, id: &SandboxId) -> Result<()> {
    let sql = "UPDATE sandboxes SET idle_at = $1 + idle_ms
               WHERE id = $2 AND state = 'running' AND $1 + idle_ms - idle_at NOT BETWEEN 0 AND 10";
    execute(transaction, sql, params![now(), id.as_str()])
}

pub(crate) fn by_id(transaction: &Transaction, id: &SandboxId) -> Result<Option<SandboxRecord>> {
    first(transaction, "SELECT * FROM sandboxes WHERE id = $1", [id.as_str()], read)
}

fn by_name(transaction: &Transaction, project: &Name, name: &str) -> Result<Option<SandboxRecord>> {
    first(transaction, "SELECT * FROM sandboxes WHERE project = $1 AND name = $2", [project.as_str(), name], read)
}

/// A name, an id or a unique prefix of one, in that order, within the project.
fn resolve(transaction: &Transaction, project: &Name, reference: &str) -> Result<SandboxRecord> {
    // `project || ''` keeps the planner on the range of ids.
    let sql =
        "SELECT * FROM sandboxes WHERE id >= $1 AND id < $2 AND project || '' = $3 AND state <> 'deleted' LIMIT 2";
    let range = [reference, &format!("{reference}z"), project.as_str()];
    if SandboxId::is_whole(reference) {
        prefetch(transaction, sql, range)?;
    }
    if let Some(named) = by_name(transaction, project, reference)? {
        return Ok(named);
    }
    let prefix: SandboxId = reference.parse().map_err(|_| Error::sandbox_not_found(format_args!("{reference:.80}")))?;
    let mut found = all(transaction, sql, range, read)?;
    if found.len() > 1 {
        let message = format!("more than one sandbox has an id that starts with `{prefix}`");
        return Err(Error::new(Code::AmbiguousId, message, "give more of the id"));
    }
    found.pop().ok_or_else(|| Error::sandbox_not_found(prefix))
}

pub(crate) fn change_state(
    transaction: &Transaction,
    old: &SandboxRecord,
    change: &Change,
) -> Result<Option<SandboxRecord>> {
    lock_project(transaction, &old.project)?;
    let sql = "UPDATE sandboxes SET state = $1, ends_at = $2, failure = $3, idle_at = $4 + idle_ms,
                       generation = generation + 1, lapses_at = $5, warn_at = $6, is_stored = (is_stored AND $1 = 'stopped')
                       WHERE id = $7 AND worker = $8 AND generation = $9 AND idle_at = COALESCE($10, idle_at) RETURNING *";
    let Change { state, ends_at, lapses_at, warn_at, failure, only_if_idle, ending, next, reading } = change;
    let (id, idle_at) = (old.id.as_str(), only_if_idle.then_some(old.idle_at));
    let (to, now) = (state.as_str(), now());
    let values = params![to, ends_at, failure, now, lapses_at, warn_at, id, old.worker, old.generation, idle_at];
    prefetch(transaction, accounts::BY_ID, [id])?;
    let Some(mut new) = first(transaction, sql, values, read)? else { return Ok(None) };
    metering::enter_state(transaction, &old.id, *state, *reading)?;
    if *state == State::Running {
        volumes::keep_in_use(transaction, old)?;
    }
    match (old.state, state) {
        (State::Stopped, State::Running) => {
            quotas::enforce(transaction, &old.project)?;
            budgets::enforce_sandboxes(transaction, &old.into(), 0)?;
        }
        (_, State::Deleted) => {
            execute(transaction, "UPDATE sandboxes SET name = NULL, idempotency_key = NULL WHERE id = $1", [id])?;
            new.name = None;
        }
        _ => {}
    }
    ending.iter().try_for_each(|ending| ending.record(transaction))?;
    next.iter().try_for_each(|intent| intent.insert(transaction, None)).map(|()| Some(new))
}

/// The caller holds the project's lock.
fn insert(
    transaction: &Transaction,
    new: &SandboxRecord,
    settings: &str,
    replay: Option<&Replay>,
    intent: &Intent,
) -> Result<()> {
    let (project, name) = (new.project.as_str(), new.name.as_ref().map(Name::as_str));
    let (key, hash) = replay.map(|it| (it.key.as_str(), it.request_hash.as_str())).unzip();
    let [memory, disk, pids] = [new.limits.memory_mib, new.limits.disk_mib, new.limits.pids].map(signed);
    execute(
        transaction,
        "INSERT INTO sandboxes (id, project, name, state, worker, generation, cpus, memory_mib, disk_mib, pids,
                 idle_ms, settings, idempotency_key, request_hash, created_at, idle_at, ends_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)",
        params![
            new.id.as_str(),
            project,
            name,
            new.state.as_str(),
            new.worker,
            new.generation,
            new.limits.cpus,
            memory,
            disk,
            pids,
            new.idle_ms,
            settings,
            key,
            hash,
            new.created_at,
            new.idle_at,
            new.ends_at
        ],
    )?;
    volumes::add_mounts(transaction, new)?;
    prefetch(transaction, quotas::OF_PROJECT, [project])?;
    budgets::prefetch_over(transaction, &new.into())?;
    accounts::open(transaction, new)?;
    quotas::enforce(transaction, &new.project)?;
    budgets::enforce_sandboxes(transaction, &new.into(), 0)?;
    intent.insert(transaction, Some(&new.id))
}

impl Store {
    /// Adds a sandbox with the intent to create it, unless that would repeat one or pass a quota.
    pub async fn insert_sandbox(
        &self,
        new: SandboxRecord,
        replay: Option<Replay>,
        intent: Intent,
    ) -> Result<Insertion> {
        let settings = serde_json::to_string(&new.settings).map_err(Error::internal)?;
        self.write(move |transaction| {
            lock_project(transaction, &new.project)?;
            let (project, name) = (new.project.as_str(), new.name.as_ref().map(Name::as_str));
            let (key, hash) = replay.as_ref().map(|it| (it.key.as_str(), it.request_hash.as_str())).unzip();
            if key.is_some() {
                let sql = "SELECT * FROM sandboxes WHERE project = $1 AND idempotency_key = $2";
                let with_hash = |row: &Row| Ok((read(row)?, row.get::<_, Option<String>>("request_hash")?));
                match first(transaction, sql, params![project, key], with_hash)? {
                    Some((old, old_hash)) if old_hash.as_deref() == hash => return Ok(Insertion::Repeated(old)),
                    Some(_) => {
                        let message = "this Idempotency-Key was used for a different request";
                        return Err(Error::new(Code::IdempotencyConflict, message, "use a new key for each sandbox"));
                    }
                    None => {}
                }
            }
            if let Some(old) = name.map(|name| by_name(transaction, &new.project, name)).transpose()?.flatten() {
                return Ok(Insertion::NameTaken(old));
            }
            insert(transaction, &new, &settings, replay.as_ref(), &intent).map(|()| Insertion::New)
        })
        .await
    }

    /// A whole creation, with its `intent` and `ending`, for a sandbox that has no name and runs already. `next` is of the
    /// operation that follows.
    pub async fn record_creation(
        &self,
        new: SandboxRecord,
        intent: Intent,
        ending: Ending,
        next: Intent,
    ) -> Result<()> {
        let settings = to_json(&new.settings)?;
        self.write(move |transaction| {
            lock_project(transaction, &new.project)?;
            insert(transaction, &new, &settings, None, &intent)?;
            ending.record(transaction).and_then(|()| next.insert(transaction, None))
        })
        .await
    }

    /// Compares and swaps on worker and generation. Gives the new record, or nothing if `old` is out of date.
    pub async fn change_state(&self, old: SandboxRecord, change: Change) -> Result<Option<SandboxRecord>> {
        self.write(move |transaction| change_state(transaction, &old, &change)).await
    }

    /// A whole deletion, for a sandbox of which nothing is left: the end of its `last` operation, and then the `intent` and
    /// `ending` of this one. Says whether it was this worker's and not deleted; if not, nothing is written.
    ///
    /// On SQLite it waits only for `last`. The rest takes three times as long, and a sandbox that nobody owns is removed anyway.
    pub async fn record_deletion(
        &self,
        id: SandboxId,
        last: Ending,
        intent: Intent,
        reading: Option<Reading>,
        ending: Ending,
    ) -> Result<bool> {
        let sandbox = id.clone();
        let delete = move |transaction: &Transaction, last: Option<&Ending>| {
            let sql = "DELETE FROM sandboxes WHERE id = $1 AND worker = $2 AND state <> 'deleted'";
            lock_project(transaction, &intent.project)?;
            if changed(transaction, sql, [id.as_str(), transaction.worker()])? == 0 {
                return Ok(false);
            }
            last.map_or(Ok(()), |last| last.record(transaction))?;
            intent.insert(transaction, None)?;
            metering::enter_state(transaction, &id, State::Deleted, reading)?;
            ending.record(transaction).map(|()| true)
        };
        let Database::Sqlite(file) = &self.database else {
            return self.write(move |transaction| delete(transaction, Some(&last))).await;
        };
        let end_last = move |transaction: &Transaction| {
            let sql = "SELECT 1 FROM sandboxes WHERE id = $1 AND state <> 'deleted'";
            let found = first(transaction, sql, [sandbox.as_str()], |_| Ok(()))?;
            found.map_or(Ok(false), |()| last.record(transaction).map(|()| true))
        };
        let was_there = self.write(end_last).await?;
        if was_there {
            file.write_behind(move |transaction| delete(transaction, None).map(drop));
        }
        Ok(was_there)
    }

    /// Only of one that is this worker's.
    pub async fn set_settings(&self, id: SandboxId, settings: &Settings) -> Result<()> {
        let (sql, settings) = ("UPDATE sandboxes SET settings = $1 WHERE id = $2 AND worker = $3", settings.clone());
        self.write(move |transaction| {
            lock_projects_of(transaction, [id.as_str()])?;
            match changed(transaction, sql, [&to_json(&settings)?, id.as_str(), transaction.worker()])? {
                0 => Err(Error::sandbox_not_found(&id)),
                _ => accounts::follow(transaction, &id, &settings),
            }
        })
        .await
    }

    /// Forgets a deleted sandbox, of which nothing is left.
    pub async fn remove_sandbox(&self, id: SandboxId) -> Result<()> {
        let sql = "DELETE FROM sandboxes WHERE id = $1 AND state = 'deleted'";
        self.write(move |transaction| execute(transaction, sql, [id.as_str()])).await
    }

    /// Finds a sandbox in the intent's project, records the intent against it, and starts its idle time again. Nothing is
    /// recorded for one that another worker has.
    pub async fn begin_on(&self, reference: String, intent: Intent) -> Result<SandboxRecord> {
        self.write(move |transaction| {
            if SandboxId::is_whole(&reference) {
                prefetch(transaction, crate::audit::CONTEXT, [&reference])?;
            }
            let record = resolve(transaction, &intent.project, &reference)?.within_reach_of(transaction.worker())?;
            intent.insert(transaction, Some(&record.id))?;
            touch(transaction, &record.id)?;
            Ok(record)
        })
        .await
    }

    pub async fn touch(&self, id: SandboxId) -> Result<()> {
        self.write(move |transaction| touch(transaction, &id)).await
    }

    pub async fn resolve(&self, project: Name, reference: String) -> Result<SandboxRecord> {
        self.read(move |transaction| resolve(transaction, &project, &reference)).await
    }

    /// In any project and state.
    pub async fn sandbox(&self, id: SandboxId) -> Result<Option<SandboxRecord>> {
        self.read(move |transaction| by_id(transaction, &id)).await
    }

    /// Oldest first, from after a creation time and id.
    pub async fn page(&self, project: Name, after: (i64, String), limit: u32) -> Result<Vec<SandboxRecord>> {
        let sql = "SELECT * FROM sandboxes WHERE project = $1 AND (created_at, id) > ($2, $3) AND state <> 'deleted'
                   ORDER BY created_at, id LIMIT $4";
        self.read(move |transaction| all(transaction, sql, params![project.as_str(), after.0, after.1, limit], read))
            .await
    }

    pub async fn on_worker(&self, worker: String) -> Result<Vec<SandboxRecord>> {
        let sql = "SELECT * FROM sandboxes WHERE worker = $1";
        self.read(move |transaction| all(transaction, sql, [&worker], read)).await
    }

    /// Those of any project that have a lease and are in this state: this worker's, or all.
    pub async fn leased(&self, state: State, only_own: bool) -> Result<Vec<SandboxRecord>> {
        let sql = format!(
            "SELECT * FROM sandboxes WHERE state = $1 AND {} AND {}",
            if state == State::Running { "lapses_at > 0" } else { "TRUE" },
            if only_own { "worker = $2" } else { "$2 <> ''" },
        );
        let records =
            self.read(move |transaction| all(transaction, &sql, [state.as_str(), transaction.worker()], read)).await?;
        Ok(records.into_iter().filter(|record| record.settings.lease.is_some()).collect())
    }

    pub async fn mark_warned(&self, id: SandboxId) -> Result<()> {
        let sql = "UPDATE sandboxes SET warn_at = NULL WHERE id = $1";
        self.write(move |transaction| execute(transaction, sql, [id.as_str()])).await
    }

    /// Those whose warning is out.
    pub async fn expiring(&self) -> Result<Vec<SandboxRecord>> {
        let sql = "SELECT * FROM sandboxes WHERE warn_at IS NULL AND (ends_at IS NOT NULL OR lapses_at IS NOT NULL AND state <> 'running')
                   AND state IN ('running', 'paused', 'stopped') ORDER BY created_at";
        self.read(move |transaction| all(transaction, sql, NONE, read)).await
    }

    /// Those past a deadline, and those whose deletion is unfinished.
    pub async fn due(&self, worker: &str) -> Result<Vec<SandboxId>> {
        let worker = worker.to_owned();
        let ids = self
            .read(move |transaction| all(transaction, DUE, params![now(), worker], |row| parsed(row, "id")))
            .await?;
        Ok(HashSet::<SandboxId>::from_iter(ids).into_iter().collect())
    }

    /// Whether any sandbox runs or has a deadline.
    pub async fn has_pending(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM sandboxes WHERE state <> 'stopped' UNION ALL
                   SELECT 1 FROM sandboxes WHERE lapses_at IS NOT NULL UNION ALL
                   SELECT 1 FROM sandboxes WHERE ends_at IS NOT NULL LIMIT 1";
        self.read(move |transaction| Ok(first(transaction, sql, NONE, |_| Ok(()))?.is_some())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_due_is_found_without_a_scan() {
        let dir = tempfile::tempdir().unwrap();
        let database = Store::open(dir.path())
            .map(|_| rusqlite::Connection::open(dir.path().join(crate::DATABASE)))
            .unwrap()
            .unwrap();
        let mut plan = database.prepare(&format!("EXPLAIN QUERY PLAN {DUE}")).unwrap();
        let steps: Vec<String> =
            plan.query_map([0, 0], |row| row.get("detail")).unwrap().map(|it| it.unwrap()).collect();
        assert_eq!(steps.iter().filter(|step| step.starts_with("SEARCH")).count(), 5, "{steps:?}");
    }
}
