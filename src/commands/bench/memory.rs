//! What an idle sandbox costs the whole host: its processes, the kernel's objects, cached pages and the server's share.

use std::fs;
use std::time::Duration;

use serde::Serialize;
use stockade_api::{CreateSandbox, Error, Limit, Result};
use stockade_client::Client;

use super::measures::become_interactive;
use crate::scratch::delete_all;

const SETTLE: Duration = Duration::from_secs(2);
const TARGET_MIB: f64 = 3.0;

#[derive(Serialize)]
pub struct Memory {
    pub alive: u32,
    pub failures: usize,
    pub mib_each: f64,
    pub target_mib: f64,
    pub met: bool,
}

/// Each sandbox has run one command. Also gives the limits that these sandboxes went without.
pub async fn of_idle_sandboxes(client: &Client, alive: u32) -> Result<(Memory, Vec<Limit>)> {
    // What all sandboxes share is loaded for the first, which is not counted.
    let first = client.create(&CreateSandbox::default()).await?;
    let (before, mut failures) = (Reading::take().await?, 0);
    for _ in 0..alive {
        failures += become_interactive(client, 1).await;
    }
    let mib_each = Reading::take().await?.kib_used_since(&before) / 1024.0 / f64::from(alive);
    delete_all(client).await?;
    let met = failures == 0 && mib_each <= TARGET_MIB;
    Ok((Memory { alive, failures, mib_each, target_mib: TARGET_MIB, met }, first.unenforced))
}

/// In KiB.
struct Reading {
    /// `MemFree`, plus the free pages that processors hold in lists of their own, which it leaves out.
    free: f64,
    caches: [f64; 3],
}

impl Reading {
    async fn take() -> Result<Self> {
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
    fn kib_used_since(&self, before: &Self) -> f64 {
        let shrunk = before.caches.iter().zip(self.caches).map(|(before, now)| (before - now).max(0.0));
        before.free - self.free + shrunk.sum::<f64>()
    }
}
