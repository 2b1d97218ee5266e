//! Applies a [selection](super::select), as `COPY` and `ADD` do.

use std::convert::identity;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_archive::{Entry, each_entry};

use super::select::{ARCHIVE, FILE};
use super::unpack::{Unpacker, at};
use super::{Owners, Usage, absolute, users};
use crate::decompressed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Absolute. With a `/` at its end it is a folder, and is made even if nothing goes in.
    pub destination: String,
    /// `USER[:GROUP]`, also for the folders that are made on the way.
    pub owner: Option<String>,
    pub mode: Option<u32>,
}

impl Place {
    pub(super) fn apply(&self, selection: impl Read, owners: Owners, most: Usage) -> io::Result<Usage> {
        let unknown = |name| io::Error::other(format!("`{name}` is not in the image's /etc/passwd or /etc/group"));
        let find = |name: &String| name.parse().ok().map(|id| (id, id)).or_else(|| users::find(name));
        let owner = self.owner.as_ref().map(|name| find(name).ok_or_else(|| unknown(name))).transpose()?;
        let owner = owner.map(|(uid, gid)| (uid.into(), gid.into()));
        let mut unpacker = Unpacker { owners, most, owner, mode: self.mode, ..Unpacker::default() };
        let (destination, mut is_taken) = (absolute(self.destination.as_ref()), false);
        if self.destination.ends_with('/') {
            unpacker.provide(&destination).map_err(at(&destination))?;
        }
        each_entry(BufReader::with_capacity(1 << 18, selection), identity, |entry| {
            let name = entry.path.clone();
            if name.starts_with(ARCHIVE) {
                each_entry(decompressed(entry)?, at(&name), |inner| put(&mut unpacker, inner, &destination, 0))
            } else if !name.starts_with(FILE) || destination.is_dir() {
                put(&mut unpacker, entry, &destination, 1)
            } else if std::mem::replace(&mut is_taken, true) {
                Err(io::Error::other("several files go to one name; end the destination with `/`"))
            } else {
                unpacker.write(&destination, entry, absolute).map_err(at(&destination))
            }
        })?;
        Ok(unpacker.finish())
    }
}

/// Into `folder`, without the first `skipped` parts of its name.
fn put(unpacker: &mut Unpacker, entry: &mut Entry, folder: &Path, skipped: usize) -> io::Result<()> {
    let locate = |name: &Path| folder.iter().chain(absolute(name).iter().skip(1 + skipped)).collect::<PathBuf>();
    let (path, is_folder) = (locate(&entry.path), entry.kind().is_dir());
    let result = match () {
        // A symlink to a folder stays, as /bin often is.
        () if path == folder || is_folder && path.is_symlink() && path.is_dir() => unpacker.provide(&path),
        () if !is_folder && !path.is_symlink() && path.is_dir() => {
            Err(io::Error::other("a file cannot replace a folder"))
        }
        () => unpacker.write(&path, entry, locate),
    };
    result.map_err(at(&path))
}
