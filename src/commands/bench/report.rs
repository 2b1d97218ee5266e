use serde::Serialize;
use stockade_api::{Limit, Result};

use super::counter::Counter;
use super::egress::Throughput;
use super::keeping::ForkSpace;
use super::memory::Memory;
use super::samples::{Pair, Summary};
use super::transfer::Transfers;
use crate::print;

#[derive(Serialize)]
pub struct Report {
    host: String,
    /// Limits that were not enforced during the run.
    unenforced: Vec<Limit>,
    timings: Vec<Timing>,
    memory: Memory,
    transfers: Transfers,
    egress: [Throughput; 2],
    fork_space: ForkSpace,
    counters: Vec<Counter>,
}

/// Targets compare medians.
#[derive(Serialize)]
pub struct Timing {
    measure: String,
    stockade: Option<Summary>,
    baseline_name: &'static str,
    baseline: Option<Summary>,
    /// A ratio or a difference, as `unit` says.
    result: Option<f64>,
    target: f64,
    unit: &'static str,
    met: Option<bool>,
}

impl Timing {
    pub fn at_most_times(measure: impl Into<String>, pair: Pair, baseline: &'static str, times: f64) -> Self {
        Self::new(measure.into(), pair, baseline, (times, "x"), |ours, theirs| ours / theirs)
    }

    pub fn times_faster(measure: impl Into<String>, pair: Pair, baseline: &'static str, times: f64) -> Self {
        let timing = Self::new(measure.into(), pair, baseline, (-times, "x faster"), |ours, theirs| -theirs / ours);
        Self { result: timing.result.map(f64::abs), target: times, ..timing }
    }

    pub fn at_most_plus(measure: impl Into<String>, pair: Pair, baseline: &'static str, ms: f64) -> Self {
        Self::new(measure.into(), pair, baseline, (ms, "ms more"), |ours, theirs| ours - theirs)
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
        Self { measure, stockade, baseline_name, baseline, result, target, unit, met }
    }

    fn rows(&self) -> impl Iterator<Item = [String; 7]> {
        let verdict = self.result.map_or("no baseline".into(), |result| {
            format!("{result:.2} {}; target {}: {}", self.unit, self.target, verdict(self.met == Some(true)))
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

impl Report {
    pub fn new(
        timings: Vec<Timing>,
        memory: Memory,
        transfers: Transfers,
        egress: [Throughput; 2],
        fork_space: ForkSpace,
        counters: Vec<Counter>,
        unenforced: Vec<Limit>,
    ) -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let host = format!(
            "{} x {}, Linux {}, {}, {} build",
            std::thread::available_parallelism().map_or(1, usize::from),
            model.map_or("processor", |(_, name)| name),
            rustix::system::uname().release().to_string_lossy(),
            if rustix::process::geteuid().is_root() { "as root" } else { "without root" },
            if cfg!(debug_assertions) { "debug" } else { "release" },
        );
        Self { host, unenforced, timings, memory, transfers, egress, fork_space, counters }
    }

    pub fn has_failures(&self) -> bool {
        self.memory.failures > 0 || self.timings.iter().flat_map(|timing| &timing.stockade).any(|it| it.failures > 0)
    }

    pub fn print(&self) -> Result<()> {
        let unenforced: Vec<&str> = self.unenforced.iter().map(|limit| limit.as_str()).collect();
        let limits = if unenforced.is_empty() {
            "all limits on".into()
        } else {
            format!("unenforced: {}", unenforced.join(", "))
        };
        print::line(format_args!("{}; {limits}\n", self.host))?;
        print::table(
            ["MEASURE (ms)", "P50", "P95", "P99", "RUNS", "FAILED", "RESULT"],
            self.timings.iter().flat_map(Timing::rows),
        )?;
        let Transfers { mib, loopback_mb_s, target_mb_s, server_growth_mib, target_growth_mib, growth_met, .. } =
            self.transfers;
        let rates = self.transfers.rates.iter().map(|rate| {
            [
                rate.measure.into(),
                format!("{:.0}", rate.mb_s),
                format!("target {target_mb_s:.0}: {}", verdict(rate.met)),
            ]
        });
        let baselines =
            [("  loopback socket copy", loopback_mb_s), ("  local file write", self.transfers.local_write_mb_s)];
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
        ))?;
        let ForkSpace { forks, added_percent, target_percent, met } = self.fork_space;
        print::line(format_args!(
            "{forks} forks add {added_percent:.1}% to the disk used; target {target_percent}: {}",
            verdict(met)
        ))?;
        for Counter { tier, after_restart, forks, forks_continued, met } in &self.counters {
            let restarted = if *after_restart { "goes on" } else { "is lost" };
            print::line(format_args!(
                "on {tier}, a process's counter {restarted} after a pause and a restart, and goes on in {forks_continued} of {forks} forks: {}",
                verdict(*met)
            ))?;
        }
        let Memory { alive, failures, mib_each, target_mib, met } = self.memory;
        print::line(format_args!(
            "host memory for an idle sandbox, at {alive} alive ({failures} failed): {mib_each:.2} MiB; target {target_mib}: {}",
            verdict(met)
        ))
    }
}
