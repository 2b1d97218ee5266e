//! Backs up the store, the audit log, the server's own files and all that the worker keeps, while it serves.

use std::fs::File;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use stockade_api::{BackupRequest, Error, Result};
use stockade_store::DATABASE;
use stockade_worker::ByteStream;
use tokio::io::AsyncReadExt;

use crate::operation::Operation;
use crate::{Caller, Control, blocking};

const CHUNK: usize = 256 * 1024;

/// As far as it goes now.
fn content(file: File) -> Result<ByteStream> {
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
        let own = self.settings.key_files.for_backup(&self.vault, with_encryption_key)?;
        let mut files = Vec::from_iter(own.into_iter().map(|(name, it)| (name, stream::iter([Ok(it.into())]).boxed())));
        let ((sealing, log), store) = (self.hold_audit().await?, self.store.clone());
        files.push((DATABASE.into(), content(blocking(move || store.copy()).await??)?));
        for (name, file) in log {
            files.push((format!("audit/{name}"), content(file)?));
        }
        drop(sealing);
        self.worker.clone().back_up(files).await
    }
}
