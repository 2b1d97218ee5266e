//! Looking at sandboxes, pausing and stopping them, and deleting them.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use stockade_api::{Error, OnIdle, Page, PruneRequest, Result, Sandbox, State};
use stockade_policy::Policy;
use stockade_store::{SandboxRecord, now};

use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_PAGE: u32 = 1000;
const AT_ONCE: usize = 8;
/// A listing waits no longer for a sandbox whose disk is busy.
const MEASURE_WITHIN: std::time::Duration = std::time::Duration::from_secs(3);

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
    }
}

impl Control {
    /// Looking does not count as use, and wakes nothing.
    pub async fn get(&self, caller: Caller, reference: String) -> Result<Sandbox> {
        Ok(self.measured(self.store.resolve(caller.project, reference).await?).await)
    }

    /// With what only its worker can tell.
    pub(crate) async fn measured(&self, record: SandboxRecord) -> Sandbox {
        let (control, copy) = (self.clone(), record.clone());
        let measure =
            tokio::spawn(
                async move { (control.worker.disk_bytes(&copy.id).await.ok(), control.holds_work(&copy).await) },
            );
        let measured = tokio::time::timeout(MEASURE_WITHIN, measure).await.ok().and_then(std::result::Result::ok);
        let (disk_used_bytes, awaits_review) = measured.unwrap_or((None, record.settings.workspace.is_some()));
        let sandbox = view(record);
        Sandbox { disk_used_bytes, awaits_review, expires_at: sandbox.expires_at.filter(|_| !awaits_review), ..sandbox }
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
        let items = stream::iter(records).map(|record| self.measured(record)).buffered(AT_ONCE).collect().await;
        Ok(Page { items, next })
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
                control.enter_state(&held, state).await
            };
            control.conclude(operation, enter.await).await.map(view)
        })
        .await
    }

    /// Gives those that it deletes, or would.
    pub async fn prune(&self, caller: Caller, request: PruneRequest) -> Result<Page<Sandbox>> {
        let before = now().saturating_sub_unsigned(request.older_than_s.unwrap_or(0).saturating_mul(1000));
        // Nothing moves a sandbox's idle time once it has stopped or failed.
        let is_old = move |it: &SandboxRecord| {
            matches!(it.state, State::Stopped | State::Failed) && it.idle_at - it.idle_ms <= before
        };
        self.to_the_end(async move |control| {
            let mut items = Vec::new();
            for listed in control
                .store
                .page(caller.project.clone(), (0, String::new()), u32::MAX)
                .await?
                .into_iter()
                .filter(is_old)
            {
                if request.ids.as_ref().is_some_and(|ids| !ids.contains(&listed.id)) {
                    continue;
                }
                let held = control.locks.hold(&listed.id).await;
                let Some(record) = control.store.sandbox(listed.id).await?.filter(is_old) else { continue };
                let sandbox = control.measured(record).await;
                if !sandbox.awaits_review && !request.dry_run {
                    let operation = control.begin(Operation::new(&caller, "prune", "")?.on(&held.id)).await?;
                    control.conclude(operation, control.destroy(&held).await).await?;
                }
                items.extend(Some(sandbox).filter(|it| !it.awaits_review));
            }
            Ok(Page { items, next: None })
        })
        .await
    }

    /// Returns once no process of the sandbox is left.
    pub async fn delete(&self, caller: Caller, reference: String) -> Result<()> {
        let record = self.store.resolve(caller.project.clone(), reference).await?;
        self.to_the_end(async move |control| control.delete_by_id(&caller, &record.id).await).await
    }
}
