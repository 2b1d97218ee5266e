//! Shows a folder straight from an overlay's writable layer, where making small files takes a third less time.
//!
//! The files are where the overlay would have put them, so whatever reads the disk need not know. But a folder that has
//! been used through the overlay may hold others that were moved up from below, and only the overlay can show those. So
//! a mark says which folder has been direct since it was made, and a start that does without it removes the mark.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::mounts;

/// Beside `upper`: a symlink to the folder's inode number.
const MARK: &str = "direct";

/// `layer` has the `upper` of the overlay that has just been mounted on `merged`. No lower layer has anything in `folder`.
pub(crate) fn show(layer: &Path, merged: &Path, folder: Option<&Path>, is_new: bool) -> io::Result<()> {
    let mark = layer.join(MARK);
    let Some(folder) = folder else { return forget(&mark) };
    let (source, target) = (layer.join("upper").join(folder), merged.join(folder));
    if is_new {
        // This changes nothing, but has the overlay copy it up.
        lchown(&target, None, None)?;
        symlink(identity(&source)?, &mark)?;
    }
    // An earlier run may have put anything at that path.
    match (fs::read_link(&mark), identity(&source)) {
        (Ok(marked), Ok(found)) if marked == Path::new(&found) => {
            mounts::attach(mounts::detach(&source, false)?.as_fd(), &target)
        }
        _ => forget(&mark),
    }
}

fn identity(folder: &Path) -> io::Result<String> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let found = rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    Ok(rustix::fs::fstat(found)?.st_ino.to_string())
}

fn forget(mark: &Path) -> io::Result<()> {
    fs::remove_file(mark).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
