//! Makes the changes to one sandbox's state take turns in this process. The store's compare-and-swap backs it up.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stockade_api::SandboxId;
use tokio::sync::OwnedMutexGuard;

pub struct Locks<K: Key = SandboxId>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<()>>>>);

/// Proof that its holder may change this sandbox's state.
pub struct Held<'a, K: Key = SandboxId> {
    locks: &'a Locks<K>,
    pub id: K,
    guard: Option<OwnedMutexGuard<()>>,
}

pub trait Key: Clone + Eq + std::hash::Hash {}

impl<K: Clone + Eq + std::hash::Hash> Key for K {}

impl<K: Key> Default for Locks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Key> Locks<K> {
    pub async fn hold(&self, id: &K) -> Held<'_, K> {
        let lock = self.0.lock().entry(id.clone()).or_default().clone();
        Held { locks: self, id: id.clone(), guard: Some(lock.lock_owned().await) }
    }

    pub fn try_hold(&self, id: &K) -> Option<Held<'_, K>> {
        let guard = self.0.lock().entry(id.clone()).or_default().clone().try_lock_owned().ok()?;
        Some(Held { locks: self, id: id.clone(), guard: Some(guard) })
    }
}

impl<K: Key> Drop for Held<'_, K> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        self.guard = None;
        if locks.get(&self.id).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(&self.id);
        }
    }
}
