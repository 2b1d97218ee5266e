//! What a coding agent needs: its program, its key and its hosts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use stockade_api::{Error, Name, Result};
use stockade_client::xdg_folder;

use crate::own_files;

const VERSION: u32 = 1;
const BUILT_IN: [(&str, &str); 2] =
    [("claude", include_str!("../../../kits/claude.toml")), ("codex", include_str!("../../../kits/codex.toml"))];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kit {
    version: u32,
    /// Shell text, which gets the user's arguments as `"$@"`.
    pub command: String,
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub key: Option<Key>,
    pub template: Recipe,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub env: String,
    pub hosts: Vec<String>,
    pub header: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub dockerfile: String,
    #[serde(default)]
    pub allow: Vec<String>,
}

/// The kit's name, and where the user's own text for it is or would be.
fn locate(given: &str) -> Result<(Name, PathBuf)> {
    let is_path = given.contains('/') || given.ends_with(".toml");
    let stem = if is_path { Path::new(given).file_stem().unwrap_or_default().to_string_lossy() } else { given.into() };
    let name = stem.parse().map_err(|why| Error::invalid(why, "name a kit such as `claude`, or give its file"))?;
    let folder = || {
        xdg_folder("XDG_CONFIG_HOME", ".config").ok_or_else(|| Error::invalid("there is no home folder", "set HOME"))
    };
    Ok((name, if is_path { given.into() } else { folder()?.join(format!("kits/{given}.toml")) }))
}

fn built_in(given: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(name, _)| *name == given).map(|(_, text)| *text)
}

/// Gives the user's own copy, which is made if there is none. A new kit starts as the first built-in one.
pub fn copy(given: &str) -> Result<PathBuf> {
    let path = std::path::absolute(locate(given)?.1).map_err(Error::internal)?;
    if path.symlink_metadata().is_err() {
        own_files::replace(&path, built_in(given).unwrap_or(BUILT_IN[0].1).as_bytes())?;
    }
    Ok(path)
}

pub fn load(given: &str) -> Result<(Name, Kit)> {
    let (name, path) = locate(given)?;
    let unusable = |why: &dyn std::fmt::Display, hint| {
        Error::invalid(format!("cannot use the kit {}: {}", path.display(), why.to_string().trim_end()), hint)
    };
    let text = match (fs::read_to_string(&path), built_in(given)) {
        (Err(error), Some(text)) if error.kind() == io::ErrorKind::NotFound => text.into(),
        (read, _) => {
            read.map_err(|error| unusable(&error, "use `claude` or `codex`, or a UTF-8 file; --edit starts one"))?
        }
    };
    let kit: Kit = toml::from_str(&text).map_err(|error| unusable(&error, "docs/agents.md lists the keys"))?;
    if kit.version != VERSION {
        return Err(unusable(&format_args!("its version is {}, and not {VERSION}", kit.version), "upgrade Stockade"));
    }
    Ok((name, kit))
}
