//! What operators watch: the log line, the counts and the span of each operation.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use stockade_api::{Name, Result, SandboxId, State, Usage};
use stockade_store::Intent;

use crate::operation::Operation;
use crate::{Caller, Control};

pub const BUCKETS_S: [f64; 10] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0, 600.0];

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Timing {
    /// How many took no longer than each of [`BUCKETS_S`].
    pub within: [u64; BUCKETS_S.len()],
    pub sum_s: f64,
    pub outcomes: BTreeMap<String, u64>,
}

/// By project and kind, since the server started.
#[derive(Default)]
pub struct Counts(Mutex<BTreeMap<(Name, &'static str), Timing>>);

/// A project, a kind of operation, and how those went.
pub type Counted = (Name, String, Timing);

impl Counts {
    pub fn all(&self) -> Vec<Counted> {
        self.0
            .lock()
            .iter()
            .map(|((project, kind), timing)| (project.clone(), (*kind).into(), timing.clone()))
            .collect()
    }
}

type CountByState = Vec<(State, u64)>;

pub struct Metrics {
    /// In a cluster, each with its worker.
    pub operations: Vec<(Option<String>, Counted)>,
    /// Each with its cost, and how many sandboxes it has in each state.
    pub projects: Vec<(Name, Usage, f64, CountByState)>,
    pub approvals_waiting: usize,
    /// For the administrator.
    pub audit: Option<AuditMetrics>,
}

pub struct AuditMetrics {
    pub records: u64,
    pub is_writable: bool,
}

impl Control {
    pub(crate) fn observe(&self, operation: &Operation, outcome: &str) {
        let Intent { project, actor, kind, sandbox, detail, .. } = &operation.intent;
        let (sandbox, took) = (sandbox.as_ref().map(SandboxId::as_str), operation.began.elapsed());
        let micros = took.as_micros() as u64;
        tracing::info!(kind, project = project.as_str(), actor, sandbox, detail, outcome, micros, "operation");

        let class = match outcome {
            "exit 0" => "ok",
            other if other.starts_with("exit ") => "exit_nonzero",
            other => other,
        };
        if let Some(spans) = &self.settings.spans {
            let is_error = !["ok", "detached", "in_use"].contains(&class);
            operation.span(outcome, is_error).map(|span| spans.try_send(span).is_ok());
        }
        let mut counts = self.counts.0.lock();
        let (timing, seconds) = (counts.entry((project.clone(), kind)).or_default(), took.as_secs_f64());
        timing.within.iter_mut().zip(BUCKETS_S).for_each(|(count, most)| *count += u64::from(seconds <= most));
        timing.sum_s += seconds;
        *timing.outcomes.entry(class.into()).or_default() += 1;
    }

    /// Of the projects that the caller oversees.
    pub async fn metrics(&self, caller: Caller) -> Result<Metrics> {
        let projects = self.store.project_totals().await?.into_iter().filter(|(project, ..)| caller.oversees(project));
        let priced =
            |(project, usage, states)| (project, Usage::clone(&usage), self.settings.rates.total_usd(&usage), states);
        let own = (self.worker_name().map(String::from), self.counts.all());
        let others = self
            .ask_others(crate::cluster::Errand::Counts)
            .await
            .into_iter()
            .map(|(worker, it)| (Some(worker), it.unwrap_or_default()));
        let operations = [own]
            .into_iter()
            .chain(others)
            .flat_map(|(worker, all)| all.into_iter().map(move |it| (worker.clone(), it)));
        let operations = operations.filter(|(_, (project, ..))| caller.oversees(project)).collect();
        let approvals_waiting = self.list_approvals(&caller).await?.items.len();
        Ok(Metrics {
            operations,
            projects: projects.map(priced).collect(),
            approvals_waiting,
            audit: caller.is_admin.then(|| AuditMetrics {
                records: self.audit.extent().head.seq,
                is_writable: self.audit.require_sound().is_ok(),
            }),
        })
    }
}
