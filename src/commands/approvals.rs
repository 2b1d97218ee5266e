use jiff::Timestamp;
use stockade_api::{Approval, Result};

use crate::approval::{describe, headline};
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Show all that this one holds
    approval: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        match (self.approval, self.json) {
            (Some(id), true) => print::json(&client.get_approval(&id).await?),
            (Some(id), false) => print::line(describe(&client.get_approval(&id).await?).join("\n")),
            (None, true) => print::json(&client.list_approvals().await?),
            (None, false) => print::table(
                ["ID", "SANDBOX", "EXPIRES", "HOLDS"],
                client.list_approvals().await?.items.iter().map(row),
            ),
        }
    }
}

fn row(approval: &Approval) -> [String; 4] {
    [
        approval.id.clone(),
        approval.sandbox.to_string(),
        print::between(Timestamp::now(), approval.expires_at),
        headline(approval),
    ]
}
