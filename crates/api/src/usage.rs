//! What sandboxes have used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Limits, Name, SandboxId, State};

pub const GIB: f64 = (1u64 << 30) as f64;
/// In a sum, further names are counted as one, since a host may make them up.
const MAX_MODELS: usize = 512;

/// Stored as JSON too, so every field has a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub creating_s: f64,
    pub running_s: f64,
    pub paused_s: f64,
    pub stopped_s: f64,
    /// CPU time, by the kernel's count.
    pub cpu_active_s: f64,
    /// The limit `cpus`, times the seconds that it ran.
    pub cpu_provisioned_s: f64,
    /// With the page cache that it holds.
    pub memory_used_gib_s: f64,
    pub memory_provisioned_gib_s: f64,
    pub disk_gib_s: f64,
    pub snapshot_gib_s: f64,
    pub gpu_s: f64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub commands: u64,
    /// By model, as its replies name it.
    pub tokens: BTreeMap<String, Tokens>,
}

/// No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// How many streams ended without a final count, so that theirs is estimated.
    pub estimated_replies: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        [self.input, self.cache_read, self.cache_write, self.output].into_iter().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, more: &Self) {
        self.input = self.input.saturating_add(more.input);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.output = self.output.saturating_add(more.output);
        self.estimated_replies += more.estimated_replies;
    }
}

impl Usage {
    pub fn add(&mut self, more: &Self) {
        self.creating_s += more.creating_s;
        self.running_s += more.running_s;
        self.paused_s += more.paused_s;
        self.stopped_s += more.stopped_s;
        self.cpu_active_s += more.cpu_active_s;
        self.cpu_provisioned_s += more.cpu_provisioned_s;
        self.memory_used_gib_s += more.memory_used_gib_s;
        self.memory_provisioned_gib_s += more.memory_provisioned_gib_s;
        self.disk_gib_s += more.disk_gib_s;
        self.snapshot_gib_s += more.snapshot_gib_s;
        self.gpu_s += more.gpu_s;
        self.sent_bytes += more.sent_bytes;
        self.received_bytes += more.received_bytes;
        self.commands += more.commands;
        for (model, tokens) in &more.tokens {
            let has_room = self.tokens.len() < MAX_MODELS || self.tokens.contains_key(model);
            self.tokens.entry(if has_room { model.clone() } else { "other".into() }).or_default().add(tokens);
        }
    }

    pub fn all_tokens(&self) -> u64 {
        self.tokens.values().map(Tokens::total).fold(0, u64::saturating_add)
    }
}

/// A sandbox's use so far, and lately.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SandboxUsage {
    pub sandbox: SandboxId,
    pub name: Option<Name>,
    pub state: State,
    pub template: String,
    pub task: Option<Name>,
    pub limits: Limits,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub usage: Usage,
    /// Null on a server without a rate card.
    pub cost_usd: Option<f64>,
    /// The host has no cgroup for it, so its CPU time and used memory are what the sandbox itself says.
    pub self_reported: bool,
    /// Cores in use in each of the last seconds, the newest last. Empty unless it is running or paused.
    pub recent_cpus: Vec<f32>,
    /// The same for memory.
    pub recent_memory_mib: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// How many of the last seconds to give, up to 300. By default none.
    pub recent_s: Option<u16>,
}
