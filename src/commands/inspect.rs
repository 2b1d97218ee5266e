use stockade_api::Result;

use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// Print JSON, as it always does
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        print::json(&connect::client()?.get(&self.id).await?)
    }
}
