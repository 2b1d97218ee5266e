use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use stockade_api::SandboxId;
use stockade_runtime::Counters;

use super::LocalWorker;
use super::sandbox::Sandbox;
use crate::{Meters, Reading, Spent, blocking};

/// An agent that is slower holds up nobody's metering.
const ANSWER_WITHIN: Duration = Duration::from_millis(250);

impl Sandbox {
    fn counters(&self) -> Option<Counters> {
        self.instance.of_machine(|machine| machine.counters())
    }

    async fn reading(&self, counters: Option<Counters>) -> Option<Reading> {
        if let Some(Counters { cpu_ns, memory_bytes }) = counters {
            return Some(Reading { cpu_ns, memory_bytes, is_self_reported: false });
        }
        let usage = tokio::time::timeout(ANSWER_WITHIN, self.guest().ok()?.usage()).await.ok()?.ok()?;
        let memory_bytes = usage.memory_bytes.min(self.blueprint.limits.memory_mib << 20);
        Some(Reading { cpu_ns: usage.cpu_ms.saturating_mul(1_000_000), memory_bytes, is_self_reported: true })
    }
}

#[async_trait]
impl Meters for LocalWorker {
    async fn awake(&self) -> Vec<SandboxId> {
        let mut awake: Vec<_> = self.isolates.lock().keys().cloned().collect();
        awake.extend(
            self.sandboxes.lock().iter().filter(|(_, it)| it.instance.link().is_some()).map(|(id, _)| id.clone()),
        );
        awake
    }

    async fn readings(&self, ids: Vec<SandboxId>) -> Vec<(SandboxId, Reading)> {
        let found: Vec<_> = ids.iter().filter_map(|id| self.find(id).ok()).collect();
        let counted = blocking(move || found.into_iter().map(|it| (it.counters(), it)).collect::<Vec<_>>()).await;
        let readings = counted.unwrap_or_default().into_iter().map(|(counters, sandbox)| async move {
            Some((sandbox.blueprint.id.clone(), sandbox.reading(counters).await?))
        });
        let of_isolates = ids.iter().filter_map(|id| Some((id.clone(), self.isolate(id)?.reading())));
        join_all(readings).await.into_iter().flatten().chain(of_isolates).collect()
    }

    async fn last_reading(&self, id: &SandboxId) -> Option<Reading> {
        if let Some(isolate) = self.isolate(id) {
            isolate.network.egress.report(true).await;
            return Some(isolate.reading());
        }
        let sandbox = self.find(id).ok()?;
        sandbox.network.egress.report(true).await;
        sandbox.reading(sandbox.counters()).await
    }

    async fn spent(&self, id: &SandboxId, with_peak: bool) -> Option<Spent> {
        if let Some(isolate) = self.isolate(id) {
            return Some(isolate.spent());
        }
        self.find(id).ok()?.instance.of_machine(|machine| {
            Some(Spent {
                cpu_ns: machine.cpu_ns()?,
                peak_memory_bytes: with_peak.then(|| machine.peak_memory_bytes()).flatten(),
            })
        })
    }
}
