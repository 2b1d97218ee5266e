//! What usage costs, and the tasks that it was for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Name, Usage};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CostQuery {
    /// `project`, `task`, `sandbox`, `label:KEY`, `day` or `hour`. By default `project`.
    pub by: Option<String>,
    /// Usage is kept by the hour, so this goes back to the start of its own.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// This goes on to the end of its hour.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub task: Option<Name>,
    /// For the administrator, who by default sees all.
    pub project: Option<Name>,
    /// Also price the same usage on hosted services.
    pub compare: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CostReport {
    pub by: String,
    /// In order of key.
    pub groups: Vec<CostGroup>,
    pub total: CostGroup,
    /// Without a rate card, only outside spend costs anything.
    pub has_rates: bool,
    /// The rate card has no rate for these, so their tokens are left out of the cost.
    pub unpriced_models: Vec<String>,
    /// With `compare`: the day on which the services published those rates.
    pub compared_on: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CostGroup {
    /// Null for the total, and for sandboxes that have no such task or label. Days and hours are in UTC.
    pub key: Option<String>,
    pub sandboxes: u64,
    pub tasks: u64,
    /// Those that finished with `pass`.
    pub completed_tasks: u64,
    pub failed_tasks: u64,
    pub usage: Usage,
    /// CPU, memory, disk, snapshots, traffic and GPUs.
    pub compute_usd: f64,
    pub tokens_usd: f64,
    /// As `task finish` gave it.
    pub outside_usd: f64,
    pub total_usd: f64,
    /// What all tasks cost, failed and unfinished ones too, over those completed.
    pub per_completed_task_usd: Option<f64>,
    pub sandboxes_per_task: Option<f64>,
    /// With `compare`: what stands for `compute_usd` on each service.
    pub elsewhere_usd: BTreeMap<String, f64>,
}

keyword_enum! {
    /// How a task ended.
    TaskOutcome {
        Pass = "pass",
        Fail = "fail",
    }
}

/// A later one takes the place of an earlier.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FinishTask {
    pub outcome: TaskOutcome,
    /// What the task cost beside its sandboxes, such as model calls made outside them.
    #[schema(minimum = 0)]
    pub outside_usd: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FinishedTask {
    pub name: Name,
    pub project: Name,
    pub outcome: TaskOutcome,
    pub outside_usd: f64,
    #[schema(value_type = String, format = DateTime)]
    pub finished_at: Timestamp,
}
