//! Remembers what was last uploaded from a folder. It is only a cache: without it, everything is sent.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stockade_api::WorkspaceId;

use super::scan::{Listing, Stamp};
use crate::local::xdg_folder;

const VERSION: u32 = 1;

pub struct Index(Option<PathBuf>);

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    workspace: WorkspaceId,
    entries: Vec<(Name, Stamp)>,
}

/// A path as text where it is, which is shorter.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(OsString),
}

impl Index {
    pub fn of(root: &Path, server: &str) -> Self {
        let digest =
            Sha256::new().chain_update(root.as_os_str().as_encoded_bytes()).chain_update([0]).chain_update(server);
        let name = format!("uploads/{}.json", hex::encode(&digest.finalize()[..16]));
        // Even a cache is not written inside the folder.
        Self(
            xdg_folder("XDG_CACHE_HOME", ".cache").map(|cache| cache.join(name)).filter(|path| !path.starts_with(root)),
        )
    }

    pub fn load(&self) -> Option<(WorkspaceId, Listing)> {
        let saved: Saved = serde_json::from_slice(&fs::read(self.0.as_ref()?).ok()?).ok()?;
        let path = |name| match name {
            Name::Text(text) => PathBuf::from(text),
            Name::Bytes(bytes) => bytes.into(),
        };
        let listing = saved.entries.into_iter().map(|(name, stamp)| (path(name), stamp)).collect();
        (saved.version == VERSION).then_some((saved.workspace, listing))
    }

    pub fn save(&self, workspace: &WorkspaceId, listing: &Listing) {
        let Some((path, folder)) = self.0.as_ref().and_then(|path| Some((path, path.parent()?))) else { return };
        let name = |path: &PathBuf| path.clone().into_os_string().into_string().map_or_else(Name::Bytes, Name::Text);
        let entries = listing.iter().map(|(path, stamp)| (name(path), *stamp)).collect();
        let saved = Saved { version: VERSION, workspace: workspace.clone(), entries };
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec(&saved)?)?;
            draft.persist(path).map_err(io::Error::from)
        };
        let _ = write();
    }
}
