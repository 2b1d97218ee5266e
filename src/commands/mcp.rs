use futures_util::StreamExt;
use stockade_api::{CreateSandbox, Error, Result};
use stockade_mcp::{Plan, Tools};

use crate::options::{SandboxOptions, Variables};
use crate::{attach, connect, print};

#[derive(clap::Args)]
#[command(
    after_help = "The first call creates the sandbox. It is deleted at the end, unless it has a name or awaits review."
)]
pub struct Args {
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (create, folder) = self.sandbox.split()?;
        if let Some(path) = folder.as_ref().map(|folder| &folder.path).filter(|path| !path.is_dir()) {
            return Err(Error::invalid(format!("{} is not a folder", path.display()), "check --workspace"));
        }
        let tools = Tools::new(
            connect::client()?,
            Plan { create: CreateSandbox { env: self.variables.map(), ..create }, folder },
        );
        let mut signals = attach::listen().map_err(Error::internal)?;
        let served = tokio::select! {
            served = tools.clone().serve_on(tokio::io::stdin(), tokio::io::stdout()) => served,
            _ = signals.next() => Ok(()),
        };
        if let Some(id) = tools.close().await? {
            print::note(format_args!("sandbox {id} awaits review: `stockade diff {id}`"));
        }
        served
    }
}
