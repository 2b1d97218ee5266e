use serde::Serialize;
use stockade_api::{Limit, Result};

use super::counter::Counter;
use super::egress::Throughput;
use super::keeping::ForkSpace;
use super::samples::{Pair, Summary};
use super::transfer::Transfers;
use super::{stages, tasks};
use crate::print;

const METHOD: &str = "Policy and evidence are on. No sample is trimmed, and percentiles go by nearest rank; docs/performance.md has the method.";

/// What belongs to a group that has not run is empty.
#[derive(Default, Serialize)]
pub struct Report {
    pub host: String,
    method: &'static str,
    /// Limits that were not enforced during the run.
    pub unenforced: Vec<Limit>,
    pub stages: Vec<stages::Batch>,
    pub tasks: Vec<tasks::Task>,
    pub timings: Vec<Timing>,
    pub figures: Vec<Figure>,
    pub transfers: Option<Transfers>,
    pub egress: Vec<Throughput>,
    pub fork_space: Option<ForkSpace>,
    pub counters: Vec<Counter>,
}

#[derive(Serialize)]
pub struct Figure {
    measure: String,
    value: f64,
    unit: &'static str,
    target: f64,
    failures: usize,
    met: bool,
}

/// Targets compare medians, unless the unit says otherwise.
#[derive(Serialize)]
pub struct Timing {
    measure: String,
    stockade: Option<Summary>,
    baseline_name: &'static str,
    baseline: Option<Summary>,
    /// A ratio or a difference, as `unit` says.
    result: Option<f64>,
    target: Option<f64>,
    unit: &'static str,
    met: Option<bool>,
}

impl Timing {
    pub fn at_most_times(measure: impl Into<String>, pair: Pair, baseline: &'static str, times: f64) -> Self {
        Self::new(measure.into(), pair, baseline, (times, "x"), |ours, theirs| ours / theirs)
    }

    pub fn without_target(measure: String, pair: Pair, baseline: &'static str) -> Self {
        Self { target: None, met: None, ..Self::at_most_times(measure, pair, baseline, 0.0) }
    }

    pub fn times_faster(measure: impl Into<String>, pair: Pair, baseline: &'static str, times: f64) -> Self {
        let timing = Self::new(measure.into(), pair, baseline, (-times, "x faster"), |ours, theirs| -theirs / ours);
        Self { result: timing.result.map(f64::abs), target: Some(times), ..timing }
    }

    pub fn at_most_plus(measure: impl Into<String>, pair: Pair, baseline: &'static str, ms: f64) -> Self {
        Self::new(measure.into(), pair, baseline, (ms, "ms more"), |ours, theirs| ours - theirs)
    }

    /// Its p99 is within so many times the baseline's, or under so many milliseconds.
    pub fn tail(measure: &str, pair: Pair, baseline: &'static str, (times, ms): (f64, f64)) -> Self {
        let timing = Self::new(measure.into(), pair, baseline, (times, "x at p99"), |ours, theirs| ours / theirs);
        let both = timing.stockade.as_ref().zip(timing.baseline.as_ref());
        let met =
            both.map(|(ours, theirs)| ours.failures == 0 && (ours.p99_ms <= times * theirs.p99_ms || ours.p99_ms < ms));
        Self { result: both.map(|(ours, theirs)| ours.p99_ms / theirs.p99_ms), met, ..timing }
    }

    fn new(
        measure: String,
        pair: Pair,
        baseline_name: &'static str,
        (target, unit): (f64, &'static str),
        compare: fn(f64, f64) -> f64,
    ) -> Self {
        let (stockade, baseline) = (pair.stockade.summary(), pair.baseline.summary());
        let result = stockade.as_ref().zip(baseline.as_ref()).map(|(ours, theirs)| compare(ours.p50_ms, theirs.p50_ms));
        let met = result.zip(stockade.as_ref()).map(|(result, ours)| result <= target && ours.failures == 0);
        Self { measure, stockade, baseline_name, baseline, result, target: Some(target), unit, met }
    }

    fn rows(&self) -> impl Iterator<Item = [String; 7]> {
        let verdict = self.result.map_or("no baseline".into(), |result| {
            let judged = self.target.map(|target| format!("target {target}: {}", verdict(self.met == Some(true))));
            format!("{result:.2} {}; {}", self.unit, judged.as_deref().unwrap_or("no target"))
        });
        let sides = [
            (self.measure.clone(), &self.stockade, verdict),
            (format!("  {}", self.baseline_name), &self.baseline, String::new()),
        ];
        sides.into_iter().filter_map(|(name, summary, verdict)| {
            let summary = summary.as_ref()?;
            let [p50, p95, p99] = [summary.p50_ms, summary.p95_ms, summary.p99_ms].map(|ms| format!("{ms:.2}"));
            Some([name, p50, p95, p99, summary.runs.to_string(), summary.failures.to_string(), verdict])
        })
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

impl Figure {
    pub fn at_most(measure: impl Into<String>, value: f64, unit: &'static str, target: f64, failures: usize) -> Self {
        Self { measure: measure.into(), value, unit, target, failures, met: failures == 0 && value <= target }
    }
}

impl Report {
    pub fn new() -> Self {
        Self { host: super::host::describe(), method: METHOD, ..Self::default() }
    }

    pub fn has_failures(&self) -> bool {
        let timed =
            self.timings.iter().flat_map(|it| &it.stockade).chain(self.tasks.iter().flat_map(|it| &it.stockade.wall));
        timed.map(|it| it.failures).chain(self.figures.iter().map(|it| it.failures)).any(|failures| failures > 0)
            || self.stages.iter().any(|it| it.is_stockade && it.failure_rate > 0.0)
    }

    pub fn print(&self) -> Result<()> {
        print::line(&self.host)?;
        if !self.unenforced.is_empty() {
            let names: Vec<&str> = self.unenforced.iter().map(|limit| limit.as_str()).collect();
            print::line(format_args!("Limits that are not enforced here: {}", names.join(", ")))?;
        }
        print::line(self.method)?;
        if !self.stages.is_empty() {
            print::line("").and(stages::print(&self.stages))?;
        }
        if !self.tasks.is_empty() {
            print::line("").and(tasks::print(&self.tasks))?;
        }
        if !self.timings.is_empty() {
            let heading = ["MEASURE (ms)", "P50", "P95", "P99", "RUNS", "FAILED", "RESULT"];
            print::line("").and(print::table(heading, self.timings.iter().flat_map(Timing::rows)))?;
        }
        self.transfers.iter().try_for_each(|transfers| self.print_transfers(transfers))?;
        let mut lines: Vec<_> = self
            .figures
            .iter()
            .map(|Figure { measure, value, unit, target, met, .. }| {
                format!("{measure}: {value:.2} {unit}; target {target}: {}", verdict(*met))
            })
            .collect();
        lines.extend(self.fork_space.iter().map(|ForkSpace { forks, added_percent, target_percent, met }| {
            format!(
                "{forks} forks add {added_percent:.1}% to the disk used; target {target_percent}: {}",
                verdict(*met)
            )
        }));
        for Counter { tier, after_restart, forks, forks_continued, met } in &self.counters {
            let restarted = if *after_restart { "goes on" } else { "is lost" };
            lines.push(format!(
"on {tier}, a process's counter {restarted} after a pause and a restart, and goes on in {forks_continued} of {forks} forks: {}",
verdict(*met)
));
        }
        if lines.is_empty() { Ok(()) } else { print::line(format_args!("\n{}", lines.join("\n"))) }
    }

    fn print_transfers(&self, transfers: &Transfers) -> Result<()> {
        let Transfers { mib, loopback_mb_s, target_mb_s, server_growth_mib, target_growth_mib, growth_met, .. } =
            *transfers;
        let rates = transfers.rates.iter().map(|rate| {
            [
                rate.measure.into(),
                format!("{:.0}", rate.mb_s),
                format!("target {target_mb_s:.0}: {}", verdict(rate.met)),
            ]
        });
        let baselines = [("  loopback socket copy", loopback_mb_s), ("  local file write", transfers.local_write_mb_s)];
        let baselines = baselines.map(|(name, mb_s)| [name.into(), format!("{mb_s:.0}"), String::new()]);
        let egress = self.egress.iter().flat_map(|Throughput { measure, mb_s, direct_mb_s, ratio, target, met }| {
            let result = format!("{ratio:.2} x; target {target}: {}", verdict(*met));
            [
                [(*measure).into(), format!("{mb_s:.0}"), result],
                ["  direct".into(), format!("{direct_mb_s:.0}"), String::new()],
            ]
        });
        print::line("")?;
        print::table([&format!("TRANSFER ({mib} MiB)"), "MB/S", "RESULT"], rates.chain(baselines).chain(egress))?;
        print::line(format_args!(
            "\nthe server's memory grew by {server_growth_mib:.1} MiB meanwhile; target {target_growth_mib}: {}",
            verdict(growth_met)
        ))
    }
}
