//! Looking at sandboxes, and deleting them.

use jiff::Timestamp;
use stockade_api::{Error, OnIdle, Page, Result, Sandbox, State};
use stockade_policy::Policy;
use stockade_store::SandboxRecord;

use crate::{Caller, Control};

const MAX_PAGE: u32 = 1000;

pub(crate) fn view(record: SandboxRecord) -> Sandbox {
    let time = |ms| Timestamp::from_millisecond(ms).unwrap_or_default();
    let settings = record.settings;
    let idle_deletes =
        record.state == State::Failed || (record.state != State::Stopped && settings.on_idle == OnIdle::Delete);
    Sandbox {
        id: record.id,
        name: record.name,
        state: record.state,
        tier: settings.tier,
        template: settings.template,
        template_digest: settings.image.map(|image| image.digest),
        project: record.project,
        task: settings.task,
        workspace: settings.workspace,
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
        created_at: time(record.created_at),
        expires_at: record.ends_at.into_iter().chain(idle_deletes.then_some(record.idle_at)).min().map(time),
        failure: record.failure,
    }
}

impl Control {
    /// Looking does not count as use, and wakes nothing.
    pub async fn get(&self, caller: Caller, reference: String) -> Result<Sandbox> {
        self.store.resolve(caller.project, reference).await.map(view)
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
        Ok(Page { items: records.into_iter().map(view).collect(), next })
    }

    /// Returns once no process of the sandbox is left.
    pub async fn delete(&self, caller: Caller, reference: String) -> Result<()> {
        let record = self.store.resolve(caller.project.clone(), reference).await?;
        self.to_the_end(async move |control| control.delete_by_id(&caller, &record.id).await).await
    }
}
