use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Name, Result, SandboxId, SnapshotId, WorkspaceId};

use crate::rows::{count, json, parsed, parsed_if_set, signed};
use crate::sql::{Row, all, execute, first, lock_project, params};
use crate::{ImageInUse, SandboxRecord, Store, metering, quotas};

#[derive(Clone, Debug)]
pub struct SnapshotRecord {
    pub id: SnapshotId,
    pub project: Name,
    pub name: Option<Name>,
    pub sandbox: SandboxId,
    pub worker: String,
    pub size_bytes: u64,
    pub base: Base,
    pub created_at: i64,
}

/// What a disk lies over, and its size. Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Base {
    #[serde(default)]
    pub tier: Option<stockade_api::Tier>,
    /// If it has memory: the limits that that needs.
    #[serde(default)]
    pub memory: Option<stockade_api::Limits>,
    pub template: String,
    pub image: Option<ImageInUse>,
    pub workspace: Option<WorkspaceId>,
    pub disk_mib: u64,
}

impl Base {
    pub fn of(record: &SandboxRecord) -> Self {
        let settings = &record.settings;
        let (template, image, workspace) =
            (settings.template.clone(), settings.image.clone(), settings.workspace.clone());
        Self {
            tier: Some(record.settings.tier),
            memory: None,
            template,
            image,
            workspace,
            disk_mib: record.limits.disk_mib,
        }
    }
}

pub(crate) fn read(row: &Row) -> Result<SnapshotRecord> {
    Ok(SnapshotRecord {
        id: parsed(row, "id")?,
        project: parsed(row, "project")?,
        name: parsed_if_set(row, "name")?,
        sandbox: parsed(row, "sandbox")?,
        worker: row.get("worker")?,
        size_bytes: count(row, "size_bytes")?,
        base: json(row, "base")?,
        created_at: row.get("created_at")?,
    })
}

impl Store {
    pub async fn insert_snapshot(&self, new: SnapshotRecord) -> Result<()> {
        let base = serde_json::to_string(&new.base).map_err(Error::internal)?;
        self.write(move |transaction| {
            lock_project(transaction, &new.project)?;
            let (project, name) = (new.project.as_str(), new.name.as_ref().map(Name::as_str));
            let sql = "SELECT 1 FROM snapshots WHERE project = $1 AND name = $2
                       UNION ALL SELECT 1 FROM templates WHERE project = $1 AND name = $2";
            if first(transaction, sql, params![project, name], |_| Ok(()))?.is_some() {
                let message = format!("a snapshot or a template is named `{}` already", name.unwrap_or_default());
                return Err(Error::new(Code::NameTaken, message, "choose another name, or remove that one"));
            }
            let sql = "INSERT INTO snapshots (id, project, name, sandbox, worker, size_bytes, base, created_at)
                       VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
            let (id, sandbox, size) = (new.id.as_str(), new.sandbox.as_str(), signed(new.size_bytes));
            execute(transaction, sql, params![id, project, name, sandbox, new.worker, size, base, new.created_at])?;
            metering::count_snapshots(transaction, &new.sandbox)?;
            quotas::enforce(transaction, &new.project)
        })
        .await
    }

    /// Oldest first. Without a project, those of all.
    pub async fn snapshots(&self, project: Option<Name>) -> Result<Vec<SnapshotRecord>> {
        let sql = "SELECT * FROM snapshots WHERE project = COALESCE($1, project) ORDER BY created_at, id";
        self.read(move |transaction| all(transaction, sql, [project.as_ref().map(Name::as_str)], read)).await
    }

    /// By its name or its whole id, in that order.
    pub async fn snapshot(&self, project: Name, reference: String) -> Result<Option<SnapshotRecord>> {
        let sql = "SELECT * FROM snapshots WHERE project = $1 AND (name = $2 OR id = $2) ORDER BY id = $2";
        self.read(move |transaction| first(transaction, sql, [project.as_str(), &reference], read)).await
    }

    /// Says whether its files are still needed, since its sandbox has gone back to them.
    pub async fn delete_snapshot(&self, id: SnapshotId) -> Result<bool> {
        self.write(move |transaction| {
            let Some(old) = first(transaction, "SELECT * FROM snapshots WHERE id = $1", [id.as_str()], read)? else {
                return Ok(false);
            };
            lock_project(transaction, &old.project)?;
            execute(transaction, "DELETE FROM snapshots WHERE id = $1", [id.as_str()])?;
            metering::count_snapshots(transaction, &old.sandbox)?;
            let copy = crate::sandboxes::by_id(transaction, &old.sandbox)?.and_then(|it| it.copy);
            Ok(copy.is_some_and(|copy| copy.snapshot.as_ref() == Some(&id)))
        })
        .await
    }
}
