//! Takes over from workers that Kubernetes has given up, and fences this one before another could take over from it.
//!
//! A takeover needs a suspicion in the store and an outage in Kubernetes, both unbroken for a whole grace. So a worker
//! that finds itself unsuspected, or alive, is safe for a grace from then. It holds its sandboxes still after half of one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Code, Error, Result, random_hex};
use stockade_cluster::Pod;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::Control;

const ASK_EVERY: Duration = Duration::from_secs(1);
const FENCE_EVERY: Duration = Duration::from_millis(100);

pub struct Standing {
    pub grace: Duration,
    /// When the question was asked whose answer last said that this worker is safe.
    confirmed_at: Mutex<Instant>,
    is_retired: watch::Sender<bool>,
    /// The store answered the last question.
    has_store: AtomicBool,
}

/// Of each worker that is down: its suspicion, its outage, and since when both have been seen.
type Suspects = HashMap<String, (String, String, Instant)>;

impl Standing {
    pub fn new(grace: Duration) -> Self {
        Self { grace, confirmed_at: Instant::now().into(), is_retired: Default::default(), has_store: true.into() }
    }

    pub fn has_store(&self) -> bool {
        self.has_store.load(Ordering::Relaxed)
    }

    fn is_fenced(&self) -> bool {
        *self.is_retired.borrow() || self.confirmed_at.lock().elapsed() > self.grace / 2
    }
}

async fn within<T>(time: Duration, question: impl Future<Output = Result<T>>) -> Option<T> {
    timeout(time, question).await.ok()?.ok()
}

impl Control {
    /// A worker that is fenced does nothing, and lets nothing out.
    pub fn require_standing(&self) -> Result<()> {
        if !self.cluster.as_ref().is_some_and(|cluster| cluster.standing.is_fenced()) {
            return Ok(());
        }
        let message = format!("worker {} is cut off from its cluster", self.store.worker());
        Err(Error { elsewhere: Some(Box::default()), ..Error::new(Code::Unavailable, message, "retry shortly") })
    }

    /// Returns once the cluster has gone on without this worker, and nothing of its sandboxes is left here.
    pub async fn until_retired(&self) -> Error {
        let Some(cluster) = &self.cluster else { return std::future::pending().await };
        let _ = cluster.standing.is_retired.subscribe().wait_for(|is_retired| *is_retired).await;
        for (id, _) in self.worker.stock().await.unwrap_or_default().sandboxes {
            if let Err(error) = self.worker.delete(&id).await {
                tracing::error!(sandbox = id.as_str(), %error, "cannot remove a sandbox that is another's now");
            }
        }
        Error::new(
            Code::Unavailable,
            "the cluster has taken over from this worker",
            "start it again, and it joins as a new one",
        )
    }

    pub(crate) async fn keep_standing(self) {
        let Some(cluster) = &self.cluster else { return };
        tokio::join!(self.keep_confirming(cluster), self.keep_fencing(cluster), self.keep_watching(cluster));
    }

    async fn keep_confirming(&self, cluster: &Cluster) {
        let (standing, me) = (&cluster.standing, self.store.worker());
        let patience = standing.grace / 8;
        loop {
            let asked = Instant::now();
            let is_alive = || async {
                within(patience, cluster.links.pods.look_up(me))
                    .await
                    .flatten()
                    .is_some_and(|it| it.serving_at().is_some())
            };
            let own =
                within(patience, self.store.workers()).await.map(|all| all.into_iter().find(|(name, _)| name == me));
            standing.has_store.store(own.is_some(), Ordering::Relaxed);
            let is_safe = match own {
                Some(None) => return standing.is_retired.send_modify(|it| *it = true),
                Some(Some((_, None))) => true,
                Some(Some(_)) => is_alive().await && within(patience, self.store.clear_suspicion()).await == Some(true),
                // After a gap it may have been retired, which only the store can tell.
                None => is_alive().await && !standing.is_fenced(),
            };
            if is_safe {
                *standing.confirmed_at.lock() = asked;
            }
            sleep(ASK_EVERY.min(patience)).await;
        }
    }

    async fn keep_fencing(&self, cluster: &Cluster) {
        let mut was_fenced = false;
        loop {
            let is_fenced = cluster.standing.is_fenced();
            if is_fenced != was_fenced {
                tracing::warn!(is_fenced, "this worker's standing has changed");
            }
            if is_fenced {
                // Again and again, since a start or a snapshot may have been under way.
                self.worker.hold_all(true).await;
            } else if was_fenced {
                // It may wait for a disk, and must not keep the next fence waiting.
                let is_fenced_again = async {
                    while !cluster.standing.is_fenced() {
                        sleep(FENCE_EVERY).await;
                    }
                };
                tokio::select! {
                    () = self.worker.hold_all(false) => {}
                    () = is_fenced_again => {}
                }
            }
            was_fenced = is_fenced;
            sleep(FENCE_EVERY).await;
        }
    }

    async fn keep_watching(&self, cluster: &Cluster) {
        let mut suspects = Suspects::new();
        loop {
            sleep(ASK_EVERY).await;
            if !cluster.standing.is_fenced()
                && let Err(error) = self.watch_others(cluster, &mut suspects).await
            {
                tracing::debug!(%error, "cannot look after the other workers");
            }
        }
    }

    async fn watch_others(&self, cluster: &Cluster, suspects: &mut Suspects) -> Result<()> {
        let (pods, workers) = (&cluster.links.pods, self.store.workers().await?);
        suspects.retain(|suspect, _| workers.iter().any(|(name, _)| name == suspect) && !pods.is_alive(suspect));
        for (name, suspicion) in
            workers.into_iter().filter(|(name, _)| name != self.store.worker() && !pods.is_alive(name))
        {
            let Some(outage) = Pod::outage(pods.look_up(&name).await?.as_ref()) else { continue };
            let Some(suspicion) = suspicion else {
                self.store.suspect(name, random_hex(8)?).await?;
                continue;
            };
            let since = suspects.get(&name).filter(|it| (&it.0, &it.1) == (&suspicion, &outage)).map(|it| it.2);
            match since {
                None => drop(suspects.insert(name, (suspicion, outage, Instant::now()))),
                Some(since) if since.elapsed() < cluster.standing.grace => {}
                // The answer above was asked for before the grace was over.
                Some(_) if Pod::outage(pods.look_up(&name).await?.as_ref()) != Some(outage) => {}
                Some(_) => {
                    if self.store.retire(Some((name.clone(), suspicion))).await? {
                        tracing::warn!(worker = name, "a worker is lost, and the cluster takes over from it");
                        self.salvage_all().await?;
                    }
                }
            }
        }
        Ok(())
    }
}
