use stockade_api::{InProject, Result, Workspace, WorkspaceId};
use stockade_worker::{ByteStream, Upload};

use crate::operation::Operation;
use crate::{Caller, Control, validate};

impl Control {
    /// `disk_mib` is the disk of the sandbox that the workspace is meant for, which bounds it.
    pub async fn add_workspace(
        &self,
        caller: Caller,
        at: InProject,
        base: Option<WorkspaceId>,
        disk_mib: Option<u64>,
        archive: ByteStream,
    ) -> Result<Workspace> {
        let (caller, defaults) = (caller.within(at)?, self.settings.default_limits);
        let max_mib = disk_mib.unwrap_or(defaults.disk_mib);
        validate::limits(&stockade_api::Limits { disk_mib: max_mib, ..defaults }, &self.largest)?;
        let quota_mib = self.store.quotas(caller.project.clone()).await?.disk_mib;
        self.to_the_end(async move |control| {
            let mut underway = control.underway(control.begin(Operation::new(&caller, "upload_workspace", "")?).await?);
            let (archive, project) = (underway.hashing("content", archive), caller.project.clone());
            let added = control
                .worker
                .add_workspace(Upload { project: caller.project, base, max_mib, quota_mib }, archive)
                .await;
            let added = match added {
                Ok(it) if control.cluster.is_some() => {
                    control.worker.deposit_workspace(&project, &it.id).await.map(|()| it)
                }
                added => added,
            };
            underway.note(serde_json::json!({ "workspace": added.as_ref().ok().map(|it| &it.id) }));
            underway.conclude(added).await
        })
        .await
    }
}
