//! Remembers what was last uploaded from a folder. It is only a cache: without it, everything is sent.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stockade_api::WorkspaceId;

use super::scan::Listing;
use crate::local::xdg_folder;

const VERSION: u32 = 1;

pub struct Index(Option<PathBuf>);

#[derive(Serialize, Deserialize)]
struct Saved<L> {
    version: u32,
    workspace: WorkspaceId,
    listing: L,
}

impl Index {
    pub fn of(root: &Path, server: &str) -> Self {
        let digest =
            Sha256::new().chain_update(root.as_os_str().as_encoded_bytes()).chain_update([0]).chain_update(server);
        let name = format!("uploads/{}", hex::encode(&digest.finalize()[..16]));
        // Even a cache is not written inside the folder.
        Self(
            xdg_folder("XDG_CACHE_HOME", ".cache").map(|cache| cache.join(name)).filter(|path| !path.starts_with(root)),
        )
    }

    pub fn load(&self) -> Option<(WorkspaceId, Listing)> {
        let saved: Saved<Listing> = postcard::from_bytes(&fs::read(self.0.as_ref()?).ok()?).ok()?;
        (saved.version == VERSION).then_some((saved.workspace, saved.listing))
    }

    pub fn save(&self, workspace: &WorkspaceId, listing: &Listing) {
        let Some((path, folder)) = self.0.as_ref().and_then(|path| Some((path, path.parent()?))) else { return };
        let saved = Saved { version: VERSION, workspace: workspace.clone(), listing };
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&postcard::to_stdvec(&saved).map_err(io::Error::other)?)?;
            draft.persist(path).map_err(io::Error::from)
        };
        let _ = write();
    }
}
