use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{PROC_SUPER_MAGIC, fstatfs};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};
use stockade_wire::files::Range;

use super::{Result, failed, not_a_file, output};

/// Opens a regular file. Nothing else is opened at all, since a FIFO or device may wait, or never end.
pub fn open(path: &Path) -> Result<File> {
    let failed = failed::<io::Error>("read", path);
    if !fs::metadata(path).map_err(&failed)?.is_file() {
        return Err(not_a_file(path));
    }
    // Non-blocking, in case it has just become a FIFO.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(&failed)?;
    let metadata = file.metadata().map_err(&failed)?;
    // This process is a copy of the agent, whose memory is not the caller's to read.
    if metadata.mode() & 0o004 == 0 && fstatfs(&file).is_ok_and(|filesystem| filesystem.f_type == PROC_SUPER_MAGIC) {
        return Err(failed(ErrorKind::PermissionDenied.into()));
    }
    if metadata.is_file() { Ok(file) } else { Err(not_a_file(path)) }
}

pub fn read(path: &Path, range: Range, opened: impl Fn()) -> Result {
    let file = open(path)?;
    opened();
    let copy = |mut output: File| match range {
        Range::Bytes { skip, take } => copy_bytes(file, skip, take.unwrap_or(u64::MAX), &mut output),
        Range::Lines { skip, take } => copy_lines(file, skip, take.unwrap_or(u64::MAX), &mut output),
    };
    output().and_then(copy).map_err(failed("read", path))
}

fn copy_bytes(mut file: File, skip: u64, mut left: u64, pipe: &mut File) -> io::Result<()> {
    match file.seek(SeekFrom::Start(skip)) {
        // Past the end of the largest file.
        Err(error) if error.kind() == ErrorKind::InvalidInput && skip > 0 => return Ok(()),
        Err(error) if skip > 0 => return Err(error),
        _ => {}
    }
    while left > 0 {
        // gVisor's does not deliver a file whole.
        let spliced = if crate::is_on_gvisor() {
            Err(rustix::io::Errno::INVAL)
        } else {
            splice(&file, None, &*pipe, None, left.min(1 << 20) as usize, SpliceFlags::empty())
        };
        match spliced {
            Ok(0) => break,
            Ok(count) => left -= count as u64,
            // Much of /proc can only be read.
            Err(Errno::INVAL) => return stockade_archive::copy(file.take(left), pipe).map(drop),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn copy_lines(file: impl Read, skip: u64, take: u64, output: &mut impl Write) -> io::Result<()> {
    let mut lines = BufReader::with_capacity(stockade_wire::MAX_DATA, file);
    pass_lines(&mut lines, skip, &mut io::sink())?;
    pass_lines(&mut lines, take, output)
}

/// Holds no whole line, since one may be of any length.
fn pass_lines(input: &mut impl BufRead, mut count: u64, output: &mut impl Write) -> io::Result<()> {
    while count > 0 {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() {
            break;
        }
        let mut used = bytes.len();
        for end in memchr::memchr_iter(b'\n', bytes) {
            count -= 1;
            if count == 0 {
                used = end + 1;
                break;
            }
        }
        output.write_all(&bytes[..used])?;
        input.consume(used);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_lines_is_those_lines() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let text: String = (0..rng.usize(..9)).map(|_| "x".repeat(rng.usize(..3) * 40_000) + "\r\n").collect();
            let text = &text[..text.len().saturating_sub(rng.usize(..2))];
            let (skip, take, mut output) = (rng.usize(..10), rng.usize(..10), Vec::new());
            copy_lines(text.as_bytes(), skip as u64, take as u64, &mut output).unwrap();
            assert!(output == text.split_inclusive('\n').skip(skip).take(take).collect::<String>().as_bytes());
        }
    }
}
