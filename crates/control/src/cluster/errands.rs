//! What one worker asks of another, for a request that concerns more than its own sandboxes.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockade_api::{Code, Error, Name, Result, SandboxId};
use stockade_cluster::ERRAND_PATH;

use crate::{Caller, Control};

/// Workers of two releases run side by side, so none of these may change its meaning.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Gives each one's disk and whether it awaits review.
    Measure(Vec<SandboxId>),
    /// Writes its usage down.
    Meter(SandboxId),
    /// Gives each one's usage in so many last seconds.
    Recent(Vec<SandboxId>, usize),
    /// Gives the worker's counts of operations.
    Counts,
    FollowPolicy {
        project: Name,
        name: Name,
    },
    /// Gives the sandbox, if it goes or would.
    Prune {
        project: Name,
        actor: String,
        id: SandboxId,
        before: i64,
        dry_run: bool,
    },
    VoidTickets(String),
    ForgetSecrets(Name),
    /// Says whether the encryption key in its file is the one by this name.
    HasKey(String),
    ReadKeys,
}

impl Errand {
    /// A listing does without a worker that is slow. A change waits for its sandboxes' locks.
    fn patience(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::FollowPolicy { .. } | Self::Prune { .. } | Self::ReadKeys) {
            120
        } else {
            4
        })
    }
}

impl Control {
    pub(crate) async fn ask_worker<T: DeserializeOwned>(&self, worker: &str, errand: &Errand) -> Result<T> {
        let cluster = self.cluster.as_ref().ok_or_else(|| Error::internal("this server is in no cluster"))?;
        Box::pin(cluster.links.ask(worker, ERRAND_PATH, json!(errand).to_string().into(), errand.patience())).await
    }

    /// Every other worker that is alive, each with its answer.
    pub(crate) async fn ask_others<T: DeserializeOwned>(&self, errand: Errand) -> Vec<(String, Result<T>)> {
        let mut others = self.cluster.as_ref().map(|cluster| cluster.links.pods.alive()).unwrap_or_default();
        others.retain(|name| name != self.store.worker());
        let answers = join_all(others.iter().map(|name| self.ask_worker(name, &errand))).await;
        others.into_iter().zip(answers).collect()
    }

    /// One that misses it catches up by itself within seconds.
    pub(crate) async fn tell_others(&self, errand: Errand) -> Result<()> {
        self.ask_others::<()>(errand).await.into_iter().try_for_each(|(_, done)| done).map_err(|error| {
            let hint = "that worker catches up within seconds of being back; repeat the call to be sure".into();
            Error { message: format!("the change is stored, but {}", error.message), hint, ..error }
        })
    }

    /// Asks each sandbox's worker, but for this one. Those whose workers do not answer are left out.
    pub(crate) async fn ask_about<T: DeserializeOwned>(
        &self,
        sandboxes: Vec<(String, SandboxId)>,
        errand: impl Fn(Vec<SandboxId>) -> Errand,
    ) -> HashMap<SandboxId, T> {
        let mut by_worker = HashMap::<_, Vec<_>>::new();
        for (worker, id) in sandboxes.into_iter().filter(|(worker, _)| worker != self.store.worker()) {
            by_worker.entry(worker).or_default().push(id);
        }
        let errands = Vec::from_iter(by_worker.into_iter().map(|(worker, ids)| (worker, errand(ids))));
        let answers =
            join_all(errands.iter().map(|(worker, errand)| self.ask_worker::<Vec<(SandboxId, T)>>(worker, errand)))
                .await;
        answers.into_iter().flatten().flatten().collect()
    }

    /// The caller has seen a worker's certificate.
    pub async fn run_errand(&self, json: &[u8]) -> Result<Value> {
        let unknown = |error| {
            Error::new(
                Code::Unsupported,
                format!("the worker does not know this errand: {error}"),
                "finish upgrading the cluster",
            )
        };
        let errand = serde_json::from_slice(json).map_err(unknown)?;
        self.to_the_end(async move |control| {
            Ok(match errand {
                Errand::Measure(ids) => json!(control.measure_own(ids).await),
                Errand::Meter(id) => json!(control.meter_own(&id).await?),
                Errand::Recent(ids, seconds) => {
                    json!(Vec::from_iter(ids.iter().map(|id| (id, control.gauges.recent(id, seconds)))))
                }
                Errand::Counts => json!(control.counts.all()),
                Errand::FollowPolicy { project, name } => json!(control.follow_stored(Some((&project, &name))).await?),
                Errand::Prune { project, actor, id, before, dry_run } => {
                    json!(control.prune_own(&Caller::visitor(project, &actor), &id, before, dry_run).await?)
                }
                Errand::VoidTickets(key) => json!(control.void_tickets(&key)),
                Errand::ForgetSecrets(project) => json!(control.known_secrets.forget(&project)),
                Errand::HasKey(name) => json!(control.has_next_key(&name)),
                Errand::ReadKeys => json!(control.read_keys().await?),
            })
        })
        .await
    }
}
