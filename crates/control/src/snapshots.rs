//! Snapshots: taking them, going back to one, and making sandboxes from one.

use stockade_api::{BUILT_IN_TEMPLATES, Code, CreateSandbox, CreateSnapshot, Error, HOST_TEMPLATE, Limits, Page};
use stockade_api::{Restored, Result, Snapshot, SnapshotId, State};
use stockade_policy::Grant;
use stockade_store::{Base, SandboxRecord, SnapshotRecord, now};
use stockade_worker::Purpose;

use crate::create::policy_of;
use crate::operation::Operation;
use crate::{Caller, Control, sandboxes};

fn view(SnapshotRecord { id, name, sandbox, size_bytes, base, created_at, .. }: SnapshotRecord) -> Snapshot {
    let created_at = jiff::Timestamp::from_millisecond(created_at).unwrap_or_default();
    Snapshot {
        id,
        name,
        sandbox,
        memory_carried: base.memory.is_some(),
        template: base.template,
        size_bytes,
        created_at,
    }
}

/// For a disk that a sandbox has written to. Nobody has signed that.
pub(crate) fn permit_base(caller: &Caller, grant: &Grant, base: &Base, digest: Option<&str>) -> Result<()> {
    if base.image.is_none() {
        caller.require_host()?;
    }
    let name = &base.template;
    grant.template(name).and(grant.template_digest(name, digest)).and(grant.template_signature(name, |_| false))
}

/// Makes `record` begin as a snapshot.
pub(crate) fn lay_over(mut record: SandboxRecord, base: Base, snapshot: SnapshotId) -> Result<SandboxRecord> {
    if record.limits.disk_mib != base.disk_mib {
        let message = format!("the disk that it copies has {} MiB, and cannot change its size", base.disk_mib);
        return Err(Error::new(
            Code::InvalidLimit,
            message,
            "ask for no other size, here or in the policy; an import can",
        ));
    }
    let settings = &mut record.settings;
    (settings.template, settings.image, settings.workspace) = (base.template, base.image, base.workspace);
    settings.snapshot = Some(snapshot);
    Ok(record)
}

impl Control {
    /// It is on the disk when this returns.
    pub async fn create_snapshot(
        &self,
        caller: Caller,
        reference: String,
        request: CreateSnapshot,
    ) -> Result<Snapshot> {
        if let Some(name) =
            request.name.as_ref().filter(|it| it.as_str() == HOST_TEMPLATE || BUILT_IN_TEMPLATES.contains(&it.as_str()))
        {
            return Err(Error::new(
                Code::NameTaken,
                format!("a template is named `{name}` already"),
                "choose another name",
            ));
        }
        self.to_the_end(async move |control| {
            let id = SnapshotId::random()?;
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, "snapshot", &id)?).await?;
            let take = async {
                let held = control.locks.hold(&record.id).await;
                let (record, _files) = (control.present(&held).await?, control.hold_files(id.as_str()).await);
                let (size_bytes, has_memory) = control.worker.snapshot(&record.id, &id, Purpose::Keeping).await?;
                let base = Base { memory: has_memory.then_some(record.limits), ..Base::of(&record) };
                let SandboxRecord { id: sandbox, project, worker, .. } = record;
                let new = SnapshotRecord {
                    id,
                    project,
                    name: request.name,
                    sandbox,
                    worker,
                    size_bytes,
                    base,
                    created_at: now(),
                };
                let keep = async {
                    if control.cluster.is_some() {
                        control.worker.clone().deposit_snapshot(new.id.clone()).await?;
                    }
                    control.store.insert_snapshot(new.clone()).await
                };
                if let Err(error) = keep.await {
                    return control.worker.delete_snapshot(&new.id).await.and(Err(error));
                }
                control.store.flush().await.map(|()| view(new))
            };
            control.conclude(operation, take.await).await
        })
        .await
    }

    pub async fn list_snapshots(&self, caller: Caller) -> Result<Page<Snapshot>> {
        Ok(Page {
            items: self.store.snapshots(Some(caller.project)).await?.into_iter().map(view).collect(),
            next: None,
        })
    }

    /// Sandboxes that were made from it keep their files.
    pub async fn delete_snapshot(&self, caller: Caller, reference: String) -> Result<()> {
        let id = self.find_snapshot(&caller, reference).await?.id;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "delete_snapshot", &id)?).await?;
            let delete = async {
                let is_needed = control.store.delete_snapshot(id.clone()).await?;
                if let Some(cluster) = control.cluster.as_ref().filter(|_| !is_needed) {
                    cluster.discard(&stockade_worker::object::snapshot(&id)).await;
                }
                control.store.flush().await.and(control.worker.delete_snapshot(&id).await)
            };
            control.conclude(operation, delete.await).await
        })
        .await
    }

    /// The sandbox is stopped for it, and starts again unless it was stopped before.
    pub async fn restore(&self, caller: Caller, reference: String, snapshot: String) -> Result<Restored> {
        let snapshot = self.find_snapshot(&caller, snapshot).await?;
        self.to_the_end(async move |control| {
            let (operation, record) =
                control.begin_on(reference, Operation::new(&caller, "restore", &snapshot.id)?).await?;
            let restore = async {
                let held = control.locks.hold(&record.id).await;
                let record = control.present(&held).await?;
                if snapshot.sandbox != record.id {
                    permit_base(&caller, &record.settings.grant, &snapshot.base, None)?;
                }
                let essence = |base: Base| (base.image.map(|image| image.content), base.workspace, base.disk_mib);
                if essence(Base::of(&record)) != essence(snapshot.base) {
                    let message = "the snapshot has another template, workspace or size of disk than the sandbox";
                    return Err(Error::invalid(
                        message,
                        format!("make a new one with `stockade create --template {}`", snapshot.id),
                    ));
                }
                control.require_open()?;
                control.fetch_snapshot(&snapshot.id, &record).await?;
                let stopped = control.enter_state(&held, State::Stopped).await?;
                control.unstore(&held, &stopped).await?;
                control.worker.restore(&record.id, &snapshot.id).await?;
                if record.state == State::Stopped {
                    control.put_away(&held).await.map(|()| stopped)
                } else {
                    // Another worker would find it stopped, and leave it so.
                    control.enter_state(&held, State::Running).await.map_err(|error| Error { elsewhere: None, ..error })
                }
            };
            let sandbox = sandboxes::view(control.conclude(operation, restore.await).await?);
            Ok(Restored { memory_carried: control.worker.carries_memory(&sandbox.id).await, sandbox })
        })
        .await
    }

    /// By a snapshot's name or whole id. A template of that name comes first.
    pub(crate) async fn snapshot_as_template(
        &self,
        caller: &Caller,
        name: Option<&str>,
    ) -> Result<Option<SnapshotRecord>> {
        let Some(name) = name.filter(|name| *name != HOST_TEMPLATE) else { return Ok(None) };
        let Some(snapshot) = self.store.snapshot(caller.project.clone(), name.into()).await? else { return Ok(None) };
        Ok(self.store.use_template(caller.project.clone(), name.into()).await?.is_none().then_some(snapshot))
    }

    pub(crate) async fn outline_from(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        snapshot: SnapshotRecord,
        ephemeral: bool,
    ) -> Result<SandboxRecord> {
        if request.workspace.is_some() {
            return Err(Error::invalid(
                "a snapshot cannot be given a workspace",
                "leave it out, or copy files in with `stockade cp`",
            ));
        }
        let granted = self.grant(caller, policy_of(&request)).await?;
        permit_base(caller, &granted.0, &snapshot.base, None)?;
        let defaults =
            snapshot.base.memory.unwrap_or(Limits { disk_mib: snapshot.base.disk_mib, ..self.settings.default_limits });
        // What ran behind a stronger boundary does not move behind a weaker one unasked.
        let own = snapshot.base.tier.filter(|tier| granted.0.tier(Some(*tier), request.tool.as_ref()).is_ok());
        let request = CreateSandbox { tier: request.tier.or(own), ..request };
        let mut record = self.outline_under(caller, request, granted, defaults, ephemeral).await?;
        record.settings.parent = Some(snapshot.sandbox);
        // Whoever creates it ends this.
        snapshot.base.image.iter().for_each(|image| self.claims.begin_use(&image.content));
        lay_over(record, snapshot.base, snapshot.id)
    }

    async fn find_snapshot(&self, caller: &Caller, reference: String) -> Result<SnapshotRecord> {
        if let Some(found) = self.store.snapshot(caller.project.clone(), reference.clone()).await? {
            return Ok(found);
        }
        let mut all = self.store.snapshots(Some(caller.project.clone())).await?;
        all.retain(|it| !reference.is_empty() && it.id.as_str().starts_with(&reference));
        if all.len() > 1 {
            let message = format!("more than one snapshot has an id that starts with `{reference}`");
            return Err(Error::new(Code::AmbiguousId, message, "give more of the id"));
        }
        let message = format!("there is no snapshot `{reference:.80}` in this project");
        all.pop().ok_or_else(|| Error::new(Code::SnapshotNotFound, message, "list them with `stockade snapshot ls`"))
    }
}
