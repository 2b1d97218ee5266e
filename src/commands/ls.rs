use jiff::Timestamp;
use stockade_api::{Page, Result};

use crate::connect;
use crate::print::{self, between, or_dash};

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
        let now = Timestamp::now();
        let rows = items.into_iter().map(|it| {
            let expires = it.expires_at.map(|at| format!("in {}", between(now, at)));
            [
                it.id.to_string(),
                or_dash(it.name),
                it.state.to_string(),
                it.template,
                between(it.created_at, now),
                or_dash(expires),
            ]
        });
        print::table(["ID", "NAME", "STATE", "TEMPLATE", "AGE", "EXPIRES"], rows)
    }
}
