//! Writes an archive. Names and link targets keep their exact bytes, which the tar library's builder would tidy.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags, access};
use tar::{EntryType, Header};

use crate::{CHUNK, at, copy};

const BLOCK: u64 = 512;
pub const TRAILER: [u8; 1024] = [0; 1024];

/// A folder, whose archive has `.` and what is in it; or a file or symlink, whose archive has that one entry.
/// Sockets, FIFOs and devices in a folder are left out.
pub struct Source {
    path: PathBuf,
    top: PathBuf,
    /// Gives an entry's uid or gid from its file's. With it, extended attributes are kept too.
    ids: Option<fn(&Metadata, u32) -> u32>,
    is_layer: bool,
    left_out: Vec<PathBuf>,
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
            ids: None,
            is_layer: false,
            left_out: Vec::new(),
        })
    }

    /// Keeps owners and extended attributes too. An ordinary user's own files become root's, as in a user namespace.
    pub fn as_root_filesystem(self) -> Self {
        self.with_ids(
            |file, id| if file.uid() != 0 && file.uid() == rustix::process::geteuid().as_raw() { 0 } else { id },
        )
    }

    pub fn with_ids(self, ids: fn(&Metadata, u32) -> u32) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Its top entry, also a folder's, gets this name.
    pub fn named(self, top: PathBuf) -> Self {
        Self { top, ..self }
    }

    /// It is overlayfs's writable layer, whose marks become an OCI layer's. FIFOs are kept.
    pub fn into_layer(self, left_out: Vec<PathBuf>) -> Self {
        Self { is_layer: true, left_out, ..self }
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
        self.pack_entries(&mut output).and_then(|()| output.write_all(&TRAILER)).and_then(|()| output.flush())
    }

    /// Without the [`TRAILER`].
    pub fn pack_entries(&self, mut output: impl Write) -> io::Result<()> {
        let mut first_names: HashMap<(u64, u64), PathBuf> = HashMap::new();
        self.walk(|path, name, metadata| {
            let metadata = &Stat { metadata: metadata.clone(), ids: self.ids };
            if self.is_layer && name.file_name().is_some_and(|it| it.as_bytes().starts_with(b".wh.")) {
                return Err(io::Error::other("no name in an image can start with `.wh.`"));
            } else if metadata.file_type().is_char_device() {
                let mut hidden = OsString::from(".wh.");
                hidden.extend(name.file_name());
                return put_mark(&mut output, &name.with_file_name(hidden));
            }
            if self.ids.is_some() {
                put_records(&mut output, path, metadata)?;
            }
            if metadata.is_dir() {
                put_header(&mut output, EntryType::Directory, name, metadata, None)?;
                let is_opaque = self.is_layer && is_opaque(path);
                return if is_opaque { put_mark(&mut output, &name.join(".wh..wh..opq")) } else { Ok(()) };
            }
            if metadata.file_type().is_fifo() {
                return put_header(&mut output, EntryType::Fifo, name, metadata, None);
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
            put_file(&mut output, path, name, self.ids)
        })
    }

    /// Each folder comes before its content, in order of name. What vanishes meanwhile is left out.
    fn walk(&self, mut visit: impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
        let mut pending = vec![(self.path.clone(), self.top.clone())];
        while let Some((path, name)) = pending.pop() {
            if self.left_out.contains(&path) {
                continue;
            }
            let mut step = || {
                let metadata = fs::symlink_metadata(&path)?;
                if metadata.is_dir() {
                    let children = fs::read_dir(&path)?.map(|child| Ok(child?.file_name()));
                    let mut children = children.collect::<io::Result<Vec<_>>>()?;
                    children.sort_unstable();
                    pending.extend(children.iter().rev().map(|child| (path.join(child), name.join(child))));
                }
                let kind = metadata.file_type();
                let is_of_layer = self.is_layer && (kind.is_fifo() || kind.is_char_device() && metadata.rdev() == 0);
                if is_of_layer || is_packed(&metadata) { visit(&path, &name, &metadata) } else { Ok(()) }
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
    ids: Option<fn(&Metadata, u32) -> u32>,
}

impl std::ops::Deref for Stat {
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

fn is_opaque(folder: &Path) -> bool {
    ["trusted.overlay.opaque", "user.overlay.opaque"].into_iter().any(|attribute| {
        let mut value = [0];
        rustix::fs::lgetxattr(folder, attribute, &mut value[..]).is_ok() && value == *b"y"
    })
}

fn put_mark(output: &mut impl Write, name: &Path) -> io::Result<()> {
    let mut header = blank(EntryType::Regular, 0);
    put_text(output, EntryType::GNULongName, name, &mut header.as_old_mut().name)?;
    header.set_cksum();
    output.write_all(header.as_bytes())
}

fn is_packed(metadata: &Metadata) -> bool {
    metadata.is_dir() || metadata.is_file() || metadata.is_symlink()
}

fn put_file(
    output: &mut impl Write,
    path: &Path,
    name: &Path,
    ids: Option<fn(&Metadata, u32) -> u32>,
) -> io::Result<()> {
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
    if let Some(ids) = metadata.ids {
        header.set_uid(ids(metadata, metadata.uid()).into());
        header.set_gid(ids(metadata, metadata.gid()).into());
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
