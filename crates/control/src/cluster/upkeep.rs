//! What a worker does unasked in a cluster: it catches up with other workers' changes, stores what has stopped, and mends
//! what an outage of the database has left half done.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use stockade_api::{Result, SandboxId, State, Tier};
use stockade_store::{Holding, NO_WORKER};
use stockade_worker::Stock;
use tokio::task::JoinSet;

use super::Cluster;
use crate::Control;
use crate::locks::Held;

const OFTEN: Duration = Duration::from_secs(2);
const SELDOM: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// The files of a stopped sandbox or a snapshot stay at least this long after they were asked for.
const NEEDED_FOR: Duration = Duration::from_secs(600);
const EVICTED_AT_ONCE: usize = 16;

/// What the worker has, if anything, is not what the store says.
fn is_amiss(Holding { state, is_stored, .. }: &Holding, here: Option<State>) -> bool {
    match (*state, here) {
        (State::Stopped, None | Some(State::Stopped)) => !is_stored,
        // Its memory may be saved.
        (State::Failed, None) | (State::Paused, Some(State::Stopped)) => false,
        (state, here) => Some(state) != here,
    }
}

impl Control {
    pub(crate) async fn keep_up(self) {
        let Some(cluster) = &self.cluster else { return };
        let (mut tending, mut policies) = (JoinSet::new(), None);
        let often = async {
            while self.next_round(OFTEN).await {
                self.known_secrets.forget_all();
                while tending.try_join_next().is_some() {}
                report(self.compare(cluster, &mut tending).await);
            }
        };
        let of_policies = async {
            while self.next_round(OFTEN).await {
                let Ok(stamp) = self.store.policies_stamp().await else { continue };
                if policies != Some(stamp) && self.follow_stored(None).await.is_ok() {
                    policies = Some(stamp);
                }
            }
        };
        let of_volumes = async {
            while self.next_round(OFTEN).await {
                report(self.put_volumes_away(None).await);
            }
        };
        let seldom = async {
            while self.next_round(SELDOM).await {
                report(self.read_keys().await.and(self.drop_copies(cluster).await).and(self.take_stock().await));
                if self.is_steward(cluster) {
                    report(self.audit.deposit_ended().await);
                }
            }
        };
        let sweep = async {
            let mut unneeded = HashSet::new();
            while self.next_round(SWEEP_EVERY).await {
                report(self.tidy_images().await.and(self.sweep_storage(cluster, &mut unneeded).await));
            }
        };
        // It may have to fetch templates first, which nothing else should wait for.
        let of_pools = async {
            loop {
                let turn = self.naming.lock().await;
                report(self.keep_warm().await);
                drop(turn);
                self.next_round(SELDOM).await;
            }
        };
        tokio::join!(often, of_policies, of_pools, of_volumes, seldom, sweep);
    }

    /// Waits also for as long as the worker is fenced.
    async fn next_round(&self, after: Duration) -> bool {
        tokio::time::sleep(after).await;
        while self.require_standing().is_err() {
            tokio::time::sleep(OFTEN).await;
        }
        true
    }

    async fn compare(&self, cluster: &Cluster, tending: &mut JoinSet<()>) -> Result<()> {
        let (mut holdings, stock) = (self.store.holdings().await?, self.worker.stock().await?);
        cluster.status.lock().memory_used = stock.memory_used;
        let mut here: HashMap<_, _> = stock.sandboxes.into_iter().collect();
        holdings.sort_by_key(|it| it.used_at);
        cluster.needed.lock().retain(|_, at| at.elapsed() < NEEDED_FOR);
        let (mut amiss, mut spare) = (Vec::new(), Vec::new());
        for holding in holdings {
            let found = here.remove(&holding.id);
            if is_amiss(&holding, found) {
                amiss.push(holding.id);
            } else if holding.is_stored
                && found.is_some()
                && stock.is_short_of_room
                && !cluster.needed.lock().contains_key(holding.id.as_str())
            {
                spare.push(holding.id);
            }
        }
        let spare = spare.into_iter().take(EVICTED_AT_ONCE).map(|id| (id, true));
        for (id, is_spare) in amiss.into_iter().chain(here.into_keys()).map(|id| (id, false)).chain(spare) {
            let control = self.clone();
            tending.spawn(async move {
                if let Some(held) = control.locks.try_hold(&id) {
                    report(control.mend(&held, is_spare).await);
                }
            });
        }
        if self.is_steward(cluster) {
            self.salvage_all().await?;
            for id in self.store.due(NO_WORKER).await? {
                tending.spawn(self.clone().tend(id, false));
            }
        }
        Ok(())
    }

    /// Has the worker follow the store, now that nothing else is changing either.
    async fn mend(&self, held: &Held<'_>, is_spare: bool) -> Result<()> {
        let id: &SandboxId = &held.id;
        let Some(record) = self.store.sandbox(id.clone()).await?.filter(|it| self.owns(it)) else {
            return self.worker.delete(id).await;
        };
        let is_ephemeral = record.settings.ephemeral;
        match (record.state, self.worker.state_of(id).await) {
            (State::Creating | State::Deleted, _) => self.destroy(held).await,
            (State::Failed, _) => self.worker.delete(id).await,
            (State::Stopped, Some(State::Running | State::Paused)) => self.worker.stop(id).await,
            (State::Stopped, Some(_)) if record.is_stored && is_spare => self.worker.delete(id).await,
            (State::Stopped, _) if record.is_stored => Ok(()),
            (State::Stopped, Some(_)) => self.put_away(held).await,
            (_, None) if is_ephemeral => self.destroy(held).await,
            (_, None) => self.store.release(record).await.map(drop),
            // A wake was recorded, although that seemed to fail.
            (State::Running, Some(State::Stopped)) if record.copy.is_some() => {
                self.act_unasked(held, &record, "lost", crate::lifecycle::to(State::Stopped, &record)).await
            }
            (State::Running, Some(State::Stopped)) if !is_ephemeral => self.after_loss(held, &record, true).await,
            (State::Running, Some(State::Paused)) => self.worker.set_paused(id, false).await,
            (State::Paused, Some(State::Running)) => self.worker.set_paused(id, true).await,
            _ => Ok(()),
        }
    }

    /// Removes the worker's copies of snapshots that are gone, and of volumes that are gone or another's.
    async fn drop_copies(&self, cluster: &Cluster) -> Result<()> {
        let Stock { snapshots, volumes, is_short_of_room, .. } = self.worker.stock().await?;
        // With the locks, whatever was being made or fetched has its record by now.
        let snapshots =
            Vec::from_iter(snapshots.iter().filter_map(|id| Some((id, cluster.files.try_hold(&id.to_string())?))));
        let volumes = Vec::from_iter(volumes.iter().filter_map(|id| cluster.files.try_hold(id)));
        let ids = snapshots.iter().map(|(_, held)| held).chain(&volumes).map(|held| held.id.clone());
        let kept = self.store.kept_here(ids.collect()).await?;
        let is_spare = |id: &String| is_short_of_room && !cluster.needed.lock().contains_key(id);
        for (id, _) in snapshots.iter().filter(|(_, held)| !kept.contains(&held.id) || is_spare(&held.id)) {
            self.worker.delete_snapshot(id).await?;
        }
        for held in volumes.iter().filter(|held| !kept.contains(&held.id)) {
            self.worker.delete_volume(&held.id).await?;
        }
        Ok(())
    }

    /// Notes what placement goes by.
    pub(crate) async fn take_stock(&self) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let mut tiers = Vec::new();
        for tier in [Tier::Isolate, Tier::Container, Tier::Gvisor, Tier::Microvm] {
            tiers.extend(self.worker.check_tier(tier).await.ok().map(|_| tier));
        }
        let (Stock { images, memory_used, .. }, free_gpus) =
            (self.worker.stock().await?, self.free_gpus().await?.len());
        let images: HashSet<String> = images.iter().map(ToString::to_string).collect();
        let cached = self.store.templates(None).await?.into_iter().filter(|it| images.contains(&it.content));
        let templates = cached.map(|it| it.template.name).collect();
        *cluster.status.lock() =
            stockade_cluster::Status { tiers, free_gpus, templates, memory_used, ..Default::default() };
        Ok(())
    }
}

fn report(done: Result<()>) {
    if let Err(error) = done {
        tracing::warn!(%error, "upkeep has failed, and will be tried again");
    }
}
