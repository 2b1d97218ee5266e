//! Compares a sandbox's files with those that it started from.

use stockade_api::{Error, Result, Review, ReviewRequest, WORKSPACE_PATH};
use stockade_store::SandboxRecord;
use stockade_worker::ByteStream;

use crate::lifecycle::require_alive;
use crate::operation::Operation;
use crate::volumes::plain_path;
use crate::{Caller, Control};

impl Control {
    /// It wakes nothing.
    pub async fn review(&self, caller: Caller, reference: String, request: ReviewRequest) -> Result<Review> {
        let path = request.path.as_deref().map(plain_path).transpose()?;
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, "review", "")?).await?;
            let review = async {
                let held = control.locks.hold(&record.id).await;
                let record = control.present(&held).await?;
                control.unstore(&held, &record).await?;
                let path = path.or(record.settings.workspace.map(|_| WORKSPACE_PATH.into())).ok_or_else(|| {
                    let hint = "name a folder to compare with the template, as in `--path /home/user`";
                    Error::invalid(format!("sandbox {} has no workspace", record.id), hint)
                })?;
                control.worker.review(&record.id, path).await
            };
            let review = review.await;
            let facts = review
                .as_ref()
                .map(|it| serde_json::json!({ "review": it.hash, "path": it.path, "changes": it.changes.len() }));
            control.conclude(operation.with(facts.unwrap_or_default()), review).await
        })
        .await
    }

    pub async fn get_review(&self, caller: Caller, reference: String, hash: String) -> Result<Review> {
        self.worker.find_review(&self.with_files(&caller, reference).await?.id, &hash).await
    }

    pub async fn patch(&self, caller: Caller, reference: String, hash: String) -> Result<ByteStream> {
        let id = self.with_files(&caller, reference).await?.id;
        let underway =
            self.underway(self.begin(Operation::new(&caller, "patch", format!("{hash:.64}"))?.on(&id)).await?);
        underway.over_content(self.worker.patch(&id, &hash).await).await
    }

    pub(crate) async fn with_files(&self, caller: &Caller, reference: String) -> Result<SandboxRecord> {
        let record = self.reach(caller, reference).await?;
        if self.owns(&record) && !record.is_stored {
            return require_alive(record);
        }
        self.to_the_end(async move |control| control.present(&control.locks.hold(&record.id).await).await).await
    }
}
