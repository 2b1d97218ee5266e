//! Visits what is below a folder, in order of path, through no symlink.

use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use rustix::fs::{PROC_SUPER_MAGIC, statfs};
use stockade_wire::{Failure, FailureKind};

use super::Result;

pub struct Found {
    pub path: PathBuf,
    pub kind: FileType,
    /// 1 directly below the top.
    pub depth: u32,
}

/// Gives a folder's content only if [`Walk::enter`] is called on it before the next step.
pub struct Walk(Vec<Found>);

impl Walk {
    pub fn below(top: &Path) -> io::Result<Self> {
        children(top, 1).map(Self)
    }

    /// A folder that cannot be read has no content, and neither has `/proc` unless the walk starts in it.
    pub fn enter(&mut self, found: &Found) {
        let is_proc =
            || found.path.ends_with("proc") && statfs(&found.path).is_ok_and(|it| it.f_type == PROC_SUPER_MAGIC);
        if found.kind.is_dir() && !is_proc() {
            self.0.extend(children(&found.path, found.depth + 1).unwrap_or_default());
        }
    }

    pub fn next(&mut self) -> Option<Found> {
        self.0.pop()
    }
}

fn children(folder: &Path, depth: u32) -> io::Result<Vec<Found>> {
    let found = |entry: fs::DirEntry| Some(Found { kind: entry.file_type().ok()?, path: entry.path(), depth });
    let mut children: Vec<Found> = fs::read_dir(folder)?.flatten().filter_map(found).collect();
    children.sort_unstable_by(|a, b| b.path.as_os_str().cmp(a.path.as_os_str()));
    Ok(children)
}

/// As in a shell, `*` stays within a folder and `**` does not.
pub fn glob(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    Ok(glob.map_err(|error| Failure::new(FailureKind::Invalid, error))?.compile_matcher())
}
