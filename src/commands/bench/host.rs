//! The machine that is measured on.

use std::collections::HashMap;
use std::fs;
use std::time::Instant;

/// What programs on the host are looked for in, as in a sandbox.
pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const PF_KTHREAD: u64 = 0x20_0000;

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
}

/// The processes that are neither the kernel's, nor this one, nor its descendants. A monitor among them that reads `/proc`
/// has more to do when there are sandboxes.
pub struct Bystanders(Vec<u32>);

/// Of `/proc/PID/stat`, counted from the one after the name.
fn stat_fields<const N: usize>(pid: u32, indexes: [usize; N]) -> Option<[u64; N]> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit(") ").next()?.split(' ').collect();
    Some(indexes.map(|index| fields.get(index).and_then(|it| it.parse().ok()).unwrap_or(0)))
}

pub fn cpu_seconds(pid: u32) -> Option<f64> {
    let [user, system] = stat_fields(pid, [11, 12])?;
    Some((user + system) as f64 / rustix::param::clock_ticks_per_second() as f64)
}

impl Bystanders {
    /// Those that there are now.
    pub fn find() -> Self {
        let parent = |pid: &u32| stat_fields(*pid, [1]).map(|[parent]| parent as u32);
        let is_ours = |pid| std::iter::successors(Some(pid), parent).any(|it| it == std::process::id());
        let is_program = |pid| stat_fields(pid, [6]).is_some_and(|[flags]| flags & PF_KTHREAD == 0);
        let pids = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok());
        Self(pids.filter(|pid| is_program(*pid) && !is_ours(*pid)).collect())
    }

    /// The CPU time so far of each that is still there.
    pub fn seconds(&self) -> HashMap<u32, f64> {
        self.0.iter().filter_map(|pid| Some((*pid, cpu_seconds(*pid)?))).collect()
    }
}
