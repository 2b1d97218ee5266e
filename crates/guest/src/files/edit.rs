//! Replaces exact text in a file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use memchr::memmem;
use stockade_wire::FailureKind;

use super::{Result, failed, read, refuse, reply, write};

/// The file is held in memory, before and after.
const MAX_BYTES: usize = 64 << 20;
/// A program may hold the same lock for its own ends.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn edit(path: &Path, old: &[u8], new: &[u8], all: bool) -> Result {
    let _turn = take_turn(path);
    let too_large = || refuse(FailureKind::TooLarge, path, format_args!("is or would be over {} MiB", MAX_BYTES >> 20));
    let mut text = Vec::new();
    read::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut text).map_err(failed("read", path))?;
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    let Some(first) = memmem::find(&text, old) else {
        let differ = old.contains(&b'\n') && !old.contains(&b'\r') && memmem::find(&text, b"\r\n").is_some();
        let note = if differ { "; its lines end in \\r\\n" } else { "" };
        return Err(refuse(FailureKind::NoMatch, path, format_args!("does not have the `old` text{note}")));
    };
    // A second match may overlap the first.
    if let Some(second) = text.get(first + 1..).and_then(|rest| memmem::find(rest, old)).filter(|_| !all) {
        let [one, two] = [first, first + 1 + second].map(|at| memchr::memchr_iter(b'\n', &text[..at]).count() + 1);
        let why = format_args!("has the `old` text more than once, first on lines {one} and {two}");
        return Err(refuse(FailureKind::ManyMatches, path, why));
    }
    let (mut edited, mut used, mut count) = (Vec::new(), 0, 0u64);
    for at in memmem::find_iter(&text, old) {
        edited.extend_from_slice(&text[used..at]);
        edited.extend_from_slice(new);
        (used, count) = (at + old.len(), count + 1);
        if edited.len() > MAX_BYTES {
            return Err(too_large());
        }
    }
    write::replace(path, None, &Default::default(), edited.chain(&text[used..]))?;
    reply(&count)
}

/// Edits in one folder take turns, or of two at once only one would stay. The file itself is replaced, lock and all.
fn take_turn(path: &Path) -> io::Result<File> {
    let folder = File::open(fs::canonicalize(path)?.parent().unwrap_or("/".as_ref()))?;
    let began = Instant::now();
    while matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(folder)
}
