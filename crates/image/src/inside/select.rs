//! A selection is what a `COPY` takes: an archive in which the first part of each name says what the entry is.

use std::convert::identity;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use stockade_archive::{Source, TRAILER, each_entry};
use stockade_dockerfile::matches_segment;

use super::{Owners, absolute};
use crate::{Digest, Hashing, decompressed};

/// A file that was named.
pub const FILE: &str = "file";
/// The same, if it is to be unpacked.
pub const ARCHIVE: &str = "archive";
/// A folder that was named, and all in it.
const TREE: &str = "tree";

pub fn write(sources: &[String], unpacks: bool, owners: Owners, output: impl Write) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(1 << 18, output);
    for written in sources {
        for path in matches(written)? {
            let missing = |_| io::Error::other(format!("there is no `{written}` to copy"));
            let real = path.canonicalize().map_err(missing)?;
            let name = match path.file_name().filter(|_| !real.is_dir()) {
                Some(name) => Path::new(if unpacks && is_archive(&real) { ARCHIVE } else { FILE }).join(name),
                None => TREE.into(),
            };
            Source::new(&real, "".as_ref())?.named(name).with_ids(owners.as_seen()).pack_entries(&mut output)?;
        }
    }
    output.write_all(&TRAILER).and_then(|()| output.flush())
}

/// A pattern may match nothing. A plain name is given as it is.
fn matches(source: &str) -> io::Result<Vec<PathBuf>> {
    let (whole, is_pattern) = (absolute(source.as_ref()), |text: &str| text.contains(['*', '?', '[']));
    if !is_pattern(source) || whole.exists() {
        return Ok(vec![whole]);
    }
    let mut found = vec![PathBuf::from("/")];
    for pattern in whole.iter().skip(1).map(|part| part.to_string_lossy()) {
        for folder in std::mem::take(&mut found).into_iter().filter(|it| it.is_dir()) {
            let names = fs::read_dir(&folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            let names = names.into_iter().filter(|name| matches_segment(&pattern, &name.to_string_lossy()));
            found.extend(names.map(|name| folder.join(name)).filter(|path| path.exists()));
        }
        if found.len() > 100_000 {
            return Err(io::Error::other(format!("`{source}` matches more than 100,000 paths")));
        }
    }
    found.sort();
    Ok(found)
}

fn is_archive(path: &Path) -> bool {
    let has_entry =
        |content| tar::Archive::new(content).entries().is_ok_and(|mut all| matches!(all.next(), Some(Ok(_))));
    path.is_file() && File::open(path).and_then(decompressed).is_ok_and(|content| has_entry(content.take(1 << 20)))
}

/// The selection of one file, or of nothing.
pub fn one_file(file: Option<(&str, u32, File)>, output: impl Write) -> io::Result<()> {
    let mut selection = tar::Builder::new(output);
    if let Some((name, mode, content)) = file {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.metadata()?.len());
        header.set_mode(mode);
        header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        selection.append_data(&mut header, Path::new(FILE).join(name), content)?;
    }
    selection.finish()
}

/// Of all in a selection but its times, which a fresh checkout changes.
pub fn fingerprint(selection: impl Read) -> io::Result<Digest> {
    let mut so_far = Digest::of("");
    each_entry(BufReader::with_capacity(1 << 18, selection), identity, |entry| {
        let facts = (entry.kind(), entry.header.mode()?, entry.header.uid().ok(), entry.header.gid().ok());
        let facts = format!("{so_far} {:?} {:?} {facts:?} {:?}\n", entry.path, entry.link, entry.attributes);
        so_far = Hashing::new(facts.as_bytes().chain(entry)).drain()?;
        Ok(())
    })?;
    Ok(so_far)
}
