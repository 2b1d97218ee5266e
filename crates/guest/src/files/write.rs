use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use stockade_archive::{copy, draft_name};

use super::{Result, failed, not_a_file};

/// The kernel's limit.
const MAX_LINKS: usize = 40;

/// Replaces the file, all or nothing, and makes its folders. Unless a mode is given, it keeps its own.
pub fn replace(path: &Path, mode: Option<u32>, attributes: &BTreeMap<String, String>, content: impl Read) -> Result {
    let failed = failed::<io::Error>("write", path);
    let (target, old) = match fs::canonicalize(path) {
        Ok(target) => (target, Some(fs::metadata(path).map_err(&failed)?)),
        Err(error) if error.kind() == ErrorKind::NotFound => (beyond_links(path).map_err(&failed)?, None),
        Err(error) => return Err(failed(error)),
    };
    let names_a_file = target.file_name().is_some() && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let folder = target.parent().filter(|_| names_a_file && old.as_ref().is_none_or(|old| old.is_file()));
    let folder = folder.ok_or_else(|| not_a_file(path))?;
    if old.is_some() {
        super::require_writable(&target).map_err(&failed)?;
    }
    fs::create_dir_all(folder).map_err(&failed)?;

    let (draft_path, mode) = (folder.join(draft_name(old.is_none())), mode.or(old.as_ref().map(MetadataExt::mode)));
    let private = if mode.is_some() { 0o600 } else { 0o666 };
    let mut draft = File::options().write(true).create_new(true).mode(private).open(&draft_path).map_err(&failed)?;
    let replace = || {
        copy(content, &mut draft)?;
        for (name, value) in attributes {
            rustix::fs::fsetxattr(&draft, name, value.as_bytes(), rustix::fs::XattrFlags::empty())?;
        }
        if let Some(old) = &old {
            let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
        }
        // Last, since a write or a change of owner clears the setuid bit.
        mode.map_or(Ok(()), |mode| draft.set_permissions(Permissions::from_mode(mode)))?;
        fs::rename(&draft_path, &target)
    };
    replace().map_err(|error| {
        let _ = fs::remove_file(&draft_path);
        failed(error)
    })
}

/// Where a file that does not exist goes: the path may be a symlink that leads nowhere yet.
fn beyond_links(path: &Path) -> io::Result<PathBuf> {
    let targets = std::iter::successors(Some(path.to_owned()), |link| {
        Some(link.with_file_name(".").join(fs::read_link(link).ok()?))
    });
    std::path::absolute(targets.take(MAX_LINKS).last().unwrap_or_default())
}
