use std::io::IsTerminal;
use std::process::ExitCode;

use stockade_api::Result;

use crate::attach::{Display, Manner, join, patiently, terminal};
use crate::options::InProcess;
use crate::{connect, print, stdio};

#[derive(clap::Args)]
#[command(
    after_help = "Output goes on from now; `stockade logs` has the earlier. To leave a terminal again, type Enter, ~, d."
)]
pub struct Args {
    #[command(flatten)]
    at: InProcess,
    /// Pass standard input, and close it at its end. For a terminal it is always passed
    #[arg(short, long)]
    interactive: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = connect::client()?;
        let process = client.process(&self.at.id, &self.at.process).describe(0.0).await?;
        let (remote, mut from) =
            (client.process(process.sandbox.as_str(), process.process.as_str()), process.output_bytes);
        if let Some(size) = process.tty.filter(|_| process.outcome.is_none() && std::io::stdout().is_terminal()) {
            let screen;
            (screen, from) = terminal::screen(&remote, &process, size).await?;
            stdio::write_all(rustix::stdio::stdout(), screen.into())
                .await
                .map_err(|error| print::cannot_write(&error))?;
        }
        let has_terminal = process.tty.is_some();
        let passes_stdin = self.interactive || (has_terminal && std::io::stdin().is_terminal());
        let manner = Manner {
            passes_stdin,
            has_terminal,
            can_resume: true,
            is_code: false,
            is_onlooker: true,
            display: Display::Exact(Default::default()),
        };
        join(&client, patiently(async || remote.stream(from, true).await), from, manner).await
    }
}
