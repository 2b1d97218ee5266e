//! The machine that is measured on.

use std::fs;
use std::time::Instant;

/// What programs on the host are looked for in, as in a sandbox.
pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn describe() -> String {
    let (cpuinfo, memory) = (fs::read_to_string("/proc/cpuinfo").unwrap_or_default(), rustix::system::sysinfo());
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} x {}, {} GiB, Linux {}, {}, Stockade {} ({} build)",
        std::thread::available_parallelism().map_or(1, usize::from),
        model.map_or("processor", |(_, name)| name),
        (memory.totalram * u64::from(memory.mem_unit)).div_ceil(1 << 30),
        rustix::system::uname().release().to_string_lossy(),
        if rustix::process::geteuid().is_root() { "as root" } else { "without root" },
        env!("CARGO_PKG_VERSION"),
        if cfg!(debug_assertions) { "debug" } else { "release" },
    )
}

/// Counts the CPU time of the whole host, kernel threads included.
pub struct Busy {
    began: Instant,
    unused_s: f64,
}

/// The number of processors, and the seconds that they have been idle, waiting or taken away.
fn unused() -> (f64, f64) {
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks: Vec<f64> = text.lines().next().unwrap_or_default().split(' ').filter_map(|it| it.parse().ok()).collect();
    let unused: f64 = [3, 4, 7].into_iter().filter_map(|column| ticks.get(column)).sum();
    let processors = text.lines().skip(1).filter(|line| line.starts_with("cpu")).count();
    (processors as f64, unused / rustix::param::clock_ticks_per_second() as f64)
}

impl Busy {
    pub fn begin() -> Self {
        Self { began: Instant::now(), unused_s: unused().1 }
    }

    pub fn seconds(&self) -> f64 {
        let (processors, unused_s) = unused();
        (processors * self.began.elapsed().as_secs_f64() - (unused_s - self.unused_s)).max(0.0)
    }

    pub fn percent_of_a_core(&self) -> f64 {
        100.0 * self.seconds() / self.began.elapsed().as_secs_f64()
    }
}
