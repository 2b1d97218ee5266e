//! What an exact copy of a file has beside its content.

use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, FileType, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::folder_disk::Held;

/// Backups have it as JSON.
#[derive(Serialize, Deserialize)]
pub struct Traits {
    /// With its kind.
    mode: u32,
    uid: u32,
    gid: u32,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    /// Extended ones, by name.
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Traits {
    pub fn of(entry: &Held) -> io::Result<Self> {
        let it = &entry.1;
        let attributes = if it.is_symlink() { Vec::new() } else { attributes(&entry.path())? };
        Ok(Self { mode: it.mode(), uid: it.uid(), gid: it.gid(), modified: (it.mtime(), it.mtime_nsec()), attributes })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Nobody else may have a hand in the folder.
    pub fn give_to(&self, folder: &Held, name: &OsStr) -> io::Result<()> {
        let to = folder.path().join(name);
        // A change of owner clears setuid bits and capabilities, so it comes first.
        std::os::unix::fs::lchown(&to, Some(self.uid), Some(self.gid))?;
        if self.kind() != FileType::Symlink {
            fs::set_permissions(&to, fs::Permissions::from_mode(self.mode & 0o7777))?;
        }
        for (name, value) in &self.attributes {
            match rustix::fs::lsetxattr(&to, &name[..], value, XattrFlags::empty()) {
                // A security module's labels are its own to give.
                Err(Errno::PERM | Errno::ACCESS) if name.starts_with(b"security.") => {}
                set => set?,
            }
        }
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(&folder.0, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn attributes(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut names = Vec::with_capacity(64 * 1024);
    match rustix::fs::listxattr(path, rustix::buffer::spare_capacity(&mut names)) {
        Err(Errno::NOTSUP) => return Ok(Vec::new()),
        listed => listed?,
    };
    let with_value = |name: &[u8]| {
        let mut value = Vec::with_capacity(64 * 1024);
        rustix::fs::getxattr(path, name, rustix::buffer::spare_capacity(&mut value))?;
        Ok((name.into(), value))
    };
    names.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(with_value).collect()
}
