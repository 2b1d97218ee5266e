//! Reads an archive that anyone may have written, in bounded memory.
//!
//! The tar library only decodes headers. Its reader splits PAX records at line breaks, and so loses the name or owner
//! of an entry that has one in an attribute.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

/// For all that stands between one entry and the next.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 256;
const BLOCK: u64 = 512;

pub(crate) fn invalid(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Reading it gives a file's content.
pub struct Entry<'a> {
    /// With the kind, size, owner and time that its records give. Its name and link may be cut short.
    pub header: Header,
    pub path: PathBuf,
    pub link: Option<PathBuf>,
    pub size: u64,
    pub nanoseconds: u32,
    /// Extended attributes, by name.
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
    /// Where its content starts in the archive.
    pub position: u64,
    content: io::Take<&'a mut dyn Read>,
}

impl Entry<'_> {
    pub fn kind(&self) -> EntryType {
        self.header.entry_type()
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind(), EntryType::Regular | EntryType::Continuous)
    }

    fn apply(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let (text, path) = (String::from_utf8_lossy(value), || PathBuf::from(OsStr::from_bytes(value)));
        let number = || text.parse::<u64>().map_err(|_| invalid("a PAX record is not a number"));
        match key {
            _ if key.starts_with(b"GNU.sparse.") => self.header.set_entry_type(EntryType::GNUSparse),
            _ if key.starts_with(b"SCHILY.xattr.") => self.attributes.push((key[13..].into(), value.into())),
            _ if value.is_empty() => {}
            b"path" => self.path = path(),
            b"linkpath" => self.link = Some(path()),
            b"size" => self.size = number()?,
            b"uid" => self.header.set_uid(number()?),
            b"gid" => self.header.set_gid(number()?),
            b"mtime" => {
                let (seconds, fraction) = text.split_once('.').unwrap_or((&text, ""));
                self.header.set_mtime(seconds.parse().unwrap_or(0));
                self.nanoseconds = format!("{fraction:0<9.9}").parse().unwrap_or(0);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Read for Entry<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.read(buffer)
    }
}

/// Fails rather than ends, since an archive must have its trailer. It counts what it has read.
struct Whole<R>(R, u64);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(invalid("the archive is cut off")),
            count => {
                self.1 += count as u64;
                Ok(count)
            }
        }
    }
}

/// `unreadable` explains a fault of the archive itself.
pub fn each_entry<E>(
    archive: impl Read,
    unreadable: impl Fn(io::Error) -> E,
    mut visit: impl FnMut(&mut Entry) -> Result<(), E>,
) -> Result<(), E> {
    let mut archive = Whole(archive, 0);
    while let Some(mut entry) = next(&mut archive).map_err(&unreadable)? {
        visit(&mut entry)?;
        let rest = entry.content.limit().saturating_add(entry.size.wrapping_neg() % BLOCK);
        io::copy(&mut archive.by_ref().take(rest), &mut io::sink()).map_err(&unreadable)?;
    }
    // Reading the padding shows whether the transfer was whole, and lets its connection be used again.
    io::copy(&mut archive.0.take(MAX_HEADER_BYTES), &mut io::sink()).map(drop).map_err(unreadable)
}

fn next<R: Read>(archive: &mut Whole<R>) -> io::Result<Option<Entry<'_>>> {
    let (start, mut header, mut records) = (archive.1, Header::new_old(), Vec::new());
    loop {
        archive.read_exact(header.as_mut_bytes())?;
        if *header.as_bytes() == [0; BLOCK as usize] {
            return if records.is_empty() { Ok(None) } else { Err(invalid("a header belongs to no entry")) };
        }
        let mut summed = header.clone();
        summed.set_cksum();
        if header.cksum().ok() != summed.cksum().ok() {
            return Err(invalid("a header's checksum is wrong"));
        }
        let kind = header.entry_type();
        if !matches!(
            kind,
            EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader | EntryType::XGlobalHeader
        ) {
            break;
        }
        let size = header.entry_size()?;
        if size.saturating_add(archive.1 - start) > MAX_HEADER_BYTES {
            return Err(invalid("a header is too long"));
        }
        let mut data = vec![0; size.next_multiple_of(BLOCK) as usize];
        archive.read_exact(&mut data)?;
        data.truncate(size as usize);
        let text = || data.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        match kind {
            EntryType::GNULongName => records.push((b"path".into(), text())),
            EntryType::GNULongLink => records.push((b"linkpath".into(), text())),
            EntryType::XHeader => records.extend(pax(&data).ok_or_else(|| invalid("a PAX record is malformed"))?),
            _ => {}
        }
    }
    let bytes = |it: &[u8]| PathBuf::from(OsStr::from_bytes(it));
    let (path, link) = (bytes(&header.path_bytes()), header.link_name_bytes().map(|it| bytes(&it)));
    let (size, position, content) = (header.entry_size()?, archive.1, (archive as &mut dyn Read).take(0));
    let mut entry = Entry { header, path, link, size, nanoseconds: 0, attributes: Vec::new(), position, content };
    records.iter().try_for_each(|(key, value)| entry.apply(key, value))?;
    match entry.kind() {
        EntryType::GNUSparse => return Err(invalid("it has a sparse file, so make it without tar's --sparse")),
        _ if entry.is_file() && entry.path.as_os_str().as_bytes().ends_with(b"/") => {
            entry.header.set_entry_type(EntryType::Directory)
        }
        _ => {}
    }
    // No other kind has content, whatever its header says.
    entry.size = if entry.is_file() { entry.size } else { 0 };
    entry.content.set_limit(entry.size);
    Ok(Some(entry))
}

/// Each is `LENGTH KEY=VALUE` and a line break.
fn pax(mut data: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut records = Vec::new();
    while !data.is_empty() {
        let space = data.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = data.split_at_checked(std::str::from_utf8(&data[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        records.push((pair[..equals].into(), pair[equals + 1..].into()));
        data = rest;
    }
    Some(records)
}

/// The parts of an entry's name, none of which leads up.
pub fn parts_below_root(name: &Path) -> io::Result<Vec<&OsStr>> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    if parts.clone().count() > MAX_DEPTH {
        return Err(invalid(format_args!("a path is more than {MAX_DEPTH} folders deep")));
    }
    let name_of = |part| if let Component::Normal(name) = part { Some(name) } else { None };
    parts.map(name_of).collect::<Option<_>>().ok_or_else(|| invalid(format_args!("{name:?} is outside its root")))
}

#[cfg(test)]
mod tests {
    use std::convert::identity;

    use super::*;

    #[test]
    fn records_hold_any_bytes_and_a_damaged_archive_ends_in_an_error_or_an_entry() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut noise =
                || std::iter::repeat_with(|| rng.choice(*b"\n\n =9a").unwrap()).take(150).collect::<Vec<u8>>();
            let (name, value, mut archive) = (noise(), noise(), tar::Builder::new(Vec::new()));
            let records =
                [("SCHILY.xattr.user.a", &value[..]), ("path", &name), ("uid", b"3000000"), ("mtime", b"7.25")];
            archive.append_pax_extensions(records).unwrap();
            let mut header = Header::new_ustar();
            header.set_size(2);
            archive.append_data(&mut header, "short", &b"hi"[..]).unwrap();
            let (mut bytes, mut seen) = (archive.into_inner().unwrap(), Vec::new());
            each_entry(&bytes[..], identity, |it| {
                assert_eq!((it.path.as_os_str().as_bytes(), &it.attributes[0].1), (&name[..], &value));
                assert_eq!((it.header.uid()?, it.header.mtime()?, it.nanoseconds), (3_000_000, 7, 250_000_000));
                it.read_to_end(&mut seen).map(drop)
            })
            .unwrap();
            assert_eq!(seen, b"hi");
            assert!(each_entry(&bytes[..rng.usize(..bytes.len() - 512)], identity, |_| Ok(())).is_err());
            bytes[rng.usize(..1536)] = rng.u8(..);
            let _ =
                each_entry(&bytes[..], identity, |it| io::copy(it, &mut io::sink()).map(|size| assert!(size < 4096)));
        }
    }
}
