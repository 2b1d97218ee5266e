//! Writes an archive's entries. Names and link targets keep their exact bytes, which the tar library's builder would tidy.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tar::{EntryType, Header};

use crate::copy;

pub(crate) const BLOCK: u64 = 512;
pub const TRAILER: [u8; 1024] = [0; 1024];

/// Gives an entry's uid and gid from its file's.
pub type Ids<'a> = &'a dyn Fn(&Metadata) -> (u32, u32);

pub struct Packer<'a> {
    /// With it, extended attributes are kept too. Without it, entries are root's.
    ids: Option<Ids<'a>>,
    first_names: HashMap<(u64, u64), PathBuf>,
}

impl<'a> Packer<'a> {
    pub fn new(ids: Option<Ids<'a>>) -> Self {
        Self { ids, first_names: HashMap::new() }
    }

    /// For a file, a symlink, a FIFO, or a folder without its content.
    pub fn put(&mut self, output: &mut impl Write, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let (stat, kind) = (Stat { metadata: metadata.clone(), ids: self.ids }, metadata.file_type());
        if self.ids.is_some() {
            put_records(output, path, metadata)?;
        }
        if kind.is_dir() || kind.is_fifo() {
            return put_header(
                output,
                if kind.is_dir() { EntryType::Directory } else { EntryType::Fifo },
                name,
                &stat,
                None,
            );
        }
        if kind.is_symlink() {
            return put_header(output, EntryType::Symlink, name, &stat, Some(&fs::read_link(path)?));
        }
        if metadata.nlink() > 1 {
            match self.first_names.entry((metadata.dev(), metadata.ino())) {
                Entry::Occupied(first) => return put_header(output, EntryType::Link, name, &stat, Some(first.get())),
                Entry::Vacant(place) => drop(place.insert(name.into())),
            }
        }
        put_file(output, path, name, self.ids)
    }
}

/// A character device 0:0, which stands for the removal of what has that name.
pub fn put_removal(output: &mut impl Write, name: &Path) -> io::Result<()> {
    put_mark(output, EntryType::Char, name)
}

/// A file of exactly `size` bytes; or with the mode of a symlink, one whose target those are.
pub fn put_content(output: &mut impl Write, name: &Path, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
    let (is_link, mut content, mut target) = (mode & 0o170000 == 0o120000, content.take(size), Vec::new());
    let mut header = if is_link { blank(EntryType::Symlink, 0) } else { blank(EntryType::Regular, size) };
    if is_link {
        content.read_to_end(&mut target)?;
    }
    header.set_mode(mode & 0o777);
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    put_named(output, header, name, Some(Path::new(std::ffi::OsStr::from_bytes(&target))))?;
    match is_link {
        true => Ok(()),
        false if copy(content, output)? < size => Err(io::ErrorKind::UnexpectedEof.into()),
        false => pad(output, size),
    }
}

pub(crate) fn put_mark(output: &mut impl Write, kind: EntryType, name: &Path) -> io::Result<()> {
    let mut header = blank(kind, 0);
    header.set_device_major(0).and_then(|()| header.set_device_minor(0))?;
    put_named(output, header, name, None)
}

struct Stat<'a> {
    metadata: Metadata,
    ids: Option<Ids<'a>>,
}

impl std::ops::Deref for Stat<'_> {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.metadata
    }
}

/// Its extended attributes and its exact time, ahead of the entry.
fn put_records(output: &mut impl Write, path: &Path, metadata: &Metadata) -> io::Result<()> {
    let (mut names, mut records) = ([0; 4096], Vec::new());
    let mut add = |key: &[u8], value: &[u8]| {
        let rest = [b" ", key, b"=", value, b"\n"].concat();
        // A record's length counts its own digits.
        let total = (rest.len()..).find(|total| *total == rest.len() + total.to_string().len()).unwrap_or(0);
        records.extend(total.to_string().bytes().chain(rest));
    };
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty() && !is_overlays(name)) {
        let mut value = vec![0; 64 * 1024];
        if let Ok(length) = rustix::fs::lgetxattr(path, name, &mut value[..]) {
            add(&[b"SCHILY.xattr.", name].concat(), &value[..length]);
        }
    }
    if metadata.mtime_nsec() != 0 {
        add(b"mtime", format!("{}.{:09}", metadata.mtime().max(0), metadata.mtime_nsec()).as_bytes());
    }
    if records.is_empty() {
        return Ok(());
    }
    let mut header = blank(EntryType::XHeader, records.len() as u64);
    header.set_cksum();
    output.write_all(&[header.as_bytes(), &records[..]].concat()).and_then(|()| pad(output, records.len() as u64))
}

fn is_overlays(attribute: &[u8]) -> bool {
    attribute.starts_with(b"trusted.overlay.") || attribute.starts_with(b"user.overlay.")
}

fn put_file(output: &mut impl Write, path: &Path, name: &Path, ids: Option<Ids>) -> io::Result<()> {
    // It may have just become a symlink or a FIFO.
    let file =
        File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)?;
    let metadata = Stat { metadata: file.metadata()?, ids };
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
    if let Some((uid, gid)) = metadata.ids.map(|ids| ids(metadata)) {
        header.set_uid(uid.into());
        header.set_gid(gid.into());
    }
    put_named(output, header, name, link)
}

fn put_named(output: &mut impl Write, mut header: Header, name: &Path, link: Option<&Path>) -> io::Result<()> {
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
