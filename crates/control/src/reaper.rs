//! What the server does unasked: reconciling at the start, then timers and lost sandboxes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stockade_api::{OnIdle, Result, SandboxId, State};
use stockade_store::{Change, SandboxRecord, now};
use stockade_worker::Presence;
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
        let mut records = self.store.on_worker(self.worker.offer().worker.clone()).await?;
        // The last server may have ended between storing a policy and applying it.
        for record in records.iter_mut().filter(|record| record.settings.follows.is_some()) {
            if let Some(grant) = self.followed_grant(record).await? {
                record.settings.grant = grant;
                self.store.set_settings(record.id.clone(), &record.settings).await?;
            }
        }
        // A create that was never acknowledged has no owner, and neither has a `run` whose connection is gone.
        let is_kept =
            |it: &&SandboxRecord| matches!(it.state, State::Running | State::Stopped) && !it.settings.ephemeral;
        let kept = records.iter().filter(is_kept).map(blueprint).collect::<Result<_>>()?;
        let found: HashMap<SandboxId, Presence> =
            self.worker.reconcile(kept, Arc::new(self.clone())).await?.into_iter().collect();
        for record in &records {
            let held = self.locks.hold(&record.id).await;
            match (record.state, found.get(&record.id)) {
                (State::Running, Some(Presence::Running)) | (State::Stopped, Some(Presence::DiskOnly)) => {}
                (State::Failed, _) => {}
                (State::Stopped, Some(Presence::Running)) => self.carry_out(&held, State::Stopped).await?,
                (_, Some(presence)) => self.after_loss(&held, record, *presence == Presence::DiskOnly).await?,
                (State::Deleted, None) => self.destroy(&held).await?,
                (_, None) => self.act_unasked(&held, record, "orphaned", to(State::Deleted, record)).await?,
            }
        }
        let adopted = found.values().filter(|presence| **presence == Presence::Running).count();
        tracing::info!(adopted, recorded = records.len(), interrupted, "reconciled");
        Ok(())
    }

    pub(crate) async fn reap(self) {
        // Each sandbox is tended on a task of its own, so a slow one delays no other's deadline.
        let (mut tending, mut swept) = (JoinSet::new(), None::<Instant>);
        loop {
            let due = self.store.due().await.inspect_err(|error| tracing::error!(%error, "cannot read deadlines"));
            let due = due.unwrap_or_default().into_iter().map(|id| (id, false));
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

    async fn tend(self, id: SandboxId, is_lost: bool) {
        let Some(held) = self.locks.try_hold(&id) else { return };
        if let Err(error) = self.apply_rules(&held, is_lost).await {
            tracing::error!(sandbox = id.as_str(), %error, "cannot tend a sandbox");
            tokio::time::sleep(BACKOFF).await;
        }
    }

    async fn apply_rules(&self, held: &Held<'_>, is_lost: bool) -> Result<()> {
        let Some(record) = self.store.sandbox(held.id.clone()).await? else { return Ok(()) };
        let (has_ended, is_idle) = (record.ends_at.is_some_and(|at| at <= now()), record.idle_at <= now());
        match record.state {
            // Whoever was creating or deleting it has given up the lock without finishing.
            State::Creating | State::Deleted => self.destroy(held).await,
            State::Running if is_lost && self.worker.lost().await.contains(&record.id) => {
                self.after_loss(held, &record, true).await
            }
            State::Running | State::Stopped if has_ended => {
                let state = if self.holds_work(&record).await { State::Stopped } else { State::Deleted };
                self.act_unasked(held, &record, "ttl", Change { ends_at: None, ..to(state, &record) }).await
            }
            State::Running
                if is_idle && (self.approvals.holds_command(&record.id) || self.worker.is_busy(&record.id).await) =>
            {
                self.store.touch(record.id).await
            }
            State::Running if is_idle => {
                let keep = record.settings.on_idle == OnIdle::Stop || self.holds_work(&record).await;
                let change =
                    Change { only_if_idle: true, ..to(if keep { State::Stopped } else { State::Deleted }, &record) };
                self.act_unasked(held, &record, "idle", change).await
            }
            State::Failed if has_ended || is_idle => {
                self.act_unasked(held, &record, "idle", to(State::Deleted, &record)).await
            }
            State::Running | State::Stopped | State::Failed => Ok(()),
        }
    }
}
