use stockade_api::Result;

use crate::options::InProcess;
use crate::stdio;

#[derive(clap::Args)]
#[command(after_help = "The command must have been started with -i or -t.")]
pub struct Args {
    #[command(flatten)]
    at: InProcess,
    /// Close the command's input afterwards
    #[arg(long)]
    close: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let remote = self.at.find()?;
        stdio::send_input(|input| remote.send_stdin(input, self.close)).await
    }
}
