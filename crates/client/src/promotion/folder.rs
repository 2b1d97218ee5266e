//! The folder that is promoted to. Each folder in it is opened from the one above, and never through a symlink.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, openat, statat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub struct Folder {
    pub path: PathBuf,
    top: File,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Nothing,
    File {
        sha256: String,
        bits: u32,
    },
    Symlink {
        sha256: String,
    },
    Folder,
    /// A device or the like.
    Other,
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

fn not_a_folder(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| [Errno::NOENT, Errno::NOTDIR, Errno::LOOP].contains(&errno))
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            fs::create_dir_all(path)?;
            let (path, top) = (path.canonicalize()?, File::open(path)?);
            match top.try_lock() {
                Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another promotion to it is under way")),
                // Some network filesystems have no locks.
                _ => Ok(Self { path, top }),
            }
        };
        open().map_err(at(path))
    }

    pub fn enter(&self, path: &Path) -> io::Result<File> {
        path.components().try_fold(self.top.try_clone()?, |folder, part| {
            let Component::Normal(name) = part else { return Err(io::Error::other("the path leaves the folder")) };
            Ok(openat(folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
        })
    }

    fn locate<'a>(&self, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the path names nothing"))?;
        Ok((self.enter(parent)?, name))
    }

    /// There is nothing below a file or a symlink.
    pub fn look(&self, path: &Path) -> io::Result<Found> {
        let look = || {
            let (folder, name) = self.locate(path)?;
            let mode = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            Ok(match FileType::from_raw_mode(mode) {
                FileType::Directory => Found::Folder,
                FileType::Symlink => {
                    let target = rustix::fs::readlinkat(&folder, name, Vec::new())?;
                    Found::Symlink { sha256: hex::encode(Sha256::digest(target.as_bytes())) }
                }
                FileType::RegularFile => {
                    let (flags, mut digest) = (OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Sha256::new());
                    stockade_archive::copy(File::from(openat(&folder, name, flags, Mode::empty())?), &mut digest)?;
                    Found::File { sha256: hex::encode(digest.finalize()), bits: (u64::from(mode) & 0o777) as u32 }
                }
                _ => Found::Other,
            })
        };
        look().or_else(|error| if not_a_folder(&error) { Ok(Found::Nothing) } else { Err(at(path)(error)) })
    }

    /// It replaces nothing.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((source, old), (target, new)) = (self.locate(from)?, self.locate(to)?);
        match rustix::fs::renameat_with(&source, old, &target, new, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL | Errno::NOTSUP) if self.look(to)? == Found::Nothing => {
                rustix::fs::renameat(source, old, target, new)
            }
            renamed => renamed,
        }
        .map_err(io::Error::from)
    }

    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.locate(path)?;
        Ok(rustix::fs::mkdirat(folder, name, Mode::from_bits_truncate(0o777))?)
    }

    /// Says whether it was an empty folder, and is gone.
    pub fn remove_if_empty(&self, path: &Path) -> bool {
        self.locate(path).is_ok_and(|(folder, name)| rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR).is_ok())
    }

    /// What is at or below `path` and is no folder.
    pub fn leaves(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = match self.enter(path) {
            Err(error) if not_a_folder(&error) => return Ok(vec![path.into()]),
            folder => folder?,
        };
        let mut leaves = Vec::new();
        for entry in rustix::fs::Dir::new(folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                leaves.extend(self.leaves(&path.join(name))?);
            }
        }
        Ok(leaves)
    }

    /// One that is not there is no error.
    pub fn flush(&self, path: &Path) -> io::Result<()> {
        self.enter(path)
            .and_then(|folder| folder.sync_all())
            .or_else(|error| if not_a_folder(&error) { Ok(()) } else { Err(error) })
    }
}
