//! A file or a folder as a stream, exactly: with its owners, holes, links, whiteouts and extended attributes.
//!
//! Each entry is a line of JSON. A folder's is followed by its entries and `null`. A file's is followed by its runs of
//! data, each after its offset and length as little-endian `u64`. The last run is empty, and gives the file's size.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::folder_disk::{Held, MAX_DEPTH};
use crate::traits::Traits;

const MAX_LINE: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Entry {
    name: Vec<u8>,
    #[serde(flatten)]
    traits: Traits,
    device: u64,
    /// Of a symlink.
    target: Vec<u8>,
    /// Tells which files are one. Only the first has the data.
    shared: Option<u64>,
}

/// Writes what has this name in the working folder.
pub fn pack(name: &Path, output: impl Write) -> io::Result<()> {
    let mut packer = Packer { output: io::BufWriter::with_capacity(1 << 18, output), numbers: HashMap::new() };
    packer.entry(b"top", &Held::of(CWD, name)?, 0).and_then(|()| packer.output.flush())
}

/// Makes it in the working folder, under this name.
pub fn unpack(name: &Path, input: impl Read) -> io::Result<()> {
    let (top, input) = (Held::of(CWD, ".")?, io::BufReader::with_capacity(1 << 18, input));
    let mut unpacker = Unpacker { input, top: &top, first_names: HashMap::new() };
    let entry = unpacker.next()?.ok_or(io::ErrorKind::InvalidData)?;
    unpacker.make(&entry, &top, name)
}

struct Packer<W> {
    output: W,
    /// By inode.
    numbers: HashMap<u64, u64>,
}

impl<W: Write> Packer<W> {
    fn entry(&mut self, name: &[u8], held: &Held, depth: usize) -> io::Result<()> {
        let (it, count) = (&held.1, self.numbers.len() as u64);
        let shared = (it.is_file() && it.nlink() > 1).then(|| *self.numbers.entry(it.ino()).or_insert(count));
        let target = it.is_symlink().then(|| rustix::fs::readlinkat(&held.0, "", Vec::new())).transpose()?;
        let (name, target) = (name.into(), target.unwrap_or_default().into_bytes());
        let entry = Entry { name, traits: Traits::of(held)?, device: it.rdev(), target, shared };
        serde_json::to_writer(&mut self.output, &entry)?;
        self.output.write_all(b"\n")?;
        if it.is_dir() {
            held.each_child(depth, |name, child| self.entry(name.to_bytes(), &child, depth + 1))?;
            self.output.write_all(b"null\n")?;
        } else if it.is_file() && shared.is_none_or(|number| number == count) {
            self.content(&File::open(held.path())?, it.len())?;
        }
        Ok(())
    }

    fn content(&mut self, file: &File, size: u64) -> io::Result<()> {
        let mut end = 0;
        loop {
            let start = match seek(file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => size,
                found => found?.min(size),
            };
            end = if start == size { size } else { seek(file, SeekFrom::Hole(start))?.min(size) };
            self.output.write_all([start, end - start].map(u64::to_le_bytes).as_flattened())?;
            if start == end {
                return Ok(());
            }
            seek(file, SeekFrom::Start(start))?;
            copy_exactly(file, end - start, &mut self.output)?;
        }
    }
}

fn copy_exactly(from: impl Read, length: u64, to: &mut impl Write) -> io::Result<()> {
    (io::copy(&mut from.take(length), to)? == length).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
}

struct Unpacker<'a, R> {
    input: R,
    top: &'a Held,
    first_names: HashMap<u64, PathBuf>,
}

impl<R: BufRead> Unpacker<'_, R> {
    fn next(&mut self) -> io::Result<Option<Entry>> {
        let mut line = Vec::new();
        self.input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// Each entry is new, and in a folder that was made here, so no symlink is followed.
    fn make(&mut self, entry: &Entry, folder: &Held, path: &Path) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        match entry.traits.kind() {
            FileType::Directory => {
                fs::create_dir(folder.path().join(name))?;
                let made = Held::of(&folder.0, name)?;
                while let Some(child) = self.next()? {
                    let name = OsStr::from_bytes(&child.name);
                    if Path::new(name).file_name() != Some(name) || path.iter().count() > MAX_DEPTH + 1 {
                        return Err(io::Error::new(io::ErrorKind::InvalidData, "an entry has no plain name"));
                    }
                    self.make(&child, &made, &path.join(name))?;
                }
            }
            FileType::RegularFile => {
                if let Some(first) = entry.shared.and_then(|number| self.first_names.get(&number)) {
                    return Ok(rustix::fs::linkat(&self.top.0, first, &folder.0, name, AtFlags::empty())?);
                }
                self.content(File::create_new(folder.path().join(name))?)?;
                self.first_names.extend(entry.shared.map(|number| (number, path.into())));
            }
            FileType::Symlink => rustix::fs::symlinkat(&entry.target[..], &folder.0, name)?,
            kind => rustix::fs::mknodat(&folder.0, name, kind, Mode::empty(), entry.device)?,
        }
        entry.traits.give_to(folder, name)
    }

    fn content(&mut self, mut file: File) -> io::Result<()> {
        loop {
            let mut run = [[0; 8]; 2];
            self.input.read_exact(run.as_flattened_mut())?;
            let [start, length] = run.map(u64::from_le_bytes);
            if length == 0 {
                return file.set_len(start);
            }
            file.seek(io::SeekFrom::Start(start))?;
            copy_exactly(&mut self.input, length, &mut file)?;
        }
    }
}
