//! Makes paths in a sandbox read-only or hidden, by mounts that nobody inside can undo.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Context;
use crate::mounts::{self, INERT, READ_ONLY};

/// The mode of the empty folder that takes the place of a protected path that does not exist.
const STAND_IN: u32 = 0o1555;

/// Absolute paths in the sandbox, with no `..`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Protected {
    pub read_only: BTreeSet<String>,
    pub hidden: BTreeSet<String>,
}

impl Protected {
    /// Runs in the scratch space, before anything of the sandbox does, and before /proc is mounted on `root`.
    ///
    /// The folders above the `mounted` paths stay in place too, so that the next start finds its mount points.
    pub(crate) fn apply(&self, root: &Path, mounted: &[PathBuf]) -> io::Result<()> {
        let is_covered =
            |path: &&String| Path::new(path).ancestors().skip(1).any(|up| self.hidden.iter().any(|it| up == it));
        let mut paths = BTreeSet::new();
        for path in self.read_only.union(&self.hidden).filter(|path| !is_covered(path)) {
            let inside = Path::new(path.trim_start_matches('/'));
            if provide(root, inside).context(format_args!("protect {path}"))? {
                paths.insert((inside, path));
            }
        }
        let held =
            paths.iter().map(|(inside, _)| *inside).chain(mounted.iter().flat_map(|path| path.strip_prefix("/")));
        pin(root, held.flat_map(|inside| inside.ancestors().skip(1)).collect())?;
        for (inside, path) in paths {
            let target = root.join(inside);
            match self.hidden.contains(path) {
                true if target.is_dir() => mounts::bind(Path::new("empty"), &target, INERT)?,
                true => mounts::bind(blank()?, &target, INERT)?,
                false => mounts::bind(&target, &target, READ_ONLY)?,
            }
        }
        Ok(())
    }
}

/// Whether the path exists, as it is made to unless nobody could make it: or the sandbox could put its own there.
fn provide(root: &Path, inside: &Path) -> io::Result<bool> {
    let (mut path, mut parent) = (PathBuf::from(root), fs::metadata(root)?);
    for part in inside {
        path.push(part);
        if path.symlink_metadata().is_err() {
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => return Ok(false),
                made => made?,
            }
            lchown(&path, Some(parent.uid()), Some(parent.gid()))?;
            fs::set_permissions(
                &path,
                Permissions::from_mode(if path == root.join(inside) { STAND_IN } else { 0o755 }),
            )?;
        }
        parent = path.symlink_metadata()?;
        if parent.is_symlink() {
            let link = path.strip_prefix(root).unwrap_or(&path).display();
            return Err(io::Error::other(format!("/{link} is a symlink, so name the path that it leads to")));
        }
    }
    Ok(true)
}

/// Keeps folders from being renamed, which would carry a protected path away from its name. The kernel refuses that
/// for a mount point in any mount of the namespace, so these are made in a second view that /proc then covers. In the
/// sandbox's own view they would make renames across them fail.
fn pin(root: &Path, mut folders: BTreeSet<&Path>) -> io::Result<()> {
    folders.remove(Path::new(""));
    if folders.is_empty() {
        return Ok(());
    }
    let view = root.join("proc");
    mounts::attach(mounts::detach(root, true)?.as_fd(), &view)?;
    folders.into_iter().rev().try_for_each(|folder| mounts::bind(Path::new("empty"), &view.join(folder), INERT))
}

fn blank() -> io::Result<&'static Path> {
    let path = Path::new("blank");
    if !path.exists() {
        File::create_new(path)?.set_permissions(Permissions::from_mode(0o444))?;
    }
    Ok(path)
}
