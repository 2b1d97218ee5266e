//! The user's own files that the command line writes.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use stockade_api::{Error, Result};

/// All or nothing, and through a symlink. A new file and its folders are private.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content).and_then(|()| draft.as_file().sync_all())?;
        fs::metadata(&path).map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
        draft.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| {
        Error::invalid(format!("cannot write {}: {error}", path.display()), "check its folder's permissions")
    })
}

/// One word for a shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
