//! Remembers which folder each workspace was uploaded from, since the server is never told. It is only a cache.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use stockade_api::WorkspaceId;

use crate::local::xdg_folder;

const KEPT: usize = 2000;

fn folder() -> Option<PathBuf> {
    xdg_folder("XDG_CACHE_HOME", ".cache").map(|cache| cache.join("origins"))
}

pub fn origin_of(workspace: &WorkspaceId) -> Option<PathBuf> {
    fs::read_link(folder()?.join(workspace.as_str())).ok().filter(|origin| origin.is_dir())
}

pub fn remember(workspace: &WorkspaceId, root: &Path) {
    let Some(folder) = folder().filter(|folder| !folder.starts_with(root)) else { return };
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    if std::os::unix::fs::symlink(root, folder.join(workspace.as_str())).is_ok() {
        let mut all: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
        if all.len() > KEPT {
            all.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
            all.iter().take(KEPT / 2).for_each(|oldest| drop(fs::remove_file(oldest.path())));
        }
    }
}
