use std::io::{BufRead, IsTerminal, Read};

use rustix::stdio::stdin;
use rustix::termios::LocalModes;
use stockade_api::{InProject, Name, Result, Secret, SetSecret};

use crate::attach::killed_by;
use crate::attach::terminal::Modes;
use crate::policy_options::Project;
use crate::{connect, print, stdio};

/// More than the server takes, so that it is the one to say so.
const MAX_READ: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    project: Project,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store the value on standard input. With no option, an existing secret keeps its hosts and its field
    Set {
        name: Name,
        /// The host that gets it, over verified TLS; may be repeated
        #[arg(long, value_name = "HOST[:PORT]")]
        host: Vec<String>,
        /// The variable that holds its placeholder in a sandbox
        #[arg(long, value_name = "VAR")]
        env: Option<String>,
        /// The header in which the placeholder is replaced [default: Authorization, Basic credentials too]
        #[arg(long, value_name = "NAME")]
        header: Option<String>,
        /// Replace it in this query parameter instead
        #[arg(long, value_name = "NAME", conflicts_with = "header")]
        query: Option<String>,
    },
    /// List secrets, without their values
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a secret, in running sandboxes too
    Rm { name: Name },
}

impl Args {
    pub async fn execute(self) -> Result<std::process::ExitCode> {
        let (client, at) = (connect::client()?, InProject::from(self.project));
        match self.action {
            Action::Set { name, host, env, header, query } => {
                let Some(value) = read_value().await? else { return Ok(killed_by(2)) };
                client.set_secret(&at, &name, &SetSecret { value, hosts: host, env, header, query }).await.map(drop)
            }
            Action::Ls { json: true } => print::json(&client.list_secrets(&at).await?),
            Action::Ls { json: false } => print::table(
                ["NAME", "HOSTS", "VARIABLE", "FIELD", "SET"],
                client.list_secrets(&at).await?.items.into_iter().map(row),
            ),
            Action::Rm { name } => client.delete_secret(&at, &name).await,
        }?;
        Ok(std::process::ExitCode::SUCCESS)
    }
}

/// On a terminal, one line that is not shown; and nothing after Ctrl-C.
async fn read_value() -> Result<Option<String>> {
    let is_typed = std::io::stdin().is_terminal();
    let _quiet = Modes::change(stdin(), |modes| modes.local_modes.remove(LocalModes::ECHO));
    if is_typed {
        print::note("type or paste the value, then Enter; it is not shown");
    }
    let read = tokio::task::spawn_blocking(move || {
        let (mut input, mut text) = (std::io::stdin().lock().take(MAX_READ), String::new());
        if is_typed { input.read_line(&mut text) } else { input.read_to_string(&mut text) }.map(|_| text)
    });
    tokio::select! {
        read = read => {
            let text = read.map_err(std::io::Error::from).flatten().map_err(|error| stdio::unreadable(&error))?;
            Ok(Some(text.trim_start_matches('\u{feff}').trim().into()))
        }
        _ = tokio::signal::ctrl_c() => Ok(None),
    }
}

fn row(Secret { name, binding, updated_at, .. }: Secret) -> [String; 5] {
    let field = binding.header.or(binding.query.map(|name| format!("?{name}=")));
    [
        name.to_string(),
        binding.hosts.join(" "),
        print::or_dash(binding.env),
        print::or_dash(field),
        print::ago(updated_at),
    ]
}
