//! Sandboxes started ahead of need. One that is taken never comes back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use stockade_api::Limits;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::instance::{Factory, Fittings, Instance};

/// A refill waits this long, so that it does not compete with the first command of the sandbox just taken.
const COURTESY: Duration = Duration::from_millis(5);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    factory: Arc<Factory>,
    size: usize,
    limits: Limits,
    ready: Mutex<VecDeque<Instance>>,
    taken: Notify,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Pool {
    pub fn new(factory: Arc<Factory>, size: usize, limits: Limits) -> Self {
        let (ready, taken, closing, tasks) = Default::default();
        Self(Arc::new(Shared { factory, size, limits, ready, taken, closing, tasks }))
    }

    pub fn start(&self) {
        self.0.tasks.spawn(refill(self.0.clone()));
    }

    pub fn take(&self, limits: &Limits) -> Option<Instance> {
        if *limits != self.0.limits {
            return None;
        }
        loop {
            let instance = self.0.ready.lock().pop_front()?;
            self.0.taken.notify_one();
            if instance.link().is_some_and(|link| !link.is_closed()) {
                return Some(instance);
            }
            self.0.tasks.spawn(instance.discard());
        }
    }

    pub async fn drain(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        let ready = std::mem::take(&mut *self.0.ready.lock());
        join_all(ready.into_iter().map(Instance::discard)).await;
    }
}

async fn refill(pool: Arc<Shared>) {
    while !pool.closing.is_cancelled() {
        if pool.ready.lock().len() >= pool.size {
            pool.closing.run_until_cancelled(pool.taken.notified()).await;
            tokio::time::sleep(COURTESY).await;
            continue;
        }
        let made = async {
            pool.factory.require_space()?;
            pool.factory.create(pool.limits, Fittings::default()).await
        };
        match made.await {
            Ok(instance) => pool.ready.lock().push_back(instance),
            Err(error) => {
                tracing::warn!(%error, "cannot refill the warm pool");
                pool.closing.run_until_cancelled(tokio::time::sleep(AFTER_FAILURE)).await;
            }
        }
    }
}
