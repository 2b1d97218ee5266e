use stockade_api::{CreateSandbox, Result};

use crate::options::{SandboxOptions, Variables};
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Print the whole sandbox as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,
    #[command(flatten)]
    variables: Variables,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        let request = CreateSandbox { env: self.variables.map(), ..self.sandbox.request(&client).await? };
        let sandbox = client.create(&request).await?;
        if self.json { print::json(&sandbox) } else { print::line(sandbox.id) }
    }
}
