//! Keeps sandboxes from filling the host's disk.
//!
//! Their disks are sparse, and together promise more than the host has. If it ran out, writes that had succeeded would
//! be lost, in every sandbox. So when it gets short, each disk is held to a share of what is left, and the
//! command that writes too much gets an ordinary "no space left".

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::instance::Factory;
use super::{Sandbox, Sandboxes};
use crate::{blocking, space};

const WHEN_SHORT: Duration = Duration::from_millis(100);
const OTHERWISE: Duration = Duration::from_millis(500);

pub async fn watch(factory: Arc<Factory>, sandboxes: Weak<Sandboxes>) {
    let mut was_short = false;
    while let Some(all) = sandboxes.upgrade().map(|all| all.lock().values().cloned().collect::<Vec<_>>()) {
        let factory = factory.clone();
        was_short = blocking(move || share_out(&factory, &all, was_short)).await.unwrap_or(was_short);
        tokio::time::sleep(if was_short { WHEN_SHORT } else { OTHERWISE }).await;
    }
}

/// Returns whether the host is short: whether some sandbox alone could use up half its room.
fn share_out(factory: &Factory, sandboxes: &[Arc<Sandbox>], was_short: bool) -> bool {
    let Ok(room) = space::room(&factory.data_dir, factory.headroom) else { return was_short };
    let largest = sandboxes.iter().map(|sandbox| sandbox.blueprint.limits.disk_mib << 20).max().unwrap_or(0);
    let is_short = room.saturating_sub(host_dirty_bytes()) / 2 < largest;
    if !is_short && !was_short {
        factory.room.store(room, Ordering::Relaxed);
        return false;
    }
    let room = room.saturating_sub(sandboxes.iter().map(|sandbox| sandbox.instance.unwritten_bytes()).sum());
    factory.room.store(room, Ordering::Relaxed);
    sandboxes.iter().for_each(|sandbox| sandbox.instance.limit_growth(room));
    is_short
}

/// An upper bound on what all sandboxes have yet to write out, that takes one read to find.
fn host_dirty_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let values = text.lines().filter_map(|line| line.strip_prefix("Dirty:").or(line.strip_prefix("Writeback:")));
    values.filter_map(|value| value.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() << 10
}
