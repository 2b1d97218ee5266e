//! Makes a data directory from a backup, with no server.

use std::fs;
use std::io::Read;
use std::path::Path;

use stockade_api::{Error, Result, ServerKey};
use stockade_store::DATABASE;

use crate::config::Config;
use crate::data_dir::{DataDir, Tenant};
use crate::keys::{self, SEALING_KEY};

/// A folder that has only these has no state to lose.
const HARMLESS: [&str; 6] = ["config.toml", "kernels", "lost+found", "run", "server.log", "tiers"];

/// Gives what is left for the operator to do. The process must have no child yet.
pub fn restore(data_dir: &Path, archive: impl Read + Send, encryption_key: Option<&Path>) -> Result<Option<String>> {
    let key = encryption_key.map(|path| keys::parse(ServerKey::Encryption, path, fs::read(path))).transpose()?;
    let require_empty = || {
        let mut names = fs::read_dir(data_dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let Some(name) = names.find(|name| !HARMLESS.iter().any(|it| name == it)) else { return Ok(()) };
        let message = format!("{} is not empty: it has `{}`", data_dir.display(), name.display());
        Err(Error::invalid(message, "set STOCKADE_DATA_DIR to a new folder"))
    };
    // Claiming it would end a local server that is using it.
    let data_dir = require_empty().and_then(|()| DataDir::claim(data_dir, Tenant::Server))?;
    require_empty()?;
    let (dir, own) = (data_dir.path(), data_dir.path().join(SEALING_KEY));
    stockade_worker::restore(dir, archive, DATABASE, || match key {
        Some(key) if keys::opens_backup(dir, &key) => {
            keys::write(&own, hex::encode(key).as_bytes()).map_err(|error| Error::data_io("keep the key", &error))
        }
        Some(_) => Err(Error::invalid(
            "that is not the encryption key of this backup",
            "give the one that the server had then, before any later `key rotate encryption`",
        )),
        None => Ok(()),
    })?;
    let used = Config::load(None, dir).ok().and_then(|config| config.sealing_key).unwrap_or(own.clone());
    if keys::parse(ServerKey::Encryption, &used, fs::read(&used)).is_ok_and(|key| keys::opens_backup(dir, &key)) {
        return Ok(None);
    }
    Ok(Some(match own.exists() {
        true => format!(
            "its configuration names another file for the encryption key: move {} to {}",
            own.display(),
            used.display()
        ),
        false => format!(
            "it lacks its encryption key: put that in {} before a server starts, or set its secrets again",
            used.display()
        ),
    }))
}
