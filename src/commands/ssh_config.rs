use std::{fs, io};

use stockade_api::{Error, Result};

use crate::own_files::{quoted, replace};
use crate::{connect, print};

const FILE: &str = "stockade.conf";

#[derive(clap::Args)]
#[command(after_help = "It writes ~/.ssh/stockade.conf, and includes that at the top of ~/.ssh/config.")]
pub struct Args {
    /// Print the settings instead, and write nothing
    #[arg(long)]
    print: bool,
}

/// An editor runs `ssh` without the shell's variables, so those that name the server are written down. The key is not.
fn settings() -> Result<String> {
    let data_dir = std::path::absolute(connect::data_dir()?).map_err(Error::internal)?;
    let server = match connect::variable("STOCKADE_URL") {
        Some(url) => format!("STOCKADE_URL={url}"),
        None => format!("STOCKADE_DATA_DIR={}", data_dir.display()),
    };
    let command =
        format!("env {} {} ssh-proxy --", quoted(&server), quoted(&connect::this_program()?.to_string_lossy()));
    if command.contains(char::is_control) {
        return Err(Error::invalid("the server's or this program's path has a control character", "use another"));
    }
    let (command, user) = (command.replace('%', "%%"), stockade_ssh::DEFAULT_USER);
    Ok(format!(
        "Host *.stockade
  ProxyCommand {command} '%n'
  User {user}
  # The other end is that command, on a pipe, with a new key each time.
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
  ForwardAgent no
  ForwardX11 no"
    ))
}

impl Args {
    pub fn execute(self) -> Result<()> {
        if self.print {
            return print::line(settings()?);
        }
        let folder =
            std::env::home_dir().ok_or_else(|| Error::invalid("there is no home folder", "set HOME"))?.join(".ssh");
        let (own, config) = (folder.join(FILE), folder.join("config"));
        let old = match fs::read(&config) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read
                .map_err(|error| Error::invalid(format!("cannot read {}: {error}", config.display()), "use --print"))?,
        };
        replace(&own, format!("{}\n", settings()?).as_bytes())?;
        // Below a `Host` line it would hold for that host only.
        let include = format!("Include \"{}\"", own.display());
        if !String::from_utf8_lossy(&old).lines().any(|line| line.trim() == include) {
            replace(&config, &[include.as_bytes(), b"\n\n", &old].concat())?;
        }
        print::note(format_args!("wrote {}; `ssh ID.stockade` works now", own.display()));
        Ok(())
    }
}
