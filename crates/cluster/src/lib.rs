//! Which of a cluster's workers are alive, which Kubernetes alone says, and the links to them. Internal.
#![forbid(unsafe_code)]

mod kubernetes;
mod links;
mod pods;
mod tls;

pub use kubernetes::Kubernetes;
pub use links::{Links, Outgoing, Unsent};
pub use pods::{Pod, Pods};
use serde::{Deserialize, Serialize};
use stockade_api::Tier;
pub use tls::Identity;

/// Where a worker gives its [`Status`], to any member.
pub const STATUS_PATH: &str = "/cluster/status";
/// Where it takes another worker's errand.
pub const ERRAND_PATH: &str = "/cluster/errand";

/// What placement goes by. Members of two releases run side by side, so each field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// It is neither draining nor fenced, and reaches the database.
    pub takes_sandboxes: bool,
    pub awake: usize,
    pub capacity: usize,
    /// Of its host's, from 0 to 1.
    pub memory_used: f64,
    pub tiers: Vec<Tier>,
    pub free_gpus: usize,
    /// The names of those whose files it has.
    pub templates: Vec<String>,
}

impl Status {
    /// From 0 to 1.
    pub fn load(&self) -> f64 {
        (self.awake as f64 / self.capacity.max(1) as f64).max(self.memory_used)
    }
}

/// With all of its causes, since an HTTP client's own words say little.
fn explained(error: &dyn std::error::Error) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |it| it.source()).map(ToString::to_string)).join(": ")
}
