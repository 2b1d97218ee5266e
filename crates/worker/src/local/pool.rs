//! Sandboxes started ahead of need. One that is taken never comes back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use stockade_api::{Limits, Result, SandboxId, Tier};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::instance::{Factory, Fittings, Instance};
use super::sandbox::Parts;
use super::startup;
use crate::Startup;
use crate::guest::Guest;
use crate::images::Fitted;

/// A refill waits this long, so that it does not compete with the first command of the sandbox just taken.
const COURTESY: Duration = Duration::from_millis(5);
/// The same on gVisor, where a command takes that much longer to start.
const GVISOR_COURTESY: Duration = Duration::from_millis(150);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    tier: Tier,
    factory: Arc<Factory>,
    size: usize,
    limits: Limits,
    /// Without one, it has the `host` template.
    image: Option<Arc<Fitted>>,
    startup: Startup,
    ready: Mutex<VecDeque<Instance>>,
    /// Held while one is made.
    making: tokio::sync::Mutex<()>,
    taken: Notify,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Pool {
    pub fn new(
        tier: Tier,
        factory: Arc<Factory>,
        size: usize,
        limits: Limits,
        image: Option<Arc<Fitted>>,
        startup: Startup,
    ) -> Self {
        let (ready, making, taken, closing, tasks) = Default::default();
        Self(Arc::new(Shared { tier, factory, size, limits, image, startup, ready, making, taken, closing, tasks }))
    }

    pub fn start(&self) {
        self.0.tasks.spawn(refill(self.0.clone()));
    }

    pub async fn take(&self, limits: &Limits) -> Option<Instance> {
        if *limits != self.0.limits {
            return None;
        }
        loop {
            let instance = self.0.ready.lock().pop_front()?;
            self.0.taken.notify_one();
            let has_failed = match self.0.startup.start.as_ref().and_then(|_| self.0.guest(&instance).ok()) {
                Some(guest) => startup::start_failure(&guest).await.is_some(),
                None => false,
            };
            if !has_failed && instance.link().is_some_and(|link| !link.is_closed()) {
                return Some(instance);
            }
            self.0.tasks.spawn(instance.discard());
        }
    }

    /// Replaces all that were begun before this call.
    pub async fn renew(&self) {
        let _making = self.0.making.lock().await;
        self.empty().await;
        self.0.taken.notify_one();
    }

    pub async fn drain(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.empty().await;
    }

    async fn empty(&self) {
        let ready = std::mem::take(&mut *self.0.ready.lock());
        join_all(ready.into_iter().map(Instance::discard)).await;
    }
}

impl Shared {
    fn parts(&self) -> Parts {
        Parts { image: self.image.clone(), workspace: None }
    }

    fn guest(&self, instance: &Instance) -> Result<Guest> {
        Guest::new(SandboxId::random()?, instance.link(), self.parts().defaults(&self.factory.template).into())
    }

    /// Nothing serves its network until it is taken.
    async fn make(&self) -> Result<Instance> {
        self.factory.require_space()?;
        let fittings = Fittings::new(&self.parts(), &Default::default(), Default::default()).on(self.tier);
        let instance = self.factory.create(self.limits, fittings).await?;
        let start = async {
            if self.tier == Tier::Gvisor {
                startup::rehearse(self.guest(&instance)?).await?;
                instance.link().inspect(|link| link.hint(&stockade_wire::Request::Expect));
            }
            startup::run(&self.guest(&instance)?, &self.startup, &Default::default()).await
        };
        if let Some(Err(error)) = self.closing.run_until_cancelled(start).await {
            instance.discard().await;
            return Err(error);
        }
        Ok(instance)
    }
}

async fn refill(pool: Arc<Shared>) {
    while !pool.closing.is_cancelled() {
        if pool.ready.lock().len() >= pool.size {
            pool.closing.run_until_cancelled(pool.taken.notified()).await;
            tokio::time::sleep(if pool.tier == Tier::Gvisor { GVISOR_COURTESY } else { COURTESY }).await;
            continue;
        }
        let making = pool.making.lock().await;
        let made = pool.make().await.map(|instance| pool.ready.lock().push_back(instance));
        drop(making);
        if let Err(error) = made {
            tracing::warn!(%error, "cannot refill the warm pool");
            pool.closing.run_until_cancelled(tokio::time::sleep(AFTER_FAILURE)).await;
        }
    }
}
