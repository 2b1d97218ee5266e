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
    let (before, mut failures) = (free_kib().await?, 0);
    for _ in 0..alive {
        failures += become_interactive(client, 1).await;
    }
    let mib_each = (before - free_kib().await?) / 1024.0 / f64::from(alive);
    delete_all(client).await?;
    let met = failures == 0 && mib_each <= TARGET_MIB;
    Ok((Memory { alive, failures, mib_each, target_mib: TARGET_MIB, met }, first.unenforced))
}

/// `MemFree`, plus the free pages that processors hold in lists of their own, which it leaves out.
async fn free_kib() -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    let sum = |file: &str, key: &str| -> Result<f64> {
        let text =
            fs::read_to_string(file).map_err(|error| Error::internal(format_args!("cannot read {file}: {error}")))?;
        let values = text.lines().filter_map(|line| line.trim_start().strip_prefix(key)?.split_whitespace().next());
        Ok(values.filter_map(|value| value.parse::<f64>().ok()).sum::<f64>())
    };
    Ok(sum("/proc/meminfo", "MemFree:")?
        + sum("/proc/zoneinfo", "count:")? * (rustix::param::page_size() / 1024) as f64)
}
