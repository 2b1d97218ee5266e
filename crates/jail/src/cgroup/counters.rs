//! What the kernel has counted for a cgroup and all below it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Cgroup, Controller};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub cpu_ns: u64,
    pub memory_bytes: u64,
}

/// The first number in the file.
fn number(folder: &Path, file: &str) -> Option<u64> {
    let mut start = [0; 64];
    let length = File::open(folder.join(file)).ok()?.read(&mut start).ok()?;
    std::str::from_utf8(&start[..length]).ok()?.split_whitespace().find_map(|word| word.parse().ok())
}

impl Cgroup {
    pub fn cpu_ns(&self) -> Option<u64> {
        match self.unified() {
            Some(folder) => number(folder, "cpu.stat")?.checked_mul(1000),
            None => number(self.folder(Controller::Cpuacct)?, "cpuacct.usage"),
        }
    }

    /// Linux has it on v2 from 5.19.
    pub fn peak_memory_bytes(&self) -> Option<u64> {
        number(self.folder(Controller::Memory)?, if self.unified { "memory.peak" } else { "memory.max_usage_in_bytes" })
    }

    pub fn counters(&self) -> Option<Counters> {
        let memory = if self.unified { "memory.current" } else { "memory.usage_in_bytes" };
        Some(Counters { cpu_ns: self.cpu_ns()?, memory_bytes: number(self.folder(Controller::Memory)?, memory)? })
    }
}
