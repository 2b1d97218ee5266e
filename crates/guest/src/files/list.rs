//! Describes one path, a folder's content, or what matches a glob.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_wire::FailureKind;
use stockade_wire::files::Entry;

use super::walk::{self, Walk};
use super::{Result, failed, refuse, reply, shown};

pub fn stat(path: &Path) -> Result {
    reply(&describe(path).map_err(failed("find", path))?)
}

pub fn list(path: &Path, mut depth: u32, glob: Option<&str>, after: Option<&Path>, mut limit: u32) -> Result {
    if !fs::metadata(path).map_err(failed("list", path))?.is_dir() {
        return Err(refuse(FailureKind::NotAFolder, path, "is not a folder"));
    }
    let (mut top, mut matcher) = (path.to_owned(), None);
    if let Some((fixed, pattern)) = glob.map(split) {
        top.push(fixed);
        matcher = Some(walk::glob(pattern)?);
        depth = if pattern.contains("**") { u32::MAX } else { pattern.split('/').count() as u32 };
    }
    let mut walk = match Walk::below(&top) {
        Err(error) if glob.is_some() && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(());
        }
        walk => walk.map_err(failed("list", &top))?,
    };
    let plain = |path: &Path| path.strip_prefix(".").unwrap_or(path).to_owned();
    let after: Option<PathBuf> = after.map(plain);
    while let Some(found) = walk.next().filter(|_| limit > 0) {
        let place = plain(&found.path);
        let is_new = after.as_ref().is_none_or(|after| place > *after);
        if found.depth < depth && (is_new || after.as_ref().is_some_and(|after| after.starts_with(&place))) {
            walk.enter(&found);
        }
        let matches =
            matcher.as_ref().is_none_or(|it| it.is_match(found.path.strip_prefix(&top).unwrap_or(&found.path)));
        if is_new
            && matches
            && let Ok(entry) = describe(&found.path)
        {
            reply(&entry)?;
            limit -= 1;
        }
    }
    Ok(())
}

/// A pattern's leading folders that have no wildcard, which need no search, and the rest.
fn split(pattern: &str) -> (&str, &str) {
    let plain = pattern.find(['*', '?', '[', '{', '\\']).map_or(pattern, |wildcard| &pattern[..wildcard]);
    pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1))
}

pub fn describe(path: &Path) -> io::Result<Entry> {
    let metadata = fs::symlink_metadata(path)?;
    let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
    Ok(Entry {
        path: shown(path),
        mode: metadata.mode(),
        size: metadata.len(),
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified_ms: metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000),
        target: target.map(|target| target.into_os_string().into_vec().into()),
    })
}
