//! Writes changes in the form that `git apply` takes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};
use stockade_api::{ChangedFile, FileMode, FileVersion};

use crate::{Blob, Blobs};

const CONTEXT: usize = 3;
/// After this long a file's hunks are less than the shortest, and still right.
const EFFORT: Duration = Duration::from_secs(1);
const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// `content` is the file that `blobs` describes. Git takes no patch to its own folder, so such changes are left out.
pub fn write_patch(out: &mut impl Write, changes: &[ChangedFile], blobs: &Blobs, content: &File) -> io::Result<()> {
    for change in changes.iter().filter(|change| !change.is_of_git()) {
        let (path, old, new) = (change.exact_path(), change.old.as_ref(), change.new.as_ref());
        let is_link = |version: &FileVersion| version.mode == FileMode::Symlink;
        if old.zip(new).is_some_and(|(old, new)| is_link(old) != is_link(new)) {
            write_file(out, path, old, None, blobs, content)?;
            write_file(out, path, None, new, blobs, content)?;
        } else if FileVersion::mark(old) != FileVersion::mark(new) {
            write_file(out, path, old, new, blobs, content)?;
        }
    }
    Ok(())
}

fn write_file(
    out: &mut impl Write,
    path: &Path,
    old: Option<&FileVersion>,
    new: Option<&FileVersion>,
    blobs: &Blobs,
    content: &File,
) -> io::Result<()> {
    writeln!(out, "diff --git {} {}", quoted("a", path), quoted("b", path))?;
    let mut same_mode = String::new();
    match (old.map(|it| it.mode), new.map(|it| it.mode)) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {new}"),
        (Some(old), Some(new)) => writeln!(out, "old mode {old}\nnew mode {new}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old}")?,
        (None, new) => writeln!(out, "new file mode {}", new.unwrap_or(FileMode::Plain))?,
    }
    if old.map(|it| &it.sha256) == new.map(|it| &it.sha256) {
        return Ok(());
    }
    let [before, after] = [old, new].map(|side| side.map(|version| blobs.get(&version.sha256)).transpose());
    let (before, after) = (before?, after?);
    let id = |side: Option<&Blob>| side.map_or("0".repeat(40), |blob| blob.git_id.clone());
    writeln!(out, "index {}..{}{same_mode}", id(before), id(after))?;
    let open = |side: Option<&Blob>| -> io::Result<Box<dyn Read>> {
        Ok(match side {
            Some(blob) => Box::new(blob.open(content)?),
            None => Box::new(io::empty()),
        })
    };
    if before.iter().chain(&after).any(|blob| !blob.is_text) {
        writeln!(out, "GIT binary patch\nliteral {}", after.map_or(0, |blob| blob.size))?;
        return write_base85(out, ZlibEncoder::new(open(after)?, Compression::fast()));
    }
    let (mut from, mut to) = (Vec::new(), Vec::new());
    open(before)?.read_to_end(&mut from).and(open(after)?.read_to_end(&mut to))?;
    if from.is_empty() && to.is_empty() {
        return Ok(());
    }
    let name = |side: Option<&Blob>, prefix| side.map_or("/dev/null".into(), |_| quoted(prefix, path));
    writeln!(out, "--- {}\n+++ {}", name(before, "a"), name(after, "b"))?;
    write_hunks(out, &from, &to)
}

fn write_hunks(out: &mut impl Write, from: &[u8], to: &[u8]) -> io::Result<()> {
    let [from, to] = [from, to].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    // Only each step's kind and lengths are relied on.
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &from, &to, Some(Instant::now() + EFFORT));
    let (mut old_at, mut new_at, mut ordered) = (0, 0, Vec::new());
    for step in steps {
        let (old_index, new_index, old_len, new_len) = (old_at, new_at, step.old_range().len(), step.new_range().len());
        ordered.push(match step.tag() {
            DiffTag::Equal => similar::DiffOp::Equal { old_index, new_index, len: old_len },
            _ => similar::DiffOp::Replace { old_index, old_len, new_index, new_len },
        });
        (old_at, new_at) = (old_at + old_len, new_at + new_len);
    }
    for hunk in group_diff_ops(ordered, CONTEXT) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let span = |start: usize, end: usize| format!("{},{}", start + usize::from(end > start), end - start);
        let (old, new) =
            (span(first.old_range().start, last.old_range().end), span(first.new_range().start, last.new_range().end));
        writeln!(out, "@@ -{old} +{new} @@")?;
        for step in hunk {
            let (old, new) = (&from[step.old_range()], &to[step.new_range()]);
            let sides =
                if step.tag() == DiffTag::Equal { [(b' ', old), (b' ', &[][..])] } else { [(b'-', old), (b'+', new)] };
            for (sign, line) in sides.into_iter().flat_map(|(sign, lines)| lines.iter().map(move |line| (sign, line))) {
                out.write_all(&[sign]).and_then(|()| out.write_all(line))?;
                if !line.ends_with(b"\n") {
                    out.write_all(b"\n\\ No newline at end of file\n")?;
                }
            }
        }
    }
    Ok(())
}

/// Each line starts with a letter for how many bytes it has.
fn write_base85(out: &mut impl Write, bytes: impl Read) -> io::Result<()> {
    let (mut bytes, mut piece) = (io::BufReader::new(bytes), Vec::new());
    while let count @ 1.. = bytes.by_ref().take(52).read_to_end(&mut piece)? as u8 {
        let mut line = vec![if count <= 26 { b'A' + count - 1 } else { b'a' + count - 27 }];
        piece.resize(piece.len().next_multiple_of(4), 0);
        for word in piece.as_chunks::<4>().0.iter().map(|word| u32::from_be_bytes(*word)) {
            line.extend((0..5).rev().map(|place| DIGITS[(word / 85u32.pow(place) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
        piece.clear();
    }
    out.write_all(b"\n")
}

fn quoted(prefix: &str, path: &Path) -> String {
    let (bytes, is_plain) =
        (path.as_os_str().as_bytes(), |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte));
    let escape =
        |byte: &u8| if is_plain(byte) || *byte == b' ' { char::from(*byte).into() } else { format!("\\{byte:03o}") };
    let text: String = bytes.iter().map(escape).collect();
    if bytes.iter().all(is_plain) { format!("{prefix}/{text}") } else { format!("\"{prefix}/{text}\"") }
}
