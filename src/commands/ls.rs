use jiff::Timestamp;
use stockade_api::{Page, Result, Sandbox};

use crate::print::{self, between, or_dash};
use crate::{connect, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let items = connect::client()?.list().await?;
        if self.json {
            return print::json(&Page { items, next: None });
        }
        if self.quiet {
            return items.iter().try_for_each(|sandbox| print::line(&sandbox.id));
        }
        table(items)
    }
}

pub fn table(sandboxes: Vec<Sandbox>) -> Result<()> {
    let now = Timestamp::now();
    let rows = sandboxes.into_iter().map(|it| {
        let expires = it.expires_at.map(|at| format!("in {}", between(now, at)));
        [
            it.id.to_string(),
            or_dash(it.name),
            it.budget_reached
                .map(|_| "budget")
                .or(it.recovered.map(|_| "recovered"))
                .map_or(it.state.to_string(), |note| format!("{} ({note})", it.state)),
            it.template,
            or_dash(it.disk_used_bytes.map(progress::size)),
            between(it.created_at, now),
            if it.awaits_review { "awaits review".into() } else { or_dash(expires) },
        ]
    });
    print::table(["ID", "NAME", "STATE", "TEMPLATE", "DISK", "AGE", "EXPIRES"], rows)
}
