//! The memory of the whole host: processes, the kernel's objects and cached pages.

use std::fs;
use std::time::Duration;

use stockade_api::{Error, Result};

const SETTLE: Duration = Duration::from_secs(2);

/// In KiB.
pub struct Reading {
    /// `MemFree`, plus the free pages that processors hold in lists of their own, which it leaves out.
    free: f64,
    caches: [f64; 3],
}

impl Reading {
    pub async fn take() -> Result<Self> {
        tokio::time::sleep(SETTLE).await;
        let read = |file| {
            fs::read_to_string(file).map_err(|error| Error::internal(format_args!("cannot read {file}: {error}")))
        };
        let (memory, zones) = (read("/proc/meminfo")?, read("/proc/zoneinfo")?);
        let sum = |text: &str, key: &str| {
            let values = text.lines().filter_map(|line| line.trim_start().strip_prefix(key)?.split_whitespace().next());
            values.filter_map(|value| value.parse::<f64>().ok()).sum::<f64>()
        };
        Ok(Self {
            free: sum(&memory, "MemFree:") + sum(&zones, "count:") * (rustix::param::page_size() / 1024) as f64,
            caches: ["Cached:", "Buffers:", "SReclaimable:"].map(|key| sum(&memory, key)),
        })
    }

    /// A cache that the host has shrunk meanwhile is no saving of the sandboxes'.
    pub fn kib_used_since(&self, before: &Self) -> f64 {
        let shrunk = before.caches.iter().zip(self.caches).map(|(before, now)| (before - now).max(0.0));
        before.free - self.free + shrunk.sum::<f64>()
    }
}
