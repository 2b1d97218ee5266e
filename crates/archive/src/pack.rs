//! Writes an archive. Names and link targets keep their exact bytes, which the tar library's builder would tidy.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags, access};
use tar::{EntryType, Header};

use crate::{CHUNK, at, copy};

const BLOCK: u64 = 512;

/// A folder, whose archive has `.` and what is in it; or a file or symlink, whose archive has that one entry.
/// Sockets, FIFOs and devices in a folder are left out.
pub struct Source {
    path: PathBuf,
    top: PathBuf,
    is_root_filesystem: bool,
}

impl Source {
    /// `name` is for the entry of a file or symlink.
    pub fn new(path: &Path, name: &OsStr) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(path).map_err(at(path))?;
        if !is_packed(&metadata) {
            return Err(at(path)(io::Error::new(io::ErrorKind::Unsupported, "it is not a file, folder or symlink")));
        }
        Ok(Self {
            path: path.into(),
            top: if metadata.is_dir() { ".".into() } else { name.into() },
            is_root_filesystem: false,
        })
    }

    /// Keeps owners and extended attributes too. An ordinary user's own files become root's, as in a user namespace.
    pub fn as_root_filesystem(self) -> Self {
        Self { is_root_filesystem: true, ..self }
    }

    /// About how long the archive will be. Fails if a part cannot be read, while there is still a way to say why.
    pub fn measure(&self) -> io::Result<u64> {
        let mut total = 2 * BLOCK;
        self.walk(|path, _, metadata| {
            total += BLOCK;
            if metadata.is_file() {
                total = total.saturating_add(metadata.len().next_multiple_of(BLOCK));
                access(path, Access::READ_OK)?;
            }
            Ok(())
        })?;
        Ok(total)
    }

    /// After a failure the archive has no trailer, so it is never taken as whole.
    pub fn pack(&self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::with_capacity(CHUNK, output);
        let mut first_names: HashMap<(u64, u64), PathBuf> = HashMap::new();
        self.walk(|path, name, metadata| {
            let own = rustix::process::geteuid().as_raw();
            let has_owner = self.is_root_filesystem && (own == 0 || metadata.uid() != own);
            let metadata = &Stat { metadata: metadata.clone(), has_owner };
            if self.is_root_filesystem {
                put_attributes(&mut output, path)?;
            }
            if metadata.is_dir() {
                return put_header(&mut output, EntryType::Directory, name, metadata, None);
            }
            if metadata.is_symlink() {
                return put_header(&mut output, EntryType::Symlink, name, metadata, Some(&fs::read_link(path)?));
            }
            if metadata.nlink() > 1 {
                match first_names.entry((metadata.dev(), metadata.ino())) {
                    Entry::Occupied(first) => {
                        return put_header(&mut output, EntryType::Link, name, metadata, Some(first.get()));
                    }
                    Entry::Vacant(place) => drop(place.insert(name.into())),
                }
            }
            put_file(&mut output, path, name, has_owner)
        })?;
        output.write_all(&[0; 2 * BLOCK as usize]).and_then(|()| output.flush())
    }

    /// Each folder comes before its content, in order of name. What vanishes meanwhile is left out.
    fn walk(&self, mut visit: impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
        let mut pending = vec![(self.path.clone(), self.top.clone())];
        while let Some((path, name)) = pending.pop() {
            let mut step = || {
                let metadata = fs::symlink_metadata(&path)?;
                if metadata.is_dir() {
                    let children = fs::read_dir(&path)?.map(|child| Ok(child?.file_name()));
                    let mut children = children.collect::<io::Result<Vec<_>>>()?;
                    children.sort_unstable();
                    pending.extend(children.iter().rev().map(|child| (path.join(child), name.join(child))));
                }
                if is_packed(&metadata) { visit(&path, &name, &metadata) } else { Ok(()) }
            };
            match step() {
                Err(error) if error.kind() == io::ErrorKind::NotFound && path != self.path => {}
                result => result.map_err(at(&path))?,
            }
        }
        Ok(())
    }
}

struct Stat {
    metadata: Metadata,
    /// Without this, the entry is root's.
    has_owner: bool,
}

impl std::ops::Deref for Stat {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.metadata
    }
}

/// As PAX records, ahead of the entry.
fn put_attributes(output: &mut impl Write, path: &Path) -> io::Result<()> {
    let mut names = [0; 4096];
    let (length, mut records) = (rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0), Vec::new());
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0; 64 * 1024];
        let Ok(length) = rustix::fs::lgetxattr(path, name, &mut value[..]) else { continue };
        let rest = [b" SCHILY.xattr.", name, b"=", &value[..length], b"\n"].concat();
        // A record's length counts its own digits.
        let total = (rest.len()..).find(|total| *total == rest.len() + total.to_string().len()).unwrap_or(0);
        records.extend(total.to_string().bytes().chain(rest));
    }
    if records.is_empty() {
        return Ok(());
    }
    let mut header = blank(EntryType::XHeader, records.len() as u64);
    header.set_cksum();
    output.write_all(&[header.as_bytes(), &records[..]].concat()).and_then(|()| pad(output, records.len() as u64))
}

fn is_packed(metadata: &Metadata) -> bool {
    metadata.is_dir() || metadata.is_file() || metadata.is_symlink()
}

fn put_file(output: &mut impl Write, path: &Path, name: &Path, has_owner: bool) -> io::Result<()> {
    // It may have just become a symlink or a FIFO.
    let file =
        File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)?;
    let metadata = Stat { metadata: file.metadata()?, has_owner };
    put_header(output, EntryType::Regular, name, &metadata, None)?;
    if !metadata.is_file() || copy(file.take(metadata.len()), output)? < metadata.len() {
        return Err(io::Error::other("it changed while it was being read"));
    }
    pad(output, metadata.len())
}

fn put_header(
    output: &mut impl Write,
    kind: EntryType,
    name: &Path,
    metadata: &Stat,
    link: Option<&Path>,
) -> io::Result<()> {
    let mut header = blank(kind, if kind == EntryType::Regular { metadata.len() } else { 0 });
    header.set_mode(metadata.mode() & 0o7777);
    header.set_mtime(metadata.mtime().max(0).unsigned_abs());
    if metadata.has_owner {
        header.set_uid(metadata.uid().into());
        header.set_gid(metadata.gid().into());
    }
    put_text(output, EntryType::GNULongName, name, &mut header.as_old_mut().name)?;
    put_text(output, EntryType::GNULongLink, link.unwrap_or("".as_ref()), &mut header.as_old_mut().linkname)?;
    header.set_cksum();
    output.write_all(header.as_bytes())
}

/// What does not fit its field goes ahead of the header, in an entry of `kind`.
fn put_text(output: &mut impl Write, kind: EntryType, text: &Path, field: &mut [u8; 100]) -> io::Result<()> {
    let text = text.as_os_str().as_bytes();
    field.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
    if text.len() <= field.len() {
        return Ok(());
    }
    let mut header = blank(kind, text.len() as u64 + 1);
    header.as_old_mut().name[..13].copy_from_slice(b"././@LongLink");
    header.set_cksum();
    output.write_all(&[header.as_bytes(), text, &[0]].concat())?;
    pad(output, text.len() as u64 + 1)
}

fn blank(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn pad(output: &mut impl Write, size: u64) -> io::Result<()> {
    output.write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize])
}
