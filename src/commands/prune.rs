use std::process::ExitCode;

use stockade_api::{PruneRequest, Result};

use super::ls;
use crate::options::whole_seconds;
use crate::{connect, print, question};

#[derive(clap::Args)]
pub struct Args {
    /// Only those that stopped or failed at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    older_than: Option<u64>,
    /// Only list them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (client, mut request) =
            (connect::client()?, PruneRequest { ids: None, older_than_s: self.older_than, dry_run: self.dry_run });
        let asks = !self.yes && !self.dry_run;
        if asks {
            let listed = client.prune(PruneRequest { dry_run: true, ..request.clone() }).await?.items;
            request.ids = Some(listed.iter().map(|it| it.id.clone()).collect());
            let count = listed.len();
            ls::table(listed)?;
            if count == 0 || !question::confirm(&format!("Delete these {count}, with their files?")).await? {
                return Ok(u8::from(count > 0).into());
            }
        }
        match client.prune(request).await? {
            pruned if self.json => print::json(&pruned),
            pruned if asks => print::line(format_args!("deleted {}", pruned.items.len())),
            pruned => ls::table(pruned.items),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
