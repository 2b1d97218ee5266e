//! Copies and measures the folder that is a sandbox's disk without root.
//!
//! The sandbox may be changing it, so every entry is opened from its own folder and never through a symlink.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, RenameFlags, openat};

use crate::disk::copy_sparse;
use crate::remove_tree;
use crate::traits::Traits;

pub(crate) const MAX_DEPTH: usize = 400;

/// An entry that stays the same whatever happens to its name.
pub(crate) struct Held(pub OwnedFd, pub Metadata);

impl Held {
    pub fn of(folder: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> io::Result<Self> {
        let file = File::from(openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        let metadata = file.metadata()?;
        Ok(Self(file.into(), metadata))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn each_child(&self, depth: usize, mut visit: impl FnMut(&CStr, Self) -> io::Result<()>) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("its folders nest more than {MAX_DEPTH} deep")));
        }
        let names = Dir::new(File::open(self.path())?)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
        for name in
            names.collect::<Result<Vec<CString>, _>>()?.iter().filter(|it| ![c".", c".."].contains(&it.as_c_str()))
        {
            match Self::of(&self.0, name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                child => visit(name, child?)?,
            }
        }
        Ok(())
    }
}

/// The space that it takes.
pub fn measure(top: &Path) -> io::Result<u64> {
    fn add(entry: &Held, depth: usize, seen: &mut HashSet<u64>) -> io::Result<u64> {
        let mut bytes = if entry.1.nlink() < 2 || seen.insert(entry.1.ino()) { entry.1.blocks() * 512 } else { 0 };
        if entry.1.is_dir() && depth <= MAX_DEPTH {
            entry.each_child(depth, |_, child| add(&child, depth + 1, seen).map(|more| bytes += more))?;
        }
        Ok(bytes)
    }
    add(&Held::of(CWD, top)?, 0, &mut HashSet::new())
}

/// Puts a copy of `from` in the place of `to`, all at once.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let draft = to.with_extension("new");
    let copy = || {
        remove_tree(&draft)?;
        let parent = Held::of(CWD, to.parent().unwrap_or(to))?;
        let name = Path::new(draft.file_name().unwrap_or_default());
        Copier { top: &parent, first_names: HashMap::new() }.copy(&Held::of(CWD, from)?, &parent, name)?;
        if !to.try_exists()? {
            return fs::rename(&draft, to);
        }
        rustix::fs::syncfs(File::open(&draft)?)?;
        Ok(rustix::fs::renameat_with(CWD, &draft, CWD, to, RenameFlags::EXCHANGE)?)
    };
    copy().and(remove_tree(&draft))
}

struct Copier<'a> {
    top: &'a Held,
    /// Of files that have several, by inode.
    first_names: HashMap<u64, PathBuf>,
}

impl Copier<'_> {
    /// `path` leads from the top to the copy, which is in `folder`. Nobody else has a hand in those.
    fn copy(&mut self, from: &Held, folder: &Held, path: &Path) -> io::Result<()> {
        let (name, kind) = (path.file_name().unwrap_or_default(), FileType::from_raw_mode(from.1.mode()));
        let to = folder.path().join(name);
        match kind {
            FileType::Directory => {
                fs::create_dir(&to)?;
                let made = Held::of(&folder.0, name)?;
                let depth = path.iter().count();
                from.each_child(depth, |name, child| {
                    self.copy(&child, &made, &path.join(OsStr::from_bytes(name.to_bytes())))
                })?;
            }
            FileType::RegularFile => {
                if let Some(first) = self.first_names.get(&from.1.ino()).filter(|_| from.1.nlink() > 1) {
                    return Ok(rustix::fs::linkat(&self.top.0, first, &folder.0, name, AtFlags::empty())?);
                }
                copy_sparse(&File::open(from.path())?, &File::create_new(&to)?)?;
                self.first_names.extend((from.1.nlink() > 1).then(|| (from.1.ino(), path.into())));
            }
            FileType::Symlink => {
                rustix::fs::symlinkat(rustix::fs::readlinkat(&from.0, "", Vec::new())?, &folder.0, name)?;
            }
            _ => rustix::fs::mknodat(&folder.0, name, kind, Mode::empty(), from.1.rdev())?,
        }
        Traits::of(from)?.give_to(folder, name)
    }
}
