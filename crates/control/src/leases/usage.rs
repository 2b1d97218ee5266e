//! What each running leased sandbox has used over the last hour. It is kept in memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use stockade_api::{Limits, Result, SandboxId, State};
use stockade_worker::Usage;

use crate::{Caller, Control};

const EVERY: Duration = Duration::from_secs(5);
const KEPT: usize = 720;
const AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Timestamp,
    /// In cores, since the sample before.
    pub cpus: f64,
    pub usage: Usage,
}

#[derive(Default)]
pub(crate) struct Samples(Mutex<HashMap<SandboxId, VecDeque<Sample>>>);

impl Control {
    /// Oldest first. There is at least one for a sandbox that runs.
    pub async fn samples(&self, caller: &Caller, id: &str) -> Result<(Limits, Vec<Sample>)> {
        let sandbox = self.get_leased(caller, id).await?.sandbox;
        if sandbox.state == State::Running && !self.samples.0.lock().contains_key(&sandbox.id) {
            self.sample(sandbox.id.clone(), sandbox.created_at).await;
        }
        Ok((sandbox.limits, self.samples.0.lock().get(&sandbox.id).into_iter().flatten().copied().collect()))
    }

    pub(crate) async fn keep_sampling(self) {
        loop {
            tokio::time::sleep(EVERY).await;
            let Ok(running) = self.store.leased(State::Running, true).await else { continue };
            let ids: HashSet<SandboxId> = running.iter().map(|record| record.id.clone()).collect();
            self.samples.0.lock().retain(|id, _| ids.contains(id));
            let sample = |record: stockade_store::SandboxRecord| {
                self.sample(record.id, Timestamp::from_millisecond(record.created_at).unwrap_or_default())
            };
            stream::iter(running).for_each_concurrent(AT_ONCE, sample).await;
        }
    }

    async fn sample(&self, id: SandboxId, created_at: Timestamp) {
        let Ok(usage) = self.worker.usage(&id).await else { return };
        let (mut all, at) = (self.samples.0.lock(), crate::time_now());
        let samples = all.entry(id).or_default();
        let (since, before_ms) = samples.back().map_or((created_at, 0), |last| (last.at, last.usage.cpu_ms));
        let elapsed_ms = (at.as_millisecond() - since.as_millisecond()).max(1);
        samples.push_back(Sample {
            at,
            cpus: usage.cpu_ms.saturating_sub(before_ms) as f64 / elapsed_ms as f64,
            usage,
        });
        samples.drain(..samples.len().saturating_sub(KEPT));
    }
}
