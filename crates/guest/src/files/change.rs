//! Moves and removes, and changes owners and modes.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use stockade_archive::draft_name;
use stockade_wire::FailureKind;

use super::{Result, explain, failed, itself, refuse};

pub fn remove(path: &Path, recursive: bool) -> Result {
    let path = &itself(path);
    if path.file_name().is_none() {
        return Err(refuse(FailureKind::Invalid, path, "does not end in a name, so it is not removed"));
    }
    erase(path, recursive).map_err(failed("remove", path))
}

pub fn set_access(path: &Path, uid: Option<u32>, gid: Option<u32>, mode: Option<u32>) -> Result {
    let set_mode = |mode| fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode));
    std::os::unix::fs::chown(path, uid, gid)
        .and_then(|()| mode.map_or(Ok(()), set_mode))
        .map_err(failed("change", path))
}

fn erase(path: &Path, recursive: bool) -> io::Result<()> {
    match (fs::symlink_metadata(path)?.is_dir(), recursive) {
        (true, true) => fs::remove_dir_all(path),
        (true, false) => fs::remove_dir(path),
        (false, _) => fs::remove_file(path),
    }
}

/// `to` is the new path, not a folder to move into. The folders above it are made.
pub fn rename(from: &Path, to: &Path, overwrite: bool) -> Result {
    let must_be_folder = to.as_os_str().as_encoded_bytes().ends_with(b"/");
    let (from, to) = (&itself(from), &itself(to));
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    let put = |from: &Path| match renameat_with(CWD, from, CWD, to, flags) {
        // gVisor has no such flag on a volume.
        Err(rustix::io::Errno::INVAL) if crate::is_on_gvisor() && to.symlink_metadata().is_ok() => {
            Err(ErrorKind::AlreadyExists.into())
        }
        Err(rustix::io::Errno::INVAL) if crate::is_on_gvisor() => fs::rename(from, to),
        moved => Ok(moved?),
    };
    let invalid = |why| Err(io::Error::new(ErrorKind::InvalidInput, why));
    let moved = || {
        if !fs::symlink_metadata(from)?.is_dir() && must_be_folder {
            return invalid("give the whole new path, with the file's name");
        }
        let source = fs::canonicalize(from.with_file_name("."))?;
        let above = to.ancestors().skip(1).find_map(|folder| fs::canonicalize(folder.join(".")).ok());
        if above.is_some_and(|above| above.starts_with(source.join(from.file_name().unwrap_or_default()))) {
            return invalid("a folder cannot go inside itself");
        }
        super::require_writable(&source)?;
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        match put(from) {
            // Between overlays; and without root, for any folder of a template or workspace.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
            result => return result,
        }
        let draft = to.with_file_name(draft_name(fs::symlink_metadata(to).is_err()));
        copy(from, &draft).and_then(|()| put(&draft)).inspect_err(|_| drop(erase(&draft, true)))?;
        erase(from, true)
    };
    let (from_text, to_text) = (from.to_string_lossy(), to.to_string_lossy());
    moved().map_err(|error| explain(format_args!("move {from_text:.200} to {to_text:.200}"), &error))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy(&entry.path(), &to.join(entry.file_name()))?;
        }
    } else if metadata.is_file() {
        fs::copy(from, to)?;
    } else {
        return Err(io::Error::new(ErrorKind::Unsupported, "a socket, FIFO or device cannot go to another filesystem"));
    }
    stamp(to, &metadata)
}

fn stamp(path: &Path, like: &Metadata) -> io::Result<()> {
    let _ = lchown(path, Some(like.uid()), Some(like.gid()));
    File::open(path)?.set_modified(like.modified()?)?;
    fs::set_permissions(path, like.permissions())
}
