use stockade_api::{Result, Scope};

use crate::connect;

#[derive(clap::Args)]
pub struct Args {
    /// As `stockade approvals` shows it
    approval: String,
    /// Also let the same through for the rest of the sandbox's life
    #[arg(long)]
    always: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        connect::client()?.answer(&self.approval, Some(if self.always { Scope::Sandbox } else { Scope::Once })).await
    }
}
