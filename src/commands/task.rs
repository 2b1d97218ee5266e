use stockade_api::{FinishTask, Name, Result, TaskOutcome};

use crate::policy_options::Project;
use crate::{connect, print};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Record its outcome, for the cost of a completed task. Its sandboxes stay
    Finish {
        /// As given to `--task`
        name: Name,
        /// pass or fail
        #[arg(long)]
        outcome: TaskOutcome,
        /// What it cost beside its sandboxes, such as model calls made outside them
        #[arg(long, value_name = "USD", value_parser = super::budget::parse_usd)]
        outside_usd: Option<f64>,
        #[command(flatten)]
        project: Project,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let Self::Finish { name, outcome, outside_usd, project, json } = self;
        let task = connect::client()?.finish_task(&project.into(), &name, &FinishTask { outcome, outside_usd }).await?;
        if json { print::json(&task) } else { Ok(()) }
    }
}
