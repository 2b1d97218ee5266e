//! Bounds on what a sandbox, a task or a project may use.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

keyword_enum! {
    /// What a budget is for.
    BudgetScope {
        Sandbox = "sandbox",
        Task = "task",
        Project = "project",
    }
}

keyword_enum! {
    /// Who set a budget. Each has one of their own, and all apply.
    BudgetSetter {
        /// A sandbox's `[limits]`, which cannot be raised.
        Policy = "policy",
        Admin = "admin",
        /// Any of the project's keys.
        Project = "project",
    }
}

/// One that is left out does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetLimits {
    /// Under the server's rate card.
    pub spend_usd: Option<f64>,
    pub tokens: Option<u64>,
    pub commands: Option<u64>,
    /// Those that are not stopped, at one time.
    pub sandboxes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BudgetUse {
    pub spend_usd: f64,
    pub tokens: u64,
    pub commands: u64,
    pub sandboxes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Budget {
    pub project: Name,
    pub scope: BudgetScope,
    /// The sandbox's id, or the task's or the project's name.
    pub name: String,
    pub set_by: BudgetSetter,
    pub limits: BudgetLimits,
    pub used: BudgetUse,
    /// Which limit is reached, in words.
    pub reached: Option<String>,
}
