//! Files in a sandbox, and workspace uploads.

use futures_util::{StreamExt, stream};
use stockade_api::{Result, Workspace, WorkspaceId};
use stockade_store::SandboxRecord;
use stockade_worker::{ByteStream, FileRef, Upload};
use tokio::sync::mpsc;

use crate::operation::{Operation, outcome_of};
use crate::{Caller, Control, validate};

impl Control {
    /// The content ends with an error if it is not whole.
    pub async fn read_file(&self, caller: Caller, reference: String, file: FileRef) -> Result<ByteStream> {
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on_file(&caller, reference, "read_file", &file).await?;
            let opened = async { control.worker.read_file(&control.ensure_running(record).await?.0.id, file).await };
            let mut content = match opened.await {
                Ok(content) => content,
                Err(error) => return control.conclude(operation, Err(error)).await,
            };
            let (sender, mut receiver) = mpsc::channel(2);
            tokio::spawn(async move {
                let mut outcome = outcome_of(&Ok(()));
                while let Some(chunk) = content.next().await {
                    outcome = outcome_of(&chunk);
                    if sender.send(chunk).await.is_err() {
                        outcome = "abandoned".into();
                        break;
                    }
                }
                drop(content);
                control.finish(operation, outcome).await;
            });
            Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
        })
        .await
    }

    pub async fn write_file(
        &self,
        caller: Caller,
        reference: String,
        file: FileRef,
        content: ByteStream,
    ) -> Result<()> {
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on_file(&caller, reference, "write_file", &file).await?;
            let write =
                async { control.worker.write_file(&control.ensure_running(record).await?.0.id, file, content).await };
            control.conclude(operation, write.await).await
        })
        .await
    }

    /// `disk_mib` is the disk of the sandbox that the workspace is meant for, which bounds it.
    pub async fn add_workspace(
        &self,
        caller: Caller,
        base: Option<WorkspaceId>,
        disk_mib: Option<u64>,
        archive: ByteStream,
    ) -> Result<Workspace> {
        let defaults = self.settings.default_limits;
        let max_mib = disk_mib.unwrap_or(defaults.disk_mib);
        validate::limits(&stockade_api::Limits { disk_mib: max_mib, ..defaults }, &self.largest)?;
        let quota_mib = self.store.quotas(caller.project.clone()).await?.disk_mib;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "upload_workspace", "")?).await?;
            let added = control
                .worker
                .add_workspace(Upload { project: caller.project, base, max_mib, quota_mib }, archive)
                .await;
            control.conclude(operation, added).await
        })
        .await
    }

    async fn begin_on_file(
        &self,
        caller: &Caller,
        reference: String,
        kind: &'static str,
        file: &FileRef,
    ) -> Result<(Operation, SandboxRecord)> {
        validate::path("path", Some(&file.path)).and(validate::path("user", file.user.as_deref()))?;
        self.begin_on(reference, Operation::new(caller, kind, &file.path)?).await
    }
}
