//! Finds the server from the environment.

use std::env;
use std::path::PathBuf;

use stockade_api::{Error, Result};
use stockade_client::{Client, LocalServer, default_data_dir};

pub const VARIABLES: &str = "\
Environment:
  STOCKADE_URL       The server: http://, https:// or ssh://HOST. Unset, a local one is started on demand
  STOCKADE_API_KEY   The key. For `serve`, the administrator's
  STOCKADE_DATA_DIR  All state. By default the XDG data folder, or /var/lib/stockade for root";

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

pub fn data_dir() -> Result<PathBuf> {
    env::var_os("STOCKADE_DATA_DIR")
        .filter(|path| !path.is_empty())
        .map_or_else(default_data_dir, |path| Ok(path.into()))
}

pub fn this_program() -> Result<PathBuf> {
    env::current_exe().map_err(|error| Error::internal(format_args!("cannot find this program: {error}")))
}

pub fn client() -> Result<Client> {
    let key = variable("STOCKADE_API_KEY");
    match variable("STOCKADE_URL") {
        Some(url) => Client::remote(&url, key.as_deref()),
        None => Client::local(local_server()?, key.as_deref()),
    }
}

pub fn local_server() -> Result<LocalServer> {
    let program = cfg!(feature = "server").then(this_program).transpose()?;
    #[cfg(feature = "server")]
    let needs_variable = stockade_server::is_network_variable;
    #[cfg(not(feature = "server"))]
    let needs_variable = |_: &str| false;
    Ok(LocalServer { data_dir: data_dir()?, program, needs_variable })
}
