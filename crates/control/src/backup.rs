//! Backs up the store, the audit log, the server's own files and all that the worker keeps, while it serves; and takes
//! up what has been restored.

use std::fs::File;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use stockade_api::{BackupRequest, Error, Result, State, random_hex};
use stockade_store::{Change, DATABASE, SandboxRecord};
use stockade_worker::ByteStream;
use tokio::io::AsyncReadExt;

use crate::lifecycle::{deadline, to};
use crate::operation::Operation;
use crate::{Caller, Control, blocking};

const CHUNK: usize = 256 * 1024;

/// As far as it goes now.
pub fn content(file: File) -> Result<ByteStream> {
    let failed = |error| Error::data_io("read for the backup", &error);
    let length = file.metadata().map_err(failed)?.len();
    let next = move |mut rest: tokio::io::Take<tokio::fs::File>| async move {
        let mut chunk = Vec::with_capacity(CHUNK);
        Ok((rest.read_buf(&mut chunk).await.map_err(failed)? > 0).then(|| (Bytes::from(chunk), rest)))
    };
    Ok(stream::try_unfold(tokio::fs::File::from(file).take(length), next).fuse().boxed())
}

impl Control {
    pub async fn back_up(&self, caller: Caller, request: BackupRequest) -> Result<ByteStream> {
        caller.require_admin("makes backups")?;
        if self.cluster.is_some() {
            let hint = "back up its database and its bucket with their own tools, and keep its encryption key";
            return Err(Error::new(
                stockade_api::Code::Unsupported,
                "a cluster has no data directory to back up",
                hint,
            ));
        }
        self.to_the_end(async move |control| {
            let operation = Operation::new(&caller, "backup", "")?.with(serde_json::json!(request));
            let underway = control.underway(control.begin(operation).await?);
            underway.over_content(control.begin_backup(request.with_encryption_key).await).await
        })
        .await
    }

    async fn begin_backup(&self, with_encryption_key: bool) -> Result<ByteStream> {
        // The copy of the store must fit the keys, the images and the log that go with it.
        let (_keys, _images) = (self.rotating.lock().await, self.naming.lock().await);
        let key = with_encryption_key.then(|| self.vault.keys().0);
        let own = self.settings.key_files.for_backup(&self.vault, key.as_ref())?;
        let mut files = Vec::from_iter(own.into_iter().map(|(name, it)| (name, stream::iter([Ok(it.into())]).boxed())));
        let ((sealing, log), store) = (self.hold_audit().await?, self.store.clone());
        files.push((DATABASE.into(), content(blocking(move || store.copy()).await??)?));
        for (name, file) in log {
            files.push((format!("audit/{name}"), content(file)?));
        }
        drop(sealing);
        self.worker.clone().back_up(files).await
    }

    /// No timer may take files that have just come back, so each sandbox is stopped, and its deadlines start again.
    /// `missing` are the snapshots and volumes that were deleted while the backup was made.
    pub(crate) async fn finish_restoring(&self, records: Vec<&mut SandboxRecord>, missing: &[String]) -> Result<()> {
        for record in records {
            let held = self.locks.hold(&record.id).await;
            record.settings.url_secret = Some(random_hex(32)?);
            self.store.set_settings(record.id.clone(), &record.settings).await?;
            let (stop, settings) = (to(State::Stopped, record), &record.settings);
            let (ends_at, lapses_at) =
                (stop.ends_at.and(deadline(settings.ttl_s)), stop.lapses_at.and(deadline(settings.retention_s)));
            let change = Change { ends_at, lapses_at, ..stop };
            match record.state {
                State::Stopped => self.change(&held, record, change).await.map(drop)?,
                _ => self.act_unasked(&held, record, "lost", change).await?,
            }
            *record = self.current(&held).await?;
        }
        for snapshot in self.store.snapshots(None).await?.into_iter().filter(|it| missing.contains(&it.id.to_string()))
        {
            self.store
                .delete_snapshot(snapshot.id.clone())
                .await
                .and(self.worker.delete_snapshot(&snapshot.id).await)?;
        }
        for (volume, users) in self.store.volumes(None).await?.into_iter().filter(|(it, _)| missing.contains(&it.id)) {
            match users.is_empty() {
                true => self.store.delete_volume(volume.project, volume.name).await.map(drop)?,
                // A sandbox that was deleted later still must be able to start.
                false => self.worker.create_volume(&volume.id, volume.size_mib).await?,
            }
        }
        self.store.finish_restoring().await
    }
}
