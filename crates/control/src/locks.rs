//! Makes the changes to one sandbox's state take turns in this process. The store's compare-and-swap backs it up.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stockade_api::SandboxId;
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Locks(Mutex<HashMap<SandboxId, Arc<tokio::sync::Mutex<()>>>>);

/// Proof that its holder may change this sandbox's state.
pub struct Held<'a> {
    locks: &'a Locks,
    pub id: SandboxId,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Locks {
    pub async fn hold(&self, id: &SandboxId) -> Held<'_> {
        let lock = self.0.lock().entry(id.clone()).or_default().clone();
        Held { locks: self, id: id.clone(), guard: Some(lock.lock_owned().await) }
    }

    pub fn try_hold(&self, id: &SandboxId) -> Option<Held<'_>> {
        let guard = self.0.lock().entry(id.clone()).or_default().clone().try_lock_owned().ok()?;
        Some(Held { locks: self, id: id.clone(), guard: Some(guard) })
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        self.guard = None;
        if locks.get(&self.id).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(&self.id);
        }
    }
}
