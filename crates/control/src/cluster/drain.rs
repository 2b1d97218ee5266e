//! Empties a worker that is about to end.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use stockade_api::{Result, SandboxId, State};
use stockade_store::Change;

use crate::lifecycle::to;
use crate::{Caller, Control};

const ROUND: Duration = Duration::from_millis(250);
const AT_ONCE: usize = 8;

impl Control {
    /// Persistent sandboxes are stopped and stored, each as soon as it is not busy. After `patience` they are even so, and
    /// the rest end. It goes on for as long as the store or the storage fails.
    pub async fn drain(&self, patience: Duration) {
        let Some(cluster) = &self.cluster else { return };
        cluster.is_draining.store(true, Ordering::Relaxed);
        let began = Instant::now();
        loop {
            match self.hand_over_all(began.elapsed() >= patience).await {
                Ok(true) => return tracing::info!("drained"),
                Ok(false) => tokio::time::sleep(ROUND).await,
                Err(error) => {
                    tracing::warn!(%error, "cannot finish draining yet");
                    tokio::time::sleep(super::RETRY_AFTER).await;
                }
            }
        }
    }

    /// Says whether nothing is left.
    async fn hand_over_all(&self, is_overdue: bool) -> Result<bool> {
        let holdings = self.store.holdings().await?;
        if holdings.is_empty() {
            self.put_volumes_away(None).await?;
            return Ok(self.store.volumes_to_store().await?.is_empty());
        }
        let turns = Vec::from_iter(holdings.into_iter().map(|it| self.hand_over(it.id, is_overdue)));
        let outcomes: Vec<_> = stream::iter(turns).buffer_unordered(AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<()>>().map(|()| false)
    }

    async fn hand_over(&self, id: SandboxId, is_overdue: bool) -> Result<()> {
        let Some(held) = self.locks.try_hold(&id) else { return Ok(()) };
        let Some(record) = self.store.sandbox(id).await?.filter(|it| self.owns(it)) else { return Ok(()) };
        match record.state {
            State::Creating | State::Deleted => return self.destroy(&held).await,
            State::Running | State::Paused => {
                let is_kept = self.outlives_its_processes(&record).await;
                if !is_overdue && (!is_kept || record.state == State::Running && self.worker.is_busy(&record.id).await)
                {
                    return Ok(());
                } else if record.settings.ephemeral {
                    drop(held);
                    return self.delete_by_id(&Caller::system(record.project), &record.id).await;
                }
                let failed = Change { failure: Some("its worker was drained".into()), ..to(State::Failed, &record) };
                self.act_unasked(&held, &record, "drain", if is_kept { to(State::Stopped, &record) } else { failed })
                    .await?;
            }
            State::Stopped | State::Failed => {}
        }
        drop(held);
        self.put_volumes_away(Some(&record)).await?;
        match self.let_go(&self.locks.hold(&record.id).await).await {
            // A request has had its turn meanwhile.
            Err(error) if error.code == stockade_api::Code::SandboxNotFound || error.elsewhere.is_some() => Ok(()),
            done => done,
        }
    }

    /// Comes last. What it still owns counts as lost.
    pub(crate) async fn leave(&self) {
        if self.cluster.is_some()
            && let Err(error) = self.store.retire(None).await
        {
            tracing::warn!(%error, "cannot leave the cluster, which will find this worker lost");
        }
    }
}
