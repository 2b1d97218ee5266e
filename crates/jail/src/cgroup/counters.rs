//! What the kernel has counted for a cgroup and all below it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use super::{Cgroup, Controller};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub cpu_ns: u64,
    pub memory_bytes: u64,
}

/// Keeps their files open, since opening one costs several times as much as reading it.
#[derive(Default)]
pub struct Gauges {
    cpu: OnceLock<File>,
    peak: OnceLock<File>,
    memory: OnceLock<File>,
}

/// The first number in the file.
fn number(kept: &OnceLock<File>, folder: &Path, name: &str) -> Option<u64> {
    if kept.get().is_none() {
        let _ = kept.set(File::open(folder.join(name)).ok()?);
    }
    let mut start = [0; 64];
    let length = kept.get()?.read_at(&mut start, 0).ok()?;
    std::str::from_utf8(&start[..length]).ok()?.split_whitespace().find_map(|word| word.parse().ok())
}

impl Gauges {
    pub fn cpu_ns(&self, of: &Cgroup) -> Option<u64> {
        match of.unified() {
            Some(folder) => number(&self.cpu, folder, "cpu.stat")?.checked_mul(1000),
            None => number(&self.cpu, of.folder(Controller::Cpuacct)?, "cpuacct.usage"),
        }
    }

    /// Linux has it on v2 from 5.19.
    pub fn peak_memory_bytes(&self, of: &Cgroup) -> Option<u64> {
        let name = if of.unified { "memory.peak" } else { "memory.max_usage_in_bytes" };
        number(&self.peak, of.folder(Controller::Memory)?, name)
    }

    pub fn counters(&self, of: &Cgroup) -> Option<Counters> {
        let name = if of.unified { "memory.current" } else { "memory.usage_in_bytes" };
        let memory_bytes = number(&self.memory, of.folder(Controller::Memory)?, name)?;
        Some(Counters { cpu_ns: self.cpu_ns(of)?, memory_bytes })
    }
}
