//! Unpacks a tar archive that anyone with a key may have written, into a folder that nothing else touches meanwhile.
//!
//! Every entry's folders are checked to be real ones first, and whatever is in its place is removed, never written
//! through. So no symlink is followed, and a file shared with another layer never changes.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use stockade_api::{Code, Error, Result};
use stockade_archive::{Entry, each_entry, parts_below_root};
use stockade_runtime::remove_tree;
use tar::EntryType;

use crate::space;

/// The least that an entry takes on disk. Counting it bounds the number of entries too.
const BLOCK: u64 = 4096;

pub struct Unpacker {
    root: PathBuf,
    owner: Option<u32>,
    max_mib: u64,
    headroom: u64,
    size: u64,
    /// The folder of the last entry, known to be real.
    checked: PathBuf,
}

fn bad_archive(why: impl std::fmt::Display) -> Error {
    let why: String = why.to_string().escape_debug().take(400).collect();
    Error::invalid(
        format!("the workspace is not a usable tar archive: {why}"),
        "send an uncompressed tar of files, folders and links, with paths below its root",
    )
}

fn failed(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::data_io("store the workspace", &error),
        _ => bad_archive(error),
    }
}

impl Unpacker {
    pub fn new(root: PathBuf, owner: Option<u32>, max_mib: u64, headroom: u64) -> Result<Self> {
        fs::create_dir_all(&root).map_err(|error| Error::data_io("store the workspace", &error))?;
        Ok(Self { checked: root.clone(), root, owner, max_mib, headroom, size: 0 })
    }

    /// Starts from the content of another layer, by hard links.
    pub fn share(&mut self, base: &Path) -> Result<()> {
        let mut pending = vec![(base.to_owned(), self.root.clone())];
        while let Some((from, to)) = pending.pop() {
            for entry in fs::read_dir(from).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                let (metadata, target) = (entry.metadata().map_err(failed)?, to.join(entry.file_name()));
                self.size += footprint(&metadata);
                if metadata.is_dir() {
                    self.make_folder(&target, metadata.mode()).map_err(failed)?;
                    pending.push((entry.path(), target));
                } else {
                    fs::hard_link(entry.path(), target).map_err(failed)?;
                }
            }
        }
        Ok(())
    }

    /// Applies the archive, and gives the size of the result. A character device 0:0 removes what is at its path.
    pub fn unpack(mut self, archive: impl Read) -> Result<u64> {
        each_entry(archive, bad_archive, |entry| self.apply(entry)).map(|()| self.size)
    }

    fn apply(&mut self, entry: &mut Entry) -> Result<()> {
        let name = entry.path.clone();
        let (header, path) = (entry.header.clone(), self.inside(&name)?);
        // No setuid or setgid, and the server can always read and remove what it stored.
        let mode = header.mode().map_err(bad_archive)? & 0o777;
        let link = || entry.link.clone().ok_or_else(|| bad_archive("a link has no target"));
        match header.entry_type() {
            EntryType::Directory if path == self.root => {}
            _ if path == self.root => return Err(bad_archive("its root is not a folder")),
            EntryType::Directory => {
                self.make_parents(&path)?;
                if !fs::symlink_metadata(&path).is_ok_and(|old| old.is_dir()) {
                    self.make_way(&path, BLOCK)?;
                }
                self.make_folder(&path, mode).map_err(failed)?;
            }
            EntryType::Char if matches!((header.device_major(), header.device_minor()), (Ok(Some(0)), Ok(Some(0)))) => {
                self.make_way(&path, 0)?;
            }
            EntryType::Symlink => {
                let target = link()?;
                self.make_way(&path, BLOCK)?;
                symlink(target, &path).and_then(|()| lchown(&path, self.owner, self.owner)).map_err(failed)?;
            }
            EntryType::Link => {
                let source = self.inside(&link()?)?;
                self.make_way(&path, 0)?;
                self.make_parents(&source)?;
                self.charge(footprint(&fs::symlink_metadata(&source).map_err(failed)?))?;
                fs::hard_link(source, &path).map_err(failed)?;
            }
            _ if entry.is_file() => {
                self.make_way(&path, entry.size.max(1).checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX))?;
                let modified = UNIX_EPOCH + Duration::from_secs(header.mtime().unwrap_or(0).min(u32::MAX.into()));
                let mut file = File::create_new(&path).map_err(failed)?;
                io::copy(&mut io::BufReader::with_capacity(1 << 16, entry), &mut file).map_err(failed)?;
                let permissions = Permissions::from_mode(mode | 0o400);
                fchown(&file, self.owner, self.owner)
                    .and_then(|()| file.set_permissions(permissions))
                    .map_err(failed)?;
                file.set_modified(modified).map_err(failed)?;
            }
            _ => return Err(bad_archive(format_args!("{} is a device, FIFO or sparse file", name.display()))),
        }
        Ok(())
    }

    fn inside(&self, name: &Path) -> Result<PathBuf> {
        Ok(self.root.iter().chain(parts_below_root(name).map_err(bad_archive)?).collect())
    }

    fn make_parents(&mut self, path: &Path) -> Result<()> {
        let parent = path.parent().filter(|parent| parent.starts_with(&self.root));
        let parent = parent.ok_or_else(|| bad_archive("a link leads to its root"))?;
        let unchecked: Vec<&Path> = parent.ancestors().take_while(|folder| !self.checked.starts_with(folder)).collect();
        for folder in unchecked.into_iter().rev() {
            match fs::symlink_metadata(folder) {
                Ok(metadata) if metadata.is_dir() => {}
                Ok(_) => {
                    let name = folder.strip_prefix(&self.root).unwrap_or(folder).display();
                    return Err(bad_archive(format_args!("{name} has entries below it, but is not a folder")));
                }
                Err(_) => self.charge(BLOCK).and_then(|()| self.make_folder(folder, 0o755).map_err(failed))?,
            }
        }
        self.checked = parent.into();
        Ok(())
    }

    /// Makes room at `path` for a new entry of `bytes`.
    fn make_way(&mut self, path: &Path, bytes: u64) -> Result<()> {
        self.make_parents(path)?;
        if let Ok(old) = fs::symlink_metadata(path) {
            // A removed folder's content stays counted until the next upload, which errs on the safe side.
            self.size = self.size.saturating_sub(footprint(&old));
            if old.is_dir() { remove_tree(path) } else { fs::remove_file(path) }.map_err(failed)?;
        }
        self.charge(bytes)
    }

    fn charge(&mut self, bytes: u64) -> Result<()> {
        self.size = self.size.saturating_add(bytes);
        if self.size >> 20 >= self.max_mib {
            let message = format!("the workspace is larger than the limit of {} MiB", self.max_mib);
            return Err(Error::new(Code::TooLarge, message, "raise `disk_mib`, or leave files out with .gitignore"));
        }
        space::require(&self.root, bytes, self.headroom)
    }

    fn make_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        match fs::create_dir(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => lchown(path, self.owner, self.owner)?,
        }
        fs::set_permissions(path, Permissions::from_mode(mode & 0o777 | 0o700))
    }
}

fn footprint(metadata: &fs::Metadata) -> u64 {
    if metadata.is_file() { metadata.len().max(1).next_multiple_of(BLOCK) } else { BLOCK }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(EntryType, String, String)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let (mut header, is_file) = (tar::Header::new_gnu(), *kind == EntryType::Regular);
            // The builder's own setter would refuse the names under test.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(text).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o6777);
            header.set_size(if is_file { text.len() as u64 } else { 0 });
            header.set_device_major(0).and_then(|()| header.set_device_minor(0)).unwrap();
            header.set_cksum();
            builder.append(&header, if is_file { text.as_bytes() } else { &[] }).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn unpack(root: &Path, bytes: &[u8]) -> Result<u64> {
        Unpacker::new(root.into(), None, 1, 0)?.unpack(bytes)
    }

    #[test]
    fn no_archive_reaches_outside_or_changes_its_base() {
        let scratch = tempfile::tempdir().unwrap();
        let (outside, base) = (scratch.path().join("outside"), scratch.path().join("base"));
        for folder in [&outside, &base] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("b"), "kept").unwrap();
        }
        let outside_text = outside.to_str().unwrap();
        let names = ["a", "a", "b", "a/b", "a/b", "a/a", "a/a/b", ".", "../outside/b", &format!("{outside_text}/b")];
        let targets = ["a", "a/b", "b", "../outside", "../outside/b", outside_text];
        let kinds = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link, EntryType::Char];
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..1500 {
            let entry = |_| {
                (rng.choice(kinds).unwrap(), rng.choice(names).unwrap().into(), rng.choice(targets).unwrap().into())
            };
            let entries: Vec<_> = (0..=round % 4).map(entry).collect();
            let root = scratch.path().join("root");
            let mut unpacker = Unpacker::new(root.clone(), None, 1, 0).unwrap();
            unpacker.share(&base).unwrap();
            accepted += usize::from(unpacker.unpack(archive(&entries).as_slice()).is_ok());
            assert_eq!(fs::metadata(outside.join("b")).unwrap().nlink(), 1, "{entries:?}");
            remove_tree(&root).unwrap();
            for folder in [&outside, &base] {
                assert_eq!(fs::read_dir(folder).unwrap().count(), 1, "{entries:?}");
                assert_eq!(fs::read_to_string(folder.join("b")).unwrap(), "kept", "{entries:?}");
                assert_eq!(
                    (fs::metadata(folder).unwrap().mode() | fs::metadata(folder.join("b")).unwrap().mode()) & 0o2,
                    0
                );
            }
        }
        assert!(accepted > 200, "{accepted}");
    }

    #[test]
    fn setuid_is_dropped_and_a_cut_off_archive_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let bytes = archive(&[(EntryType::Regular, "a".into(), "text".into())]);
        unpack(root.path(), &bytes).unwrap();
        assert_eq!(fs::metadata(root.path().join("a")).unwrap().mode() & 0o7777, 0o777);
        for cut in [0, 100, 512, 514, 1024] {
            assert_eq!(unpack(root.path(), &bytes[..cut]).unwrap_err().code, Code::InvalidRequest);
        }
    }

    #[test]
    fn many_empty_files_count_against_the_limit() {
        let entries: Vec<_> = (0..300).map(|n| (EntryType::Regular, n.to_string(), String::new())).collect();
        assert_eq!(unpack(tempfile::tempdir().unwrap().path(), &archive(&entries)).unwrap_err().code, Code::TooLarge);
    }
}
