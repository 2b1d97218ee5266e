//! Unpacks an archive that anyone may have written, into a folder that may have content.
//!
//! Each folder on an entry's way is opened from the one above it, and never through a symlink. Each entry is made under
//! a draft's name and then renamed, so nothing is written through a link, and a failure leaves the old file whole.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, linkat, mkdirat, openat, renameat, statat, symlinkat, unlinkat};
use rustix::io::Errno;
use tar::EntryType;

use crate::entries::invalid;
use crate::{Entry, at, copy, draft_name, each_entry, parts_below_root};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Target<'a> {
    /// Made if it is missing.
    pub folder: &'a Path,
    /// The archive must be one file or symlink, which gets this name.
    pub only: Option<&'a OsStr>,
    /// Whether the setuid and setgid bits stay.
    pub keeps_privileges: bool,
}

/// A mode and a time of last write.
#[derive(Clone, Copy)]
struct Stamp(u32, u64);

struct Unpacker<'a> {
    target: &'a Target<'a>,
    root: OwnedFd,
    /// Folders are stamped last, since they may be read-only.
    stamps: BTreeMap<PathBuf, Stamp>,
    entries: u64,
}

impl Target<'_> {
    pub fn unpack(&self, mut archive: impl Read) -> io::Result<()> {
        let mut start = Vec::new();
        archive.by_ref().take(3).read_to_end(&mut start)?;
        if start == b"\x1f\x8b\x08" {
            return Err(invalid("the archive is compressed; pass it through `gunzip` first"));
        }
        let archive = start.chain(archive);
        let is_new = !self.folder.exists();
        fs::create_dir_all(self.folder.components().as_path()).map_err(at(self.folder))?;
        let root = rustix::fs::open(self.folder, FOLDER, Mode::empty()).map_err(at(self.folder))?;
        let mut unpacker = Unpacker { target: self, root, stamps: BTreeMap::new(), entries: 0 };
        each_entry(archive, |error| invalid(format_args!("{:?}", error.to_string())), |entry| unpacker.apply(entry))?;
        // The target keeps its own mode if it was there, and so does a folder that is another user's.
        for (path, stamp) in std::mem::take(&mut unpacker.stamps).into_iter().rev() {
            let parts: Vec<&OsStr> = path.iter().collect();
            if is_new || !parts.is_empty() {
                match unpacker.enter(&parts).and_then(|folder| stamp.apply(&folder.into())) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    stamped => stamped.map_err(at(&path))?,
                }
            }
        }
        Ok(())
    }
}

impl Stamp {
    fn apply(self, file: &File) -> io::Result<()> {
        file.set_modified(UNIX_EPOCH + Duration::from_secs(self.1.min(1 << 34)))?;
        file.set_permissions(Permissions::from_mode(self.0))
    }
}

impl Unpacker<'_> {
    fn apply(&mut self, entry: &mut Entry) -> io::Result<()> {
        let kind = entry.kind();
        self.entries += 1;
        let name = match self.target.only {
            Some(name) if self.entries == 1 && (entry.is_file() || kind == EntryType::Symlink) => name.into(),
            Some(_) => return Err(invalid("the archive has more than the one file that was asked for")),
            None => entry.path.clone(),
        };
        self.place(entry, &parts_below_root(&name)?).map_err(at(&name))
    }

    fn place(&mut self, entry: &mut Entry, parts: &[&OsStr]) -> io::Result<()> {
        let (header, mask) = (&entry.header, if self.target.keeps_privileges { 0o7777 } else { 0o1777 });
        let stamp = Stamp(header.mode().map_err(invalid)? & mask, header.mtime().unwrap_or(0));
        let kind = header.entry_type();
        if kind == EntryType::Directory {
            self.enter(parts)?;
            self.stamps.insert(parts.iter().collect(), stamp);
            return Ok(());
        }
        if matches!(kind, EntryType::Fifo | EntryType::Char | EntryType::Block) {
            return Ok(());
        }
        let (name, above) = parts.split_last().ok_or_else(|| invalid("the archive's root is not a folder"))?;
        let folder = self.enter(above)?;
        let old =
            statat(&folder, *name, AtFlags::SYMLINK_NOFOLLOW).map(|old| FileType::from_raw_mode(old.st_mode)).ok();
        if old.is_some_and(|old| !matches!(old, FileType::RegularFile | FileType::Symlink)) {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "a folder, FIFO, socket or device is in its place",
            ));
        }
        let draft = draft_name(old.is_none());
        let placed =
            self.draft(entry, &folder, &draft, stamp).and_then(|()| Ok(renameat(&folder, &draft, &folder, *name)?));
        // Renaming one link of a file onto another leaves both.
        if placed.is_err() || kind == EntryType::Link {
            let _ = unlinkat(&folder, &draft, AtFlags::empty());
        }
        placed
    }

    fn draft(&self, entry: &mut Entry, folder: &OwnedFd, draft: &str, stamp: Stamp) -> io::Result<()> {
        let link = || entry.link.clone().ok_or_else(|| invalid("a link has no target"));
        match entry.kind() {
            EntryType::Symlink => Ok(symlinkat(&*link()?, folder, draft)?),
            EntryType::Link => {
                let source = link()?;
                let parts = parts_below_root(&source)?;
                let (name, above) = parts.split_last().ok_or_else(|| invalid("a link leads to the archive's root"))?;
                Ok(linkat(self.enter(above)?, *name, folder, draft, AtFlags::empty())?)
            }
            _ if entry.is_file() => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(folder, draft, flags, Mode::RUSR | Mode::WUSR)?);
                copy(entry, &mut file).and_then(|_| stamp.apply(&file))
            }
            _ => Err(invalid("it is a sparse file, or of an unknown kind")),
        }
    }

    /// Opens a folder below the root, and makes what is missing of it.
    fn enter(&self, parts: &[&OsStr]) -> io::Result<OwnedFd> {
        let mut folder = self.root.try_clone()?;
        for part in parts {
            let open = || openat(&folder, *part, FOLDER | OFlags::NOFOLLOW, Mode::empty());
            folder = match open() {
                Err(Errno::NOENT) => {
                    mkdirat(&folder, *part, Mode::from_bits_truncate(0o755))?;
                    open()?
                }
                Err(Errno::NOTDIR | Errno::LOOP) => {
                    return Err(invalid(format_args!("{part:?} is a file or symlink, so nothing is put below it")));
                }
                opened => opened?,
            };
        }
        Ok(folder)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;
    use crate::Source;

    fn into(folder: &Path) -> Target<'_> {
        Target { folder, only: None, keeps_privileges: false }
    }

    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (kind, name, link) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(link).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o6777);
            header.set_size(0);
            header.set_cksum();
            bytes.extend(header.as_bytes());
        }
        [bytes, vec![0; 1024]].concat()
    }

    #[test]
    fn no_archive_changes_anything_outside_its_target() {
        let scratch = tempfile::tempdir().unwrap();
        let (outside, root) = (scratch.path().join("outside"), scratch.path().join("root"));
        fs::create_dir(&outside).and_then(|()| fs::write(outside.join("b"), "kept")).unwrap();
        let look = || {
            let stamp = |path: &Path| fs::metadata(path).map(|it| (it.mode(), it.mtime(), it.len())).unwrap();
            let counts = [scratch.path(), &outside].map(|folder| fs::read_dir(folder).unwrap().count());
            (counts, stamp(&outside), stamp(&outside.join("b")), fs::metadata(outside.join("b")).unwrap().nlink())
        };
        let absolute = format!("{}/b", outside.display());
        let names = ["a", "a", "a/b", "a/a", "planted", "planted/b", "planted/c", ".", "../outside/b", &absolute];
        let links = ["a", "a/b", "planted/b", "../outside", "../outside/b", &absolute];
        let kinds = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link, EntryType::Fifo];
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..2000 {
            fs::create_dir(&root).and_then(|()| symlink(&outside, root.join("planted"))).unwrap();
            let before = look();
            let entry = |_| (rng.choice(kinds).unwrap(), rng.choice(names).unwrap(), rng.choice(links).unwrap());
            let entries: Vec<_> = (0..=round % 4).map(entry).collect();
            accepted += usize::from(into(&root).unpack(archive(&entries).as_slice()).is_ok());
            assert_eq!(look(), before, "{entries:?}");
            assert!(!fs::symlink_metadata(root.join("a")).is_ok_and(|it| it.mode() & 0o6000 != 0));
            fs::remove_dir_all(&root).unwrap();
        }
        assert!(accepted > 100, "{accepted}");
    }

    #[test]
    fn an_archive_of_one_file_brings_no_other() {
        let root = tempfile::tempdir().unwrap();
        let target = Target { only: Some("asked".as_ref()), ..into(root.path()) };
        let entries = [(EntryType::Regular, ".bashrc", ""), (EntryType::Regular, ".profile", "")];
        assert!(target.unpack(archive(&entries).as_slice()).is_err());
        assert_eq!(fs::read_dir(&root).unwrap().map(|it| it.unwrap().file_name()).collect::<Vec<_>>(), ["asked"]);
    }

    #[test]
    fn any_name_and_link_survives_and_a_cut_leaves_the_old_file() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let scratch = tempfile::tempdir().unwrap();
            let (from, to) = (scratch.path().join("from"), scratch.path().join("to"));
            let name: Vec<u8> =
                (0..rng.usize(3..=255)).map(|_| rng.u8(1..)).map(|it| it + u8::from(it == b'/')).collect();
            let link: Vec<u8> = (0..rng.usize(1..300)).filter_map(|_| rng.choice(*b"./a\xff")).collect();
            let (name, link) = (OsStr::from_bytes(&name), OsStr::from_bytes(&link));
            fs::create_dir(&from).and_then(|()| fs::write(from.join(name), [7; 600])).unwrap();
            symlink(link, from.join("l")).unwrap();
            let mut bytes = Vec::new();
            Source::new(&from, "".as_ref()).unwrap().pack(&mut bytes).unwrap();
            into(&to).unpack(bytes.as_slice()).unwrap();
            assert!(into(&to).unpack(&bytes[..rng.usize(..bytes.len() - 512)]).is_err());
            assert_eq!(fs::read(to.join(name)).unwrap(), [7; 600]);
            assert_eq!(fs::read_link(to.join("l")).unwrap().as_os_str(), link);
            assert_eq!(fs::read_dir(&to).unwrap().count(), 2);
        }
    }
}
