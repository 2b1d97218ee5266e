//! Looking at sandboxes, pausing and stopping them, and deleting them.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use stockade_api::{Error, OnIdle, Page, PruneRequest, Result, Sandbox, SandboxId, State};
use stockade_policy::Policy;
use stockade_store::{LOCAL_WORKER, NO_WORKER, SandboxRecord, now};

use crate::cluster::Errand;
use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_PAGE: u32 = 1000;
const AT_ONCE: usize = 8;
/// A listing waits no longer for a sandbox whose disk is busy.
const MEASURE_WITHIN: std::time::Duration = std::time::Duration::from_secs(3);

/// What its disk holds, and whether its workspace has changes that have not been promoted.
type Measured = (Option<u64>, bool);

/// Nothing moves a sandbox's idle time once it has stopped or failed.
fn is_old(record: &SandboxRecord, before: i64) -> bool {
    matches!(record.state, State::Stopped | State::Failed) && record.idle_at - record.idle_ms <= before
}

pub(crate) fn view(record: SandboxRecord) -> Sandbox {
    let time = |ms| Timestamp::from_millisecond(ms).unwrap_or_default();
    let lapses_at = record.lapses_at.filter(|_| record.state != State::Running || crate::lifecycle::is_doomed(&record));
    let settings = record.settings;
    let idle_deletes = record.state == State::Failed
        || (matches!(record.state, State::Creating | State::Running) && settings.on_idle == OnIdle::Delete);
    Sandbox {
        id: record.id,
        name: record.name,
        state: record.state,
        tier: settings.tier,
        emulated: settings.emulated,
        template: settings.template,
        template_digest: settings.image.map(|image| image.digest),
        project: record.project,
        task: settings.task,
        workspace: settings.workspace,
        awaits_review: false,
        volumes: settings.volumes.into_iter().map(|(_, mount)| mount).collect(),
        parent: settings.parent,
        disk_used_bytes: None,
        limits: record.limits,
        unenforced: settings.unenforced,
        gpus: settings.gpus,
        policy: (!settings.grant.policy.is_empty()).then(|| settings.grant.policy.to_toml()),
        policy_name: settings.follows.map(|follows| follows.name),
        ceilings: settings.grant.ceilings.iter().map(Policy::to_toml).collect(),
        labels: settings.labels,
        public_ports: settings.public_ports,
        ttl_s: settings.ttl_s,
        idle_s: record.idle_ms.unsigned_abs() / 1000,
        on_idle: settings.on_idle,
        retention_s: settings.retention_s,
        created_at: time(record.created_at),
        expires_at: [record.ends_at, lapses_at, idle_deletes.then_some(record.idle_at)]
            .into_iter()
            .flatten()
            .min()
            .map(time),
        failure: record.failure,
        budget_reached: settings.budget_reached,
        worker: Some(record.worker).filter(|it| ![LOCAL_WORKER, NO_WORKER].contains(&it.as_str())),
        recovered: settings.recovered,
    }
}

impl Control {
    /// Looking does not count as use, and wakes nothing.
    pub async fn get(&self, caller: Caller, reference: String) -> Result<Sandbox> {
        Ok(self.measured(self.store.resolve(caller.project, reference).await?).await)
    }

    /// With what only its worker can tell.
    pub(crate) async fn measured(&self, record: SandboxRecord) -> Sandbox {
        self.measured_all(vec![record.clone()]).await.pop().unwrap_or_else(|| view(record))
    }

    async fn measured_all(&self, records: Vec<SandboxRecord>) -> Vec<Sandbox> {
        let others =
            records.iter().filter(|it| !it.is_stored && !self.owns(it)).map(|it| (it.worker.clone(), it.id.clone()));
        let told = &self.ask_about::<Option<Measured>>(others.collect(), Errand::Measure).await;
        let describe = |record: SandboxRecord| async move {
            let measured = match record.copy.as_ref().filter(|_| record.is_stored) {
                Some(copy) => Some((Some(copy.bytes), copy.awaits_review)),
                None if self.owns(&record) => self.measure(record.id.clone()).await,
                None => told.get(&record.id).copied().flatten(),
            };
            let (disk_used_bytes, has_changes) =
                measured.unwrap_or((None, record.settings.workspace.is_some() && record.state != State::Failed));
            let (awaits_review, sandbox) = (has_changes && !record.settings.ephemeral, view(record));
            Sandbox {
                disk_used_bytes,
                awaits_review,
                expires_at: sandbox.expires_at.filter(|_| !awaits_review),
                ..sandbox
            }
        };
        stream::iter(records).map(describe).buffered(AT_ONCE).collect().await
    }

    pub(crate) async fn measure_own(&self, ids: Vec<SandboxId>) -> Vec<(SandboxId, Option<Measured>)> {
        stream::iter(ids)
            .map(|id| async move { (id.clone(), self.measure(id).await) })
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    async fn measure(&self, id: SandboxId) -> Option<Measured> {
        let worker = self.worker.clone();
        let measure = tokio::spawn(async move { (worker.disk_bytes(&id).await.ok(), worker.awaits_review(&id).await) });
        tokio::time::timeout(MEASURE_WITHIN, measure).await.ok()?.ok()
    }

    pub async fn list(&self, caller: Caller, after: Option<String>, limit: Option<u32>) -> Result<Page<Sandbox>> {
        let limit = limit.unwrap_or(MAX_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(Error::invalid(format!("`limit` is {limit}"), format!("give 1 to {MAX_PAGE}")));
        }
        let parse =
            |cursor: &str| cursor.split_once('.').and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
        let after = after.map_or(Some((0, String::new())), |cursor| parse(&cursor));
        let after =
            after.ok_or_else(|| Error::invalid("`after` is not a cursor", "pass the `next` of the page before"))?;
        let mut records = self.store.page(caller.project, after, limit + 1).await?;
        let has_more = records.len() > limit as usize;
        records.truncate(limit as usize);
        let next = records.last().filter(|_| has_more).map(|last| format!("{}.{}", last.created_at, last.id));
        Ok(Page { items: self.measured_all(records).await, next })
    }

    /// `state` is `running`, `paused` or `stopped`. A stop is on the disk when this returns.
    pub async fn set_state(&self, caller: Caller, reference: String, state: State) -> Result<Sandbox> {
        let kind = match state {
            State::Paused => "pause",
            State::Stopped => "stop",
            _ => "resume",
        };
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, kind, "")?).await?;
            let enter = async {
                let held = control.locks.hold(&record.id).await;
                if state == State::Running {
                    control.lift_halt(&held).await?;
                }
                let record = control.enter_state(&held, state).await?;
                if state == State::Stopped {
                    control.put_away(&held).await?;
                    drop(held);
                    control.put_volumes_away(Some(&record)).await?;
                }
                Ok(record)
            };
            control.conclude(operation, enter.await).await.map(view)
        })
        .await
    }

    /// Gives those that it deletes, or would.
    pub async fn prune(&self, caller: Caller, request: PruneRequest) -> Result<Page<Sandbox>> {
        let before = now().saturating_sub_unsigned(request.older_than_s.unwrap_or(0).saturating_mul(1000));
        self.to_the_end(async move |control| {
            let (mut items, PruneRequest { ids, dry_run, .. }) = (Vec::new(), request);
            let mut listed = control.store.page(caller.project.clone(), (0, String::new()), u32::MAX).await?;
            listed.retain(|it| is_old(it, before) && ids.as_ref().is_none_or(|ids| ids.contains(&it.id)));
            for SandboxRecord { id, worker, .. } in listed {
                items.extend(match worker == NO_WORKER || worker == control.store.worker() {
                    true => control.prune_own(&caller, &id, before, dry_run).await?,
                    false => {
                        let (project, actor) = (caller.project.clone(), caller.actor.clone());
                        control.ask_worker(&worker, &Errand::Prune { project, actor, id, before, dry_run }).await?
                    }
                });
            }
            Ok(Page { items, next: None })
        })
        .await
    }

    pub(crate) async fn prune_own(
        &self,
        caller: &Caller,
        id: &SandboxId,
        before: i64,
        dry_run: bool,
    ) -> Result<Option<Sandbox>> {
        let held = self.locks.hold(id).await;
        let found = self.store.sandbox(id.clone()).await?.and_then(|it| self.within_reach(it).ok());
        let Some(mut record) = found.filter(|it| is_old(it, before)) else { return Ok(None) };
        if !dry_run {
            record = self.own(&held, record).await?;
        }
        let sandbox = Some(self.measured(record).await).filter(|it| !it.awaits_review);
        if sandbox.is_some() && !dry_run {
            let operation = self.begin(Operation::new(caller, "prune", "")?.on(id)).await?;
            self.conclude(operation, self.destroy(&held).await).await?;
        }
        Ok(sandbox)
    }

    /// Returns once no process of the sandbox is left.
    pub async fn delete(&self, caller: Caller, reference: String) -> Result<()> {
        let record = self.reach(&caller, reference).await?;
        self.to_the_end(async move |control| control.delete_by_id(&caller, &record.id).await).await
    }
}
