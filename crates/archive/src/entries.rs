//! Reads an archive that anyone may have written, in bounded memory.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Component, Path};

use tar::{Archive, Entry, EntryType};

/// The tar library holds an entry's long names and attributes in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 256;

pub(crate) fn invalid(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Reads at most as many bytes as the shared allowance holds, and fails rather than ends: an archive must have its trailer.
pub struct Rationed<'a, R>(&'a mut R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(invalid("the archive is cut off"));
        }
        self.1.set(self.1.get().checked_sub(count as u64).ok_or_else(|| invalid("a header is too long"))?);
        Ok(count)
    }
}

/// `unreadable` explains a fault of the archive itself.
pub fn each_entry<R: Read, E>(
    mut archive: R,
    unreadable: impl Fn(io::Error) -> E,
    mut visit: impl FnMut(&mut Entry<Rationed<R>>) -> Result<(), E>,
) -> Result<(), E> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    for entry in Archive::new(Rationed(&mut archive, &allowance)).entries().map_err(&unreadable)? {
        let mut entry = entry.map_err(&unreadable)?;
        allowance.set(if is_file(&entry) { entry.size().saturating_add(4096) } else { 0 });
        visit(&mut entry)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // Reading the padding shows whether the transfer was whole, and lets its connection be used again.
    io::copy(&mut archive.take(MAX_HEADER_BYTES), &mut io::sink()).map(drop).map_err(unreadable)
}

pub fn is_file(entry: &Entry<impl Read>) -> bool {
    matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Continuous)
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
