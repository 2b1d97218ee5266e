use stockade_api::Result;

use crate::connect;

#[derive(clap::Args)]
#[command(after_help = "This is the ProxyCommand that `stockade ssh-config` sets up.")]
pub struct Args {
    /// A name, an id or a unique prefix of an id, with or without .stockade after it
    id: String,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        let id = client.get(self.id.strip_suffix(".stockade").unwrap_or(&self.id)).await?.id;
        // `ssh` hangs up on this as it ends, and terminals in the sandbox must still be told.
        let _ignored = crate::attach::listen();
        stockade_ssh::serve(client, id.to_string(), tokio::io::join(tokio::io::stdin(), tokio::io::stdout())).await
    }
}
