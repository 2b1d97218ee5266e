//! Applies a layer's archive with ordinary calls. Over lower layers, overlayfs turns them into its own marks.

use std::collections::HashSet;
use std::convert::identity;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::hash::BuildHasher;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use stockade_archive::{Entry, copy, each_entry};
use tar::EntryType;

use super::{Owners, Usage, absolute, provide_folder};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const BLOCK: u64 = 4096;
const HOLE: usize = 16 * 1024;
/// Past this much of their paths, folders keep the time at which they were written.
const MAX_FOLDER_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Unpacker {
    pub owners: Owners,
    pub most: Usage,
    /// In place of each entry's own.
    pub owner: Option<(u64, u64)>,
    pub mode: Option<u32>,
    pub used: Usage,
    /// What this layer has written, and the folders above that, by their hashes. Its whiteouts hide only what is older.
    pub written: HashSet<u64>,
    /// Writing in a folder changes its time, so these are set last.
    pub folder_times: Vec<(PathBuf, Timespec)>,
    pub folder_bytes: usize,
}

pub fn layer(archive: impl Read, owners: Owners, most: Usage) -> io::Result<Usage> {
    unpack(archive, owners, most, Unpacker::apply)
}

/// Nothing at or below the `protected` paths is changed, and no link gives what was there before another name.
pub fn changes(archive: impl Read, owners: Owners, most: Usage, protected: &[PathBuf]) -> io::Result<Usage> {
    let is_direct =
        |path: &Path| path.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
    unpack(archive, owners, most, |unpacker, path, entry| {
        let source = entry.link.as_deref().filter(|_| entry.kind() == EntryType::Link).map(absolute);
        let is_own = |source: PathBuf| is_direct(&source) && unpacker.has_written(&source);
        match entry.kind() {
            EntryType::Directory if path.parent().is_none() || protected.iter().any(|it| path.starts_with(it)) => {
                Ok(())
            }
            kind if !kind.is_dir() && protected.iter().any(|it| path.starts_with(it) || it.starts_with(path)) => {
                Err(io::Error::other("the policy protects that path, or something is mounted there"))
            }
            _ if !is_direct(path) || !source.is_none_or(is_own) => {
                Err(io::Error::other("it leads to what the archive does not have"))
            }
            EntryType::Char => unpacker.charge(1, 0).and_then(|()| remove(path)),
            _ => unpacker.write(path, entry, absolute),
        }
    })
}

fn unpack(
    archive: impl Read,
    owners: Owners,
    most: Usage,
    apply: impl Fn(&mut Unpacker, &Path, &mut Entry) -> io::Result<()>,
) -> io::Result<Usage> {
    let mut unpacker = Unpacker { owners, most, ..Unpacker::default() };
    each_entry(BufReader::with_capacity(1 << 18, archive), identity, |entry| {
        let path = absolute(&entry.path);
        apply(&mut unpacker, &path, entry).map_err(at(&path))
    })?;
    Ok(unpacker.finish())
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

/// Whatever is there, if anything is.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Unpacker {
    pub fn finish(self) -> Usage {
        for (path, time) in &self.folder_times {
            // A later entry may have taken a folder away, or put a symlink on its way.
            if path.is_dir() && path.canonicalize().is_ok_and(|real| real == *path) {
                let _ = set_time(path, *time);
            }
        }
        self.used
    }

    fn apply(&mut self, path: &Path, entry: &mut Entry) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let hidden = match name.as_bytes().strip_prefix(WHITEOUT) {
            None => return self.write(path, entry, absolute),
            Some(OPAQUE) => children(parent)?,
            Some(b"" | b"." | b"..") => return Err(io::Error::other("the whiteout names nothing")),
            Some(hidden) => vec![parent.join(OsStr::from_bytes(hidden))],
        };
        self.charge(1, 0).and_then(|()| self.hide(hidden))
    }

    pub fn provide(&mut self, folder: &Path) -> io::Result<()> {
        let made = provide_folder(folder, self.owners, self.owner.unwrap_or_default())?;
        self.charge(made, made * BLOCK)
    }

    /// `locate` gives the path of the entry that a hard link names.
    pub fn write(&mut self, path: &Path, entry: &mut Entry, locate: impl Fn(&Path) -> PathBuf) -> io::Result<()> {
        let (header, kind) = (entry.header.clone(), entry.kind());
        let size = if entry.is_file() { entry.size } else { kind.is_dir().into() };
        self.charge(1, size.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX))?;
        // A sandbox has its own /dev, and no device works elsewhere.
        if matches!(kind, EntryType::Char | EntryType::Block) {
            return Ok(());
        }
        self.provide(path.parent().unwrap_or(path))?;
        let _ = path.ancestors().all(|path| self.written.insert(self.written.hasher().hash_one(path)));
        if !(kind.is_dir() && path.symlink_metadata().is_ok_and(|old| old.is_dir())) {
            remove(path)?;
        }
        let target = || entry.link.as_ref().ok_or_else(|| io::Error::other("the link has no target"));
        match kind {
            EntryType::Directory if path.is_dir() => {}
            EntryType::Directory => fs::create_dir(path)?,
            EntryType::Link => return fs::hard_link(locate(target()?), path),
            EntryType::Symlink => symlink(target()?, path)?,
            EntryType::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0)?,
            _ if entry.is_file() => {
                let mut file = WithHoles(File::create_new(path)?, false);
                let size = copy(&mut *entry, &mut file)?;
                file.1.then(|| file.0.set_len(size)).transpose()?;
            }
            _ => return Err(io::Error::other("it is of an unknown kind")),
        }
        // A change of owner clears setuid bits and capabilities, so it comes first.
        let (uid, gid) = self.owner.unwrap_or((header.uid().unwrap_or(0), header.gid().unwrap_or(0)));
        self.owners.give(path, uid, gid)?;
        if !kind.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(self.mode.unwrap_or(header.mode()?) & 0o7777))?;
            self.set_attributes(path, entry)?;
        }
        let seconds = header.mtime().unwrap_or(0).min(u32::MAX.into());
        let time = Timespec { tv_sec: seconds as i64, tv_nsec: entry.nanoseconds.into() };
        if kind.is_dir() && self.folder_bytes < MAX_FOLDER_BYTES {
            let real = path.canonicalize().unwrap_or_else(|_| path.into());
            self.folder_bytes += real.as_os_str().len();
            self.folder_times.push((real, time));
        }
        set_time(path, time)
    }

    fn charge(&mut self, entries: u64, bytes: u64) -> io::Result<()> {
        self.used = Usage { entries: self.used.entries + entries, bytes: self.used.bytes.saturating_add(bytes) };
        match self.used.entries > self.most.entries || self.used.bytes > self.most.bytes {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => Ok(()),
        }
    }

    fn has_written(&self, path: &Path) -> bool {
        self.written.contains(&self.written.hasher().hash_one(path))
    }

    fn hide(&self, mut paths: Vec<PathBuf>) -> io::Result<()> {
        while let Some(path) = paths.pop() {
            if !self.has_written(&path) {
                remove(&path)?;
            } else if !path.is_symlink() {
                paths.extend(children(&path)?);
            }
        }
        Ok(())
    }

    /// Only those that mean the same in a sandbox. Overlayfs's own could redirect a folder to any other.
    fn set_attributes(&self, path: &Path, entry: &Entry) -> io::Result<()> {
        for (name, value) in &entry.attributes {
            let is_plain = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
            if is_plain
                || name == b"security.capability"
                || name.starts_with(b"system.posix_acl_") && self.owners == Owners::Exact
            {
                match rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty()) {
                    Err(rustix::io::Errno::NOTSUP) => {}
                    set => set?,
                }
            }
        }
        Ok(())
    }
}

/// Passes over runs of zeros, and notes that it has.
struct WithHoles(File, bool);

impl Write for WithHoles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() < HOLE || bytes.chunks(HOLE).any(|chunk| *chunk != [0; HOLE][..chunk.len()]) {
            return self.0.write(bytes);
        }
        self.1 = true;
        self.0.seek_relative(bytes.len() as i64).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if folder.is_dir() { fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect() } else { Ok(Vec::new()) }
}

fn set_time(path: &Path, time: Timespec) -> io::Result<()> {
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &Timestamps { last_access: time, last_modification: time },
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_folders_time_goes_to_nothing_that_takes_its_place() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("kept/inner")).unwrap();
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, time) in [
            (EntryType::Directory, "link/inner", 1),
            (EntryType::Symlink, "link", 2),
            (EntryType::Directory, "link/new", 3),
            (EntryType::Regular, "link/new/file", 4),
            (EntryType::Directory, "file", 5),
            (EntryType::Regular, "file", 6),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(0);
            header.set_mtime(time);
            archive.append_link(&mut header, name, "kept").unwrap();
        }
        let mut unpacker = Unpacker { most: Usage { bytes: u64::MAX, entries: u64::MAX }, ..Unpacker::default() };
        let write = |entry: &mut Entry| unpacker.write(&root.path().join(&entry.path), entry, Path::to_owned);
        each_entry(&archive.into_inner().unwrap()[..], identity, write).unwrap();
        unpacker.finish();
        let time = |name| root.path().join(name).metadata().unwrap().mtime();
        assert_ne!(time("kept/inner"), 1);
        assert_eq!((time("kept/new"), time("file")), (3, 6));
    }
}
