use stockade_api::{Code, Error, Name, Result, SandboxId};

use crate::rows::{count, json_if_set, parsed, signed};
use crate::sql::{Row, Transaction, all, changed, execute, first, lock_project, params};
use crate::{SandboxRecord, Store, StoredCopy, quotas};

#[derive(Clone, Debug)]
pub struct VolumeRecord {
    pub id: String,
    pub project: Name,
    pub name: Name,
    pub worker: String,
    pub size_mib: u64,
    pub created_at: i64,
    /// In a cluster: the newest copy of its files that any worker can fetch.
    pub copy: Option<StoredCopy>,
    /// No sandbox has had it since that.
    pub is_stored: bool,
    pub generation: i64,
    pub recovered: Option<stockade_api::Recovery>,
}

pub(crate) fn read(row: &Row) -> Result<VolumeRecord> {
    Ok(VolumeRecord {
        id: row.get("id")?,
        project: parsed(row, "project")?,
        name: parsed(row, "name")?,
        worker: row.get("worker")?,
        size_mib: count(row, "size_mib")?,
        created_at: row.get("created_at")?,
        copy: json_if_set(row, "copy")?,
        is_stored: row.get("is_stored")?,
        generation: row.get("generation")?,
        recovered: json_if_set(row, "recovered")?,
    })
}

fn not_found(name: &Name) -> Error {
    let hint = "`stockade volume ls` lists them, and `stockade volume create` makes one";
    Error::new(Code::VolumeNotFound, format!("there is no volume `{name}` in this project"), hint)
}

fn by_name(transaction: &Transaction, project: &Name, name: &Name) -> Result<Option<VolumeRecord>> {
    first(
        transaction,
        "SELECT * FROM volumes WHERE project = $1 AND name = $2",
        [project.as_str(), name.as_str()],
        read,
    )
}

fn users(transaction: &Transaction, id: &str) -> Result<Vec<SandboxId>> {
    all(transaction, "SELECT sandbox FROM mounts WHERE volume = $1 ORDER BY sandbox", [id], |row| {
        parsed(row, "sandbox")
    })
}

pub(crate) fn add_mounts(transaction: &Transaction, sandbox: &SandboxRecord) -> Result<()> {
    for (id, mount) in &sandbox.settings.volumes {
        by_name(transaction, &sandbox.project, &mount.name)?
            .filter(|it| it.id == *id)
            .ok_or_else(|| not_found(&mount.name))?;
        let sql = "INSERT INTO mounts (sandbox, volume) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        execute(transaction, sql, [sandbox.id.as_str(), id])?;
    }
    Ok(())
}

/// For a sandbox that has started. No copy that was begun before this counts as the volume's last state.
pub(crate) fn keep_in_use(transaction: &Transaction, sandbox: &SandboxRecord) -> Result<()> {
    let sql = "UPDATE volumes SET is_stored = FALSE, generation = generation + 1 WHERE id = $1 AND worker = $2";
    for (id, mount) in &sandbox.settings.volumes {
        if changed(transaction, sql, [id, &sandbox.worker])? == 0 {
            return Err(Error::moving(format_args!("the volume `{}`", mount.name)));
        }
    }
    Ok(())
}

impl Store {
    pub async fn insert_volume(&self, new: VolumeRecord) -> Result<()> {
        self.write(move |transaction| {
            lock_project(transaction, &new.project)?;
            if by_name(transaction, &new.project, &new.name)?.is_some() {
                let message = format!("a volume is named `{}` already", new.name);
                return Err(Error::new(Code::NameTaken, message, "choose another name, or use that volume"));
            }
            let sql =
                "INSERT INTO volumes (id, project, name, worker, size_mib, created_at) VALUES ($1, $2, $3, $4, $5, $6)";
            let (project, name, size) = (new.project.as_str(), new.name.as_str(), signed(new.size_mib));
            execute(transaction, sql, params![new.id, project, name, new.worker, size, new.created_at])?;
            quotas::enforce(transaction, &new.project)
        })
        .await
    }

    pub async fn volume(&self, project: Name, name: Name) -> Result<VolumeRecord> {
        self.read(move |transaction| by_name(transaction, &project, &name)?.ok_or_else(|| not_found(&name))).await
    }

    /// By name, each with the sandboxes that mount it. Without a project, those of all.
    pub async fn volumes(&self, project: Option<Name>) -> Result<Vec<(VolumeRecord, Vec<SandboxId>)>> {
        let sql = "SELECT * FROM volumes WHERE project = COALESCE($1, project) ORDER BY name";
        self.read(move |transaction| {
            let records = all(transaction, sql, [project.as_ref().map(Name::as_str)], read)?;
            records.into_iter().map(|record| users(transaction, &record.id).map(|users| (record, users))).collect()
        })
        .await
    }

    /// It must be in no sandbox.
    pub async fn delete_volume(&self, project: Name, name: Name) -> Result<VolumeRecord> {
        self.write(move |transaction| {
            lock_project(transaction, &project)?;
            let volume = by_name(transaction, &project, &name)?.ok_or_else(|| not_found(&name))?;
            if let Some(sandbox) = users(transaction, &volume.id)?.first() {
                let message = format!("sandbox {sandbox} mounts the volume `{name}`");
                return Err(Error::new(
                    Code::VolumeInUse,
                    message,
                    "delete the sandboxes that `stockade volume ls` shows first",
                ));
            }
            execute(transaction, "DELETE FROM volumes WHERE id = $1", [&volume.id])?;
            Ok(volume)
        })
        .await
    }
}
