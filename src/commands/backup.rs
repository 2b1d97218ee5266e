use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use stockade_api::{BackupRequest, Error, Result};

use crate::{connect, print};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[cfg(feature = "server")]
    #[command(subcommand)]
    action: Option<Action>,
    /// The archive [default: standard output]
    file: Option<PathBuf>,
    /// Put the encryption key in too. Whoever has the archive can then read its secrets, and sign as this server
    #[arg(long)]
    with_encryption_key: bool,
}

#[cfg(feature = "server")]
#[derive(clap::Subcommand)]
enum Action {
    /// Make the data directory from a backup. It must be empty, and no server runs for this
    Restore {
        /// Or `-` for standard input
        file: PathBuf,
        /// The `sealing.key` that the server had at the time
        #[arg(long, value_name = "FILE")]
        encryption_key: Option<PathBuf>,
    },
}

impl Args {
    pub fn execute(self) -> Result<ExitCode> {
        #[cfg(feature = "server")]
        if let Some(Action::Restore { file, encryption_key }) = self.action {
            return restore(file, encryption_key).map(|()| ExitCode::SUCCESS);
        }
        let (file, with_encryption_key) = (self.file.filter(|file| file != "-"), self.with_encryption_key);
        if file.is_none() && std::io::stdout().is_terminal() {
            return Err(Error::invalid("an archive is not for a terminal", "name a file, or redirect the output"));
        }
        super::as_client(async {
            let archive = connect::client()?.back_up(&BackupRequest { with_encryption_key }).await?;
            let hint = "the server's log says why; what was written is no whole backup".into();
            let code = super::export::deliver(archive, file).await.map_err(|error| match error.code {
                stockade_api::Code::Unreachable => Error { hint, ..error },
                _ => error,
            })?;
            if code == ExitCode::SUCCESS && !with_encryption_key {
                print::note("the backup lacks the encryption key; keep the server's `sealing.key` apart from it");
            }
            Ok(code)
        })
    }
}

#[cfg(feature = "server")]
fn restore(file: PathBuf, encryption_key: Option<PathBuf>) -> Result<()> {
    let unreadable = |error| Error::invalid(format!("cannot read {}: {error}", file.display()), "check the path");
    let archive: Box<dyn std::io::Read + Send> = if file == *"-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(&file).map_err(unreadable)?)
    };
    let data_dir = connect::data_dir()?;
    stockade_server::restore(&data_dir, archive, encryption_key.as_deref())?.into_iter().for_each(print::note);
    print::line(format_args!("restored to {}", data_dir.display()))
}
