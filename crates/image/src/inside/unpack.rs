//! Applies a layer's archive with ordinary calls. Over lower layers, overlayfs turns them into its own marks.

use std::collections::HashSet;
use std::convert::identity;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use stockade_archive::{copy, each_entry, is_file};
use tar::{Entry, EntryType};

use super::{Owners, Usage, absolute, provide_folder};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const BLOCK: u64 = 4096;

#[derive(Default)]
pub struct Unpacker {
    pub owners: Owners,
    pub most: Usage,
    /// In place of each entry's own.
    pub owner: Option<(u64, u64)>,
    pub mode: Option<u32>,
    pub used: Usage,
    /// What this layer has written, and the folders above that. Its whiteouts hide only what is older.
    pub written: HashSet<PathBuf>,
    /// Writing in a folder changes its time, so these are set last.
    pub folder_times: Vec<(PathBuf, u64)>,
}

pub fn layer(archive: impl Read, owners: Owners, most: Usage) -> io::Result<Usage> {
    let mut unpacker = Unpacker { owners, most, ..Unpacker::default() };
    each_entry(BufReader::with_capacity(1 << 18, archive), identity, |entry| {
        let path = absolute(&entry.path()?);
        unpacker.apply(&path, entry).map_err(at(&path))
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
        // A later entry may have taken a folder away.
        self.folder_times.iter().for_each(|(path, time)| drop(set_time(path, *time)));
        self.used
    }

    fn apply(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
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
    pub fn write(
        &mut self,
        path: &Path,
        entry: &mut Entry<impl Read>,
        locate: impl Fn(&Path) -> PathBuf,
    ) -> io::Result<()> {
        let (header, kind) = (entry.header().clone(), entry.header().entry_type());
        let size = if is_file(entry) { entry.size() } else { kind.is_dir().into() };
        self.charge(1, size.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX))?;
        // A sandbox has its own /dev, and no device works elsewhere.
        if matches!(kind, EntryType::XGlobalHeader | EntryType::Char | EntryType::Block) {
            return Ok(());
        }
        self.provide(path.parent().unwrap_or(path))?;
        let _ = path.ancestors().all(|path| self.written.insert(path.into()));
        if !(kind.is_dir() && path.symlink_metadata().is_ok_and(|old| old.is_dir())) {
            remove(path)?;
        }
        let target = || entry.link_name()?.ok_or_else(|| io::Error::other("the link has no target"));
        match kind {
            EntryType::Directory if path.is_dir() => {}
            EntryType::Directory => fs::create_dir(path)?,
            EntryType::Link => return fs::hard_link(locate(&target()?), path),
            EntryType::Symlink => symlink(target()?, path)?,
            EntryType::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0)?,
            _ if is_file(entry) => drop(copy(&mut *entry, &mut File::create_new(path)?)?),
            _ => return Err(io::Error::other("it is a sparse file, or of an unknown kind")),
        }
        // A change of owner clears setuid bits and capabilities, so it comes first.
        let (uid, gid) = self.owner.unwrap_or((header.uid().unwrap_or(0), header.gid().unwrap_or(0)));
        self.owners.give(path, uid, gid)?;
        if !kind.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(self.mode.unwrap_or(header.mode()?) & 0o7777))?;
            self.set_attributes(path, entry)?;
        }
        let time = header.mtime().unwrap_or(0);
        self.folder_times.extend(kind.is_dir().then(|| (path.into(), time)));
        set_time(path, time)
    }

    fn charge(&mut self, entries: u64, bytes: u64) -> io::Result<()> {
        self.used = Usage { entries: self.used.entries + entries, bytes: self.used.bytes.saturating_add(bytes) };
        match self.used.entries > self.most.entries || self.used.bytes > self.most.bytes {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => Ok(()),
        }
    }

    fn hide(&self, mut paths: Vec<PathBuf>) -> io::Result<()> {
        while let Some(path) = paths.pop() {
            if !self.written.contains(&path) {
                remove(&path)?;
            } else if !path.is_symlink() {
                paths.extend(children(&path)?);
            }
        }
        Ok(())
    }

    /// Only those that mean the same in a sandbox. Overlayfs's own could redirect a folder to any other.
    fn set_attributes(&self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        // The tar library cannot read a record that has a line break in it.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(name) = record.key_bytes().strip_prefix(b"SCHILY.xattr.") else { continue };
            let is_plain = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
            if is_plain
                || name == b"security.capability"
                || name.starts_with(b"system.posix_acl_") && self.owners == Owners::Exact
            {
                match rustix::fs::lsetxattr(path, name, record.value_bytes(), XattrFlags::empty()) {
                    Err(rustix::io::Errno::NOTSUP) => {}
                    set => set?,
                }
            }
        }
        Ok(())
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if folder.is_dir() { fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect() } else { Ok(Vec::new()) }
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds.min(u32::MAX.into()) as i64, tv_nsec: 0 };
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &Timestamps { last_access: time, last_modification: time },
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}
