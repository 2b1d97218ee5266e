//! Makes a data directory from a backup, with no server.

use std::fs;
use std::io::Read;
use std::path::Path;

use stockade_api::{Error, Result, ServerKey};
use stockade_store::DATABASE;

use crate::data_dir::DataDir;
use crate::keys::{self, SEALING_KEY};

/// A folder that has only these has no state to lose.
const HARMLESS: [&str; 6] = ["config.toml", "kernels", "lost+found", "run", "server.log", "tiers"];

/// Says whether it has its encryption key now. The process must have no child yet.
pub fn restore(data_dir: &Path, archive: impl Read + Send, encryption_key: Option<&Path>) -> Result<bool> {
    let key = encryption_key.map(|path| keys::parse(ServerKey::Encryption, path, fs::read(path))).transpose()?;
    let require_empty = || {
        let mut names = fs::read_dir(data_dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let Some(name) = names.find(|name| !HARMLESS.iter().any(|it| name == it)) else { return Ok(()) };
        let message = format!("{} is not empty: it has `{}`", data_dir.display(), name.display());
        Err(Error::invalid(message, "set STOCKADE_DATA_DIR to a new folder"))
    };
    // Claiming it would end a local server that is using it.
    let data_dir = require_empty().and_then(|()| DataDir::claim(data_dir, false))?;
    require_empty()?;
    stockade_worker::restore(data_dir.path(), archive, DATABASE)?;
    let own = data_dir.path().join(SEALING_KEY);
    if let Some(key) = key.filter(|_| !own.exists()) {
        keys::write(&own, hex::encode(key).as_bytes()).map_err(|error| Error::data_io("keep the key", &error))?;
    }
    Ok(own.exists())
}
