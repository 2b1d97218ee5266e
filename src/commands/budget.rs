use stockade_api::{Budget, BudgetLimits, BudgetScope, Result};

use crate::connect;
use crate::policy_options::Project;
use crate::print::{self, or_dash};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Set one, in place of the last. What has been used so far counts
    Set {
        #[command(flatten)]
        of: Of,
        /// US dollars, under the server's rate card
        #[arg(long, value_name = "USD", value_parser = parse_usd)]
        spend_usd: Option<f64>,
        /// Model tokens of all kinds
        #[arg(long)]
        tokens: Option<u64>,
        #[arg(long)]
        commands: Option<u64>,
        /// How many may be running or paused at once
        #[arg(long)]
        sandboxes: Option<u64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List budgets, with what is used of each
    Ls {
        #[command(flatten)]
        project: Project,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove one
    Rm(Of),
}

#[derive(clap::Args)]
pub struct Of {
    /// sandbox, task or project
    scope: BudgetScope,
    name: String,
    #[command(flatten)]
    project: Project,
}

pub fn parse_usd(text: &str) -> std::result::Result<f64, String> {
    let amount = text.trim_start_matches('$').parse().ok().filter(|usd: &f64| usd.is_finite() && *usd >= 0.0);
    amount.ok_or("give US dollars, such as 2.50".into())
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Set { of: Of { scope, name, project }, spend_usd, tokens, commands, sandboxes, json } => {
                let limits = BudgetLimits { spend_usd, tokens, commands, sandboxes };
                let budget = client.set_budget(&project.into(), scope, &name, &limits).await?;
                budget
                    .reached
                    .iter()
                    .for_each(|how| print::note(format_args!("it is reached already: {}", print::inert(how))));
                if json { print::json(&budget) } else { Ok(()) }
            }
            Self::Ls { project, json: true } => print::json(&client.list_budgets(&project.into()).await?),
            Self::Ls { project, json: false } => print::table(
                ["PROJECT", "SCOPE", "NAME", "SET BY", "SPEND", "TOKENS", "COMMANDS", "SANDBOXES", "REACHED"],
                client.list_budgets(&project.into()).await?.items.into_iter().map(row),
            ),
            Self::Rm(Of { scope, name, project }) => client.delete_budget(&project.into(), scope, &name).await,
        }
    }
}

fn row(Budget { project, scope, name, set_by, limits, used, reached }: Budget) -> [String; 9] {
    let of = |used: u64, most: Option<u64>| or_dash(most.map(|most| format!("{used} of {most}")));
    [
        project.to_string(),
        scope.to_string(),
        name,
        set_by.to_string(),
        or_dash(limits.spend_usd.map(|most| format!("{} of {}", print::usd(used.spend_usd), print::usd(most)))),
        of(used.tokens, limits.tokens),
        of(used.commands, limits.commands),
        of(used.sandboxes, limits.sandboxes),
        or_dash(reached),
    ]
}
