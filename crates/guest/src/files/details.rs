//! Describes a path in full: its owner by name, where it leads, and its extended attributes.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::buffer::spare_capacity;
use stockade_wire::FailureKind;
use stockade_wire::files::{Details, FilePath};

use super::walk::Walk;
use super::{Result, failed, list, refuse, reply};
use crate::user::Names;

const MAX_ATTRIBUTE_BYTES: usize = 4096;

pub fn inspect(path: &Path, depth: u32) -> Result {
    let names = Names::read();
    reply(&describe(path, &names).map_err(failed("find", path))?)?;
    if depth == 0 {
        return Ok(());
    } else if !fs::metadata(path).map_err(failed("list", path))?.is_dir() {
        return Err(refuse(FailureKind::NotAFolder, path, "is not a folder"));
    }
    let mut walk = Walk::below(path).map_err(failed("list", path))?;
    while let Some(found) = walk.next() {
        if found.depth < depth {
            walk.enter(&found);
        }
        describe(&found.path, &names).iter().try_for_each(reply)?;
    }
    Ok(())
}

pub fn describe(path: &Path, names: &Names) -> io::Result<Details> {
    let (mut entry, metadata) = (list::describe(path)?, fs::symlink_metadata(path)?);
    let (owner, group) = names.of(entry.uid, entry.gid);
    let follow = || Some((bytes(fs::canonicalize(path).ok()?), fs::metadata(path).ok()?.mode()));
    let milliseconds =
        |seconds: i64, nanoseconds: i64| seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
    entry.path = bytes(plain(&std::path::absolute(path)?));
    Ok(Details {
        entry,
        owner,
        group,
        accessed_ms: milliseconds(metadata.atime(), metadata.atime_nsec()),
        changed_ms: milliseconds(metadata.ctime(), metadata.ctime_nsec()),
        leads_to: metadata.is_symlink().then(follow).flatten(),
        attributes: attributes(path),
    })
}

fn bytes(path: PathBuf) -> FilePath {
    path.into_os_string().into_vec().into()
}

/// Without `.` and `..`, by its text alone.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
        plain
    })
}

fn attributes(path: &Path) -> BTreeMap<String, String> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    let _ = rustix::fs::listxattr(path, spare_capacity(&mut names));
    let read = |name: &[u8]| {
        let name = std::str::from_utf8(name).ok().filter(|name| name.starts_with("user."))?;
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
        rustix::fs::getxattr(path, name, spare_capacity(&mut value)).ok()?;
        Some((name.into(), String::from_utf8(value).ok()?))
    };
    names.split(|byte| *byte == 0).filter_map(read).collect()
}
