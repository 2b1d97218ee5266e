use stockade_api::Result;

use crate::connect;

#[derive(clap::Args)]
pub struct Args {
    /// As `stockade approvals` shows it
    approval: String,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        connect::client()?.answer(&self.approval, None).await
    }
}
