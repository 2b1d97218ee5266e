//! What the server does unasked: reconciling at the start, then timers and lost sandboxes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stockade_api::{Error, OnIdle, Result, SandboxId, State};
use stockade_store::{Change, Interrupted, SandboxRecord, SnapshotRecord, now};
use stockade_worker::{Footing, Presence};
use tokio::task::JoinSet;

use crate::Control;
use crate::lifecycle::{blueprint, to};
use crate::locks::Held;

const TICK: Duration = Duration::from_millis(200);
/// How often old operations are forgotten.
const SWEEP: Duration = Duration::from_secs(600);
/// How long a sandbox is left alone after tending it has failed.
const BACKOFF: Duration = Duration::from_secs(5);

impl Control {
    /// Adopts what lives, marks what died, and removes what nobody owns.
    pub(crate) async fn reconcile(&self) -> Result<()> {
        let interrupted = self.store.interrupt_operations().await?;
        let mut records = self.store.on_worker(self.store.worker().into()).await?;
        // The last server may have ended between storing a policy and applying it.
        for record in records.iter_mut().filter(|record| record.settings.follows.is_some()) {
            if let Some(grant) = self.followed_grant(record).await? {
                record.settings.grant = grant;
                self.store.set_settings(record.id.clone(), &record.settings).await?;
            }
        }
        // A create that was never acknowledged has no owner, and neither has a `run` whose connection is gone.
        let is_kept = |it: &&SandboxRecord| {
            matches!(it.state, State::Running | State::Paused | State::Stopped) && !it.settings.ephemeral
        };
        let kept = records.iter().filter(is_kept).map(blueprint).collect::<Result<_>>()?;
        let missing = self.reconcile_storage().await?;
        let found: HashMap<SandboxId, Presence> =
            self.worker.reconcile(kept, Arc::new(self.clone())).await?.into_iter().collect();
        let runs = |id: &SandboxId| found.get(id) == Some(&Presence::Running);
        self.store.reconcile_accounts(records.iter().map(|it| it.id.clone()).filter(|id| !runs(id)).collect()).await?;
        for Interrupted { project, kind, sandbox, detail } in &interrupted {
            if let (Some(id), Ok(process), "exec" | "process") =
                (sandbox.clone().filter(runs), detail.parse(), kind.as_str())
            {
                self.watch_process(project.clone(), id, process, Default::default()).await?;
            }
        }
        if self.store.is_just_restored().await? {
            let has_disk = |it: &&mut SandboxRecord| found.get(&it.id) == Some(&Presence::DiskOnly);
            self.finish_restoring(records.iter_mut().filter(has_disk).collect(), &missing).await?;
        }
        for record in &records {
            let held = self.locks.hold(&record.id).await;
            match (record.state, found.get(&record.id)) {
                (State::Running | State::Paused, Some(Presence::Running))
                | (State::Stopped, Some(Presence::DiskOnly)) => {}
                (State::Failed, _) | (State::Paused, Some(Presence::Saved)) => {}
                // It may have a copy to go back to.
                (_, Some(Presence::Missing)) if self.cluster.is_some() => {
                    self.store.release(record.clone()).await.map(drop)?
                }
                (State::Stopped, Some(Presence::Running)) => self.carry_out(&held, State::Stopped).await?,
                (_, Some(presence)) => self.after_loss(&held, record, *presence == Presence::DiskOnly).await?,
                (State::Deleted, None) => self.destroy(&held).await?,
                (_, None) => self.act_unasked(&held, record, "orphaned", to(State::Deleted, record)).await?,
            }
        }
        let adopted = found.values().filter(|presence| **presence == Presence::Running).count();
        tracing::info!(adopted, recorded = records.len(), interrupted = interrupted.len(), "reconciled");
        Ok(())
    }

    async fn reconcile_storage(&self) -> Result<Vec<String>> {
        if self.cluster.is_some() {
            // Its snapshots are only copies, and one may have been half fetched.
            let own = self.store.volumes(None).await?.into_iter().filter(|(it, _)| it.worker == self.store.worker());
            for id in self.worker.reconcile_storage(Vec::new(), own.map(|(it, _)| it.id).collect()).await? {
                self.store.release_volume(id).await?;
            }
            return Ok(Vec::new());
        }
        let mut snapshots = Vec::new();
        for SnapshotRecord { id, project, base, .. } in self.store.snapshots(None).await? {
            let image = base.image.map(|image| image.content.parse()).transpose().map_err(Error::internal)?;
            snapshots.push((id, Footing { project, image, workspace: base.workspace }));
        }
        let volumes = self.store.volumes(None).await?.into_iter().map(|(volume, _)| volume.id).collect();
        self.worker.reconcile_storage(snapshots, volumes).await
    }

    pub(crate) async fn reap(self) {
        // Each sandbox is tended on a task of its own, so a slow one delays no other's deadline.
        let (mut tending, mut swept, mut resumes_at) = (JoinSet::new(), None::<Instant>, Instant::now());
        loop {
            let due = match self.require_standing() {
                Ok(()) => self
                    .store
                    .due(self.store.worker())
                    .await
                    .inspect_err(|error| tracing::error!(%error, "cannot read deadlines")),
                Err(error) => Err(error),
            };
            if let Some(cluster) = self.cluster.as_ref().filter(|_| due.is_err()) {
                // No client could use or renew a sandbox meanwhile, so each gets time to.
                resumes_at = Instant::now() + cluster.grace();
                tokio::time::sleep(5 * TICK).await;
                continue;
            }
            let due =
                due.unwrap_or_default().into_iter().filter(|_| Instant::now() >= resumes_at).map(|id| (id, false));
            for (id, is_lost) in self.worker.lost().await.into_iter().map(|id| (id, true)).chain(due) {
                tending.spawn(self.clone().tend(id, is_lost));
            }
            while tending.try_join_next().is_some() {}
            if swept.is_none_or(|at| at.elapsed() >= SWEEP) {
                let before = now().saturating_sub(self.settings.keep_operations.as_millis() as i64);
                if !self.store.forget_operations(before).await.is_ok_and(|forgotten| forgotten > 0) {
                    swept = Some(Instant::now());
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    pub(crate) async fn tend(self, id: SandboxId, is_lost: bool) {
        let Some(held) = self.locks.try_hold(&id) else { return };
        if let Err(error) = self.apply_rules(&held, is_lost).await {
            tracing::error!(sandbox = id.as_str(), %error, "cannot tend a sandbox");
            tokio::time::sleep(BACKOFF).await;
        }
    }

    async fn apply_rules(&self, held: &Held<'_>, is_lost: bool) -> Result<()> {
        let Some(Ok(record)) = self.store.sandbox(held.id.clone()).await?.map(|it| self.within_reach(it)) else {
            return Ok(());
        };
        let record = self.own(held, record).await?;
        let has_come = |at: Option<i64>| at.is_some_and(|at| at <= now());
        let (has_ended, is_idle) = (has_come(record.ends_at), record.idle_at <= now());
        match record.state {
            // Whoever was creating or deleting it has given up the lock without finishing.
            State::Creating | State::Deleted => self.destroy(held).await,
            State::Running | State::Paused if is_lost && self.worker.lost().await.contains(&record.id) => {
                self.after_loss(held, &record, true).await
            }
            _ if has_come(record.warn_at) => self.warn_of_expiry(record).await,
            State::Running if !has_ended && has_come(record.lapses_at) && !crate::lifecycle::is_doomed(&record) => {
                let state = record.settings.lease.as_ref().map_or(State::Stopped, stockade_store::Lease::ending);
                self.act_unasked(held, &record, "timeout", to(state, &record)).await
            }
            State::Running | State::Paused | State::Stopped if has_ended || has_come(record.lapses_at) => {
                // Stopping first lets nothing be written between the look and the deletion.
                let may_hold_work = record.settings.workspace.is_some() && !record.settings.ephemeral;
                let record = if may_hold_work { self.enter_state(held, State::Stopped).await? } else { record };
                let why = if has_ended {
                    "ttl"
                } else if record.state == State::Running {
                    "timeout"
                } else {
                    "retention"
                };
                let is_halted = why == "timeout" && record.settings.budget_reached.is_some();
                let state = if is_halted || self.holds_work(&record).await { State::Stopped } else { State::Deleted };
                self.act_unasked(held, &record, why, Change { ends_at: None, lapses_at: None, ..to(state, &record) })
                    .await
            }
            State::Running if is_idle && self.stays_awake(&record).await => self.store.touch(record.id).await,
            State::Running if is_idle => {
                let state = match record.settings.on_idle {
                    OnIdle::Pause => State::Paused,
                    OnIdle::Delete if !self.holds_work(&record).await => State::Deleted,
                    _ => State::Stopped,
                };
                self.act_unasked(held, &record, "idle", Change { only_if_idle: true, ..to(state, &record) }).await
            }
            State::Failed if has_ended || is_idle => {
                self.act_unasked(held, &record, "idle", to(State::Deleted, &record)).await
            }
            State::Running | State::Paused | State::Stopped | State::Failed => Ok(()),
        }
    }

    async fn stays_awake(&self, record: &SandboxRecord) -> bool {
        record.settings.on_idle == OnIdle::Keep
            || self.approvals.holds_caller(&record.id)
            || self.worker.is_busy(&record.id).await
    }
}
