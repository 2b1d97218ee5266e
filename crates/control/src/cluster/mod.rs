//! What control does as one of a cluster's workers. All workers share the store, and each acts only on what it owns.

mod custody;
mod drain;
mod errands;
mod keys;
mod moving;
mod standing;
mod sweep;
mod upkeep;
mod volumes;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(crate) use errands::Errand;
pub use keys::SharedKeys;
pub use moving::Moved;
use parking_lot::Mutex;
use stockade_api::{Code, Error, Result};
use stockade_cluster::{Links, Status};
use stockade_depot::Depot;
use stockade_store::SandboxRecord;
use tokio::sync::Semaphore;

use crate::Control;
use crate::locks::{Held, Locks};

const DEPOSITS_AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Membership {
    pub links: Links,
    /// Not sealed.
    pub depot: Depot,
    /// How long a worker is down before others take over from it.
    pub grace: Duration,
    /// The one that the worker has started with.
    pub authority_pem: String,
}

pub(crate) struct Cluster {
    links: Links,
    depot: Depot,
    standing: standing::Standing,
    is_draining: AtomicBool,
    authority_pem: Mutex<String>,
    /// Held while the worker's copy of a snapshot or a volume comes or goes, by its id.
    files: Locks<String>,
    deposits: Semaphore,
    /// When the files of each stopped sandbox and each snapshot were last asked for.
    needed: Mutex<HashMap<String, Instant>>,
    status: Mutex<Status>,
}

impl Cluster {
    pub fn new(Membership { links, depot, grace, authority_pem }: Membership) -> Self {
        let (is_draining, files, needed, status) = Default::default();
        let (standing, deposits) = (standing::Standing::new(grace), Semaphore::new(DEPOSITS_AT_ONCE));
        Self {
            links,
            depot,
            standing,
            is_draining,
            authority_pem: authority_pem.into(),
            files,
            deposits,
            needed,
            status,
        }
    }

    pub fn grace(&self) -> Duration {
        self.standing.grace
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// What a failure leaves, the sweep removes.
    pub async fn discard(&self, object: &str) {
        if let Err(error) = self.depot.delete(object).await {
            tracing::warn!(object, %error, "cannot remove an object yet");
        }
    }
}

/// For a record of what has happened already, which must outlast an outage of the database.
pub(crate) fn keep_trying<F: Future<Output = Result<()>> + Send>(write: impl Fn() -> F + Send + 'static) {
    tokio::spawn(async move {
        while write().await.is_err_and(|error| error.code == Code::Unavailable) {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    });
}

impl Control {
    /// For whoever is about to act on a sandbox. One that no worker has is claimed only under its lock.
    pub(crate) fn within_reach(&self, record: SandboxRecord) -> Result<SandboxRecord> {
        record.within_reach_of(self.store.worker())
    }

    /// The same for the caller's sandbox that `reference` names.
    pub(crate) async fn reach(&self, caller: &crate::Caller, reference: String) -> Result<SandboxRecord> {
        self.within_reach(self.store.resolve(caller.project.clone(), reference).await?)
    }

    pub(crate) fn owns(&self, record: &SandboxRecord) -> bool {
        record.worker == self.store.worker()
    }

    /// For a snapshot or a volume that is on the worker before it is in the store.
    pub(crate) async fn hold_files(&self, id: &str) -> Option<Held<'_, String>> {
        Some(self.cluster.as_ref()?.files.hold(&id.into()).await)
    }

    /// Before a sandbox starts.
    pub(crate) fn require_open(&self) -> Result<()> {
        if self.cluster.as_ref().is_some_and(Cluster::is_draining) {
            return Err(Error::new(Code::ServerFull, "the worker is draining", "retry shortly").for_another_worker());
        }
        self.require_standing()
    }

    /// One worker does what any could. That two may for a moment does no harm.
    fn is_steward(&self, cluster: &Cluster) -> bool {
        cluster.links.pods.staying().first().is_some_and(|first| first == self.store.worker())
    }

    /// Whether it is this server's turn to send the audit log to its webhook.
    pub fn delivers_audit(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| self.is_steward(cluster))
    }

    /// Nothing outside a cluster.
    pub fn worker_name(&self) -> Option<&str> {
        self.cluster.as_ref().map(|_| self.store.worker())
    }

    pub async fn status(&self) -> Status {
        let known = self.cluster.as_ref().map(|cluster| cluster.status.lock().clone()).unwrap_or_default();
        let (awake, capacity) = (self.worker.awake().await.len(), self.worker.offer().capacity);
        let has_store = self.cluster.as_ref().is_some_and(|cluster| cluster.standing.has_store());
        Status { takes_sandboxes: has_store && self.require_open().is_ok(), awake, capacity, ..known }
    }
}
