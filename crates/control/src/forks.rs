//! Makes new sandboxes with the files of one.

use futures_util::{StreamExt, stream};
use stockade_api::{Code, CreateSandbox, Error, ForkRequest, Forked, OnIdle, PolicyRequest, Result, SnapshotId};
use stockade_policy::Grant;
use stockade_store::{Base, Following, SandboxRecord};
use stockade_worker::Purpose;

use crate::operation::Operation;
use crate::sandboxes::view;
use crate::snapshots::{lay_over, permit_base};
use crate::{Caller, Control};

const MAX_COUNT: u32 = 100;
const AT_ONCE: usize = 8;

impl Control {
    /// Makes all of them, running, or none.
    pub async fn fork(&self, caller: Caller, reference: String, request: ForkRequest) -> Result<Forked> {
        let count = request.count.unwrap_or(1);
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(Error::new(
                Code::InvalidLimit,
                format!("`count` is {count}"),
                format!("give 1 to {MAX_COUNT}"),
            ));
        } else if count > 1 && request.name.is_some() {
            return Err(Error::invalid(
                "several forks cannot have one name",
                "leave `name` out, or fork one at a time",
            ));
        }
        self.to_the_end(async move |control| {
            let (operation, parent) = control.begin_on(reference, Operation::new(&caller, "fork", count)?).await?;
            let fork = async {
                let (held, snapshot) = (control.locks.hold(&parent.id).await, SnapshotId::random()?);
                let parent = control.present(&held).await?;
                let (granted, mut children) = (control.grant_of_fork(&caller, &parent, &request).await?, Vec::new());
                for _ in 0..count {
                    let child = control.outline_fork(&caller, &parent, &request, granted.clone()).await;
                    let child = if parent.is_stored { control.or_let_go(&held, child).await } else { child }?;
                    children.push(lay_over(child, Base::of(&parent), snapshot.clone())?);
                }
                control
                    .worker
                    .snapshot(&parent.id, &snapshot, if count == 1 { Purpose::OneCopy } else { Purpose::Copying })
                    .await?;
                drop(held);
                let made = control.create_all(&caller, children).await;
                if let Err(error) = control.worker.delete_snapshot(&snapshot).await {
                    tracing::error!(%error, "cannot clear up after a fork");
                }
                made
            };
            let items: Vec<_> = control.conclude(operation, fork.await).await?.into_iter().map(view).collect();
            let carried =
                futures_util::future::join_all(items.iter().map(|it| control.worker.carries_memory(&it.id))).await;
            Ok(Forked { memory_carried: !carried.contains(&false), items })
        })
        .await
    }

    async fn create_all(&self, caller: &Caller, new: Vec<SandboxRecord>) -> Result<Vec<SandboxRecord>> {
        let create =
            |record: SandboxRecord| async move { self.create_unless_there(caller, &record, None, false).await };
        let made: Vec<_> = stream::iter(new).map(create).buffered(AT_ONCE).collect().await;
        if made.iter().any(Result::is_err) {
            for record in made.iter().flatten() {
                let _ = self.delete_by_id(caller, &record.id).await;
            }
        }
        made.into_iter().collect()
    }

    async fn grant_of_fork(
        &self,
        caller: &Caller,
        parent: &SandboxRecord,
        request: &ForkRequest,
    ) -> Result<(Grant, Option<Following>)> {
        let (ForkRequest { policy, allow, secrets, .. }, old) = (request.clone(), &parent.settings.grant);
        let (mut grant, mut follows) = (old.clone(), parent.settings.follows.clone());
        // What its parent did not have to pass.
        let mut added = Grant {
            ceilings: caller.ceiling()?.into_iter().filter(|it| !old.ceilings.contains(it)).collect(),
            ..Grant::default()
        };
        if policy.is_some() || allow.is_some() || secrets.is_some() {
            let asked =
                PolicyRequest { policy, allow: allow.unwrap_or_default(), secrets: secrets.unwrap_or_default() };
            let (own, own_follows) = self.grant(caller, asked).await?;
            grant.add_ceiling(Some(&old.policy));
            (added.policy, grant.policy, follows) = (own.policy.clone(), own.policy, own_follows);
        }
        grant.add_ceiling(added.ceilings.first());
        permit_base(caller, &added, &Base::of(parent), parent.settings.image.as_ref().map(|image| &*image.digest))?;
        self.find_packages(&mut grant).await.map(|()| (grant, follows))
    }

    async fn outline_fork(
        &self,
        caller: &Caller,
        parent: &SandboxRecord,
        request: &ForkRequest,
        granted: (Grant, Option<Following>),
    ) -> Result<SandboxRecord> {
        let (old, grant) = (parent.settings.clone(), &granted.0);
        let like_parent = CreateSandbox {
            tier: Some(old.tier),
            name: request.name.clone(),
            task: old.task,
            env: Some(old.env),
            labels: Some(old.labels.into_iter().chain(request.labels.clone()).collect()),
            gpus: Some(old.gpu_count),
            ttl_s: grant.ttl_s(old.ttl_s).unwrap_or(None),
            idle_s: Some(parent.idle_ms.unsigned_abs() / 1000),
            on_idle: Some(old.on_idle).filter(|action| *action != OnIdle::Delete || request.name.is_none()),
            retention_s: old.retention_s,
            volumes: Some(old.volumes.into_iter().map(|(_, mount)| mount).collect()),
            public_ports: Some(old.public_ports.into_iter().filter(|port| grant.port(*port, true).is_ok()).collect()),
            ..CreateSandbox::default()
        };
        let mut child = self.outline_under(caller, like_parent, granted, parent.limits, false).await?;
        // Until its client renews it, no lease deletes it.
        let returns_to = Some(stockade_api::State::Stopped);
        child.settings.lease = old.lease.map(|lease| stockade_store::Lease { returns_to, ..lease });
        child.settings.parent = Some(parent.id.clone());
        Ok(child)
    }
}
