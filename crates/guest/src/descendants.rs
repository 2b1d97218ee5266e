//! Finds and ends everything below a keeper.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, WaitOptions, waitpid};

/// The longest that the agent turns away from its streams to see killed processes go.
const PATIENCE: Duration = Duration::from_secs(2);

struct Entry {
    pid: i32,
    parent: i32,
    threads: u64,
    is_at_rest: bool,
    /// With those of the children that it has collected.
    ticks: u64,
    resident_pages: u64,
}

/// The sandbox's processes at one moment.
pub struct Census(Vec<Entry>);

impl Census {
    pub fn take() -> Self {
        let names = fs::read_dir("/proc").into_iter().flatten().flatten();
        Self(names.filter_map(|entry| read_entry(entry.file_name().to_str()?.parse().ok()?)).collect())
    }

    pub fn threads(&self) -> u64 {
        self.0.iter().map(|entry| entry.threads).sum()
    }

    pub fn usage(&self) -> stockade_wire::Usage {
        let sum = |field: fn(&Entry) -> u64| self.0.iter().map(field).sum::<u64>();
        stockade_wire::Usage {
            cpu_ms: sum(|entry| entry.ticks) * 1000 / rustix::param::clock_ticks_per_second(),
            memory_bytes: sum(|entry| entry.resident_pages) * rustix::param::page_size() as u64,
            disk_bytes: 0,
        }
    }

    pub fn threads_below(&self, keeper: Pid) -> u64 {
        let below = self.below(keeper, &BTreeSet::new());
        self.0.iter().filter(|entry| below.contains(&entry.pid)).map(|entry| entry.threads).sum()
    }

    /// All that could run but the agent, each after its parent.
    pub fn active(&self) -> Vec<i32> {
        let (mut order, mut next) = (self.0.iter().filter(|entry| entry.pid == 1).collect::<Vec<_>>(), 0);
        while let Some(parent) = order.get(next).map(|entry| entry.pid) {
            order.extend(self.0.iter().filter(|entry| entry.parent == parent));
            next += 1;
        }
        order.into_iter().skip(1).filter(|entry| !entry.is_at_rest).map(|entry| entry.pid).collect()
    }

    /// Leaves out the `spared`, and all below them.
    pub fn below(&self, keeper: Pid, spared: &BTreeSet<i32>) -> BTreeSet<i32> {
        let (keeper, mut found) = (keeper.as_raw_nonzero().get(), BTreeSet::new());
        loop {
            let before = found.len();
            for entry in &self.0 {
                if (entry.parent == keeper || found.contains(&entry.parent)) && !spared.contains(&entry.pid) {
                    found.insert(entry.pid);
                }
            }
            if found.len() == before {
                return found;
            }
        }
    }
}

fn read_entry(pid: i32) -> Option<Entry> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last bracket is the process's own choice.
    let after_name = stat.iter().rposition(|&byte| byte == b')')? + 1;
    let fields: Vec<&str> = std::str::from_utf8(&stat[after_name..]).ok()?.split_whitespace().take(22).collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let parent = number(1)? as i32;
    let is_orphan = parent == 1 && !matches!(*fields.first()?, "Z" | "X");
    Some(Entry {
        pid,
        is_at_rest: matches!(*fields.first()?, "T" | "t" | "Z" | "X"),
        parent: is_orphan.then(|| crate::marks::keeper_of(pid)).flatten().unwrap_or(parent),
        threads: number(17)?,
        ticks: (11..15).filter_map(number).sum(),
        resident_pages: number(21).unwrap_or(0),
    })
}

/// `target` is a pid, or a process group's id negated.
pub fn signal(target: i32, signal: i32) -> io::Result<()> {
    // SAFETY: `kill` touches no memory.
    if unsafe { libc::kill(target, signal) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Kills every descendant of `keeper`, which then ends. Returns whether it has ended and been collected.
pub fn kill_all(keeper: Pid) -> bool {
    let deadline = Instant::now() + PATIENCE;
    loop {
        // Stopped processes keep their places under the process limit, so a fork bomb cannot refill while it is cleared.
        let mut stopped = BTreeSet::new();
        loop {
            let fresh: Vec<i32> =
                Census::take().below(keeper, &BTreeSet::new()).difference(&stopped).copied().collect();
            for &pid in &fresh {
                let _ = signal(pid, libc::SIGSTOP);
            }
            stopped.extend(&fresh);
            if fresh.is_empty() || Instant::now() >= deadline {
                break;
            }
        }
        for &pid in &stopped {
            let _ = signal(pid, libc::SIGKILL);
        }
        let _ = signal(keeper.as_raw_nonzero().get(), libc::SIGCONT);
        std::thread::sleep(Duration::from_micros(500 + 50 * stopped.len() as u64));
        let collected = matches!(waitpid(Some(keeper), WaitOptions::NOHANG), Ok(Some(_)));
        if collected || Instant::now() >= deadline {
            return collected;
        }
    }
}
