//! Writes metrics in Prometheus's text format.

use std::fmt::{Display, Write};

use stockade_api::{State, Usage};
use stockade_control::{AuditMetrics, BUCKETS_S, Metrics};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, its help, and its value.
type Counter = (&'static str, &'static str, fn(&Usage) -> f64);

const COUNTERS: [Counter; 11] = [
    ("running_seconds", "Time that sandboxes ran", |it| it.running_s),
    ("cpu_active_seconds", "CPU time used", |it| it.cpu_active_s),
    ("cpu_provisioned_seconds", "The CPU limit times the time run", |it| it.cpu_provisioned_s),
    ("memory_used_gib_seconds", "Memory used, over time", |it| it.memory_used_gib_s),
    ("memory_provisioned_gib_seconds", "The memory limit times the time run", |it| it.memory_provisioned_gib_s),
    ("disk_gib_seconds", "Disk used, over time", |it| it.disk_gib_s),
    ("snapshot_gib_seconds", "Size of snapshots, over time", |it| it.snapshot_gib_s),
    ("gpu_seconds", "Time that GPUs were held", |it| it.gpu_s),
    ("sent_bytes", "Traffic out of sandboxes", |it| it.sent_bytes as f64),
    ("received_bytes", "Traffic into sandboxes", |it| it.received_bytes as f64),
    ("commands", "Commands started", |it| it.commands as f64),
];

#[derive(Default)]
struct Text {
    lines: String,
    family: String,
}

impl Text {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = format!("stockade_{name}");
        let _ = writeln!(self.lines, "# HELP {0} {help}.\n# TYPE {0} {kind}", self.family);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", quote(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.lines, "{}{suffix}{labels} {value}", self.family);
    }
}

pub fn render(metrics: &Metrics) -> String {
    let mut text = Text::default();
    of_operations(&mut text, metrics);
    of_projects(&mut text, metrics);
    text.family("approvals_waiting", "gauge", "Approvals that wait for an answer");
    text.sample("", &[], metrics.approvals_waiting);
    if let Some(AuditMetrics { records, is_writable }) = metrics.audit {
        text.family("audit_records_total", "counter", "Records in the audit log");
        text.sample("", &[], records);
        text.family("audit_writable", "gauge", "0 while work is refused because the audit log cannot be written");
        text.sample("", &[], u8::from(is_writable));
    }
    text.lines
}

/// What a cluster's autoscaler goes by.
pub fn render_load(status: &stockade_cluster::Status) -> String {
    let mut text = Text::default();
    for (name, help, value) in [
        ("worker_load", "The larger of its share of `max_sandboxes` and its share of the host's memory", status.load()),
        ("worker_sandboxes", "Sandboxes that are awake on it", status.awake as f64),
    ] {
        text.family(name, "gauge", help);
        text.sample("", &[], value);
    }
    text.lines
}

fn of_operations(text: &mut Text, Metrics { operations, .. }: &Metrics) {
    let series = || {
        operations.iter().map(|(worker, (project, kind, timing))| {
            let labels = [("project", project.as_str()), ("kind", kind)]
                .into_iter()
                .chain(worker.as_deref().map(|it| ("worker", it)));
            (Vec::from_iter(labels), timing)
        })
    };
    text.family("operations_total", "counter", "Operations that have ended");
    for (labels, timing) in series() {
        for (outcome, count) in &timing.outcomes {
            text.sample("", &[&labels[..], &[("outcome", outcome)]].concat(), count);
        }
    }
    text.family("operation_duration_seconds", "histogram", "How long operations took");
    for (labels, timing) in series() {
        let all = timing.outcomes.values().sum::<u64>();
        for (most, count) in BUCKETS_S.iter().map(f64::to_string).zip(timing.within).chain([("+Inf".into(), all)]) {
            text.sample("_bucket", &[&labels[..], &[("le", &most)]].concat(), count);
        }
        text.sample("_sum", &labels, timing.sum_s);
        text.sample("_count", &labels, all);
    }
}

fn of_projects(text: &mut Text, Metrics { projects, .. }: &Metrics) {
    text.family("sandboxes", "gauge", "Sandboxes in each state");
    for (project, _, _, counts) in projects {
        for state in [State::Creating, State::Running, State::Paused, State::Stopped, State::Failed] {
            let count = counts.iter().find(|(it, _)| *it == state).map_or(0, |(_, count)| *count);
            text.sample("", &[("project", project.as_str()), ("state", state.as_str())], count);
        }
    }
    for (name, help, value) in COUNTERS {
        text.family(&format!("{name}_total"), "counter", help);
        projects
            .iter()
            .for_each(|(project, usage, ..)| text.sample("", &[("project", project.as_str())], value(usage)));
    }
    text.family("tokens_total", "counter", "Model tokens that the proxy counted");
    for (project, usage, ..) in projects {
        for (model, it) in &usage.tokens {
            for (kind, count) in [
                ("input", it.input),
                ("cache_read", it.cache_read),
                ("cache_write", it.cache_write),
                ("output", it.output),
            ] {
                text.sample("", &[("project", project.as_str()), ("model", model), ("type", kind)], count);
            }
        }
    }
    text.family("cost_usd_total", "counter", "Usage under the rate card");
    projects.iter().for_each(|(project, _, usd, _)| text.sample("", &[("project", project.as_str())], usd));
}
