//! Reads a log's files while they are being written.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::chain::{MAX_LINE, Place, head_at, place_of};
use crate::{Chain, Head, Signer, record_seq};

const BUFFER: usize = 256 * 1024;

/// A log, as far as it went at one moment.
#[derive(Clone)]
pub struct Extent {
    pub files: Arc<dyn Files>,
    pub head: Head,
}

/// Where a log's files are. Each goes by the `seq` before its first record. The calls may block.
pub trait Files: Send + Sync {
    /// In order.
    fn list(&self) -> io::Result<Vec<u64>>;

    fn open(&self, after: u64) -> io::Result<File>;
}

impl Files for PathBuf {
    fn list(&self) -> io::Result<Vec<u64>> {
        files(self)
    }

    fn open(&self, after: u64) -> io::Result<File> {
        File::open(path_of(self, after))
    }
}

pub struct Reader {
    extent: Extent,
    files: VecDeque<u64>,
    file: Option<BufReader<File>>,
    /// Lines are skipped until a record follows this one.
    after: Option<u64>,
    line: Vec<u8>,
}

pub(crate) fn path_of(dir: &Path, after: u64) -> PathBuf {
    dir.join(file_name(after))
}

pub fn file_name(after: u64) -> String {
    format!("{:016}.jsonl", after + 1)
}

/// In order, each by the `seq` before its first record.
pub(crate) fn files(dir: &Path) -> io::Result<Vec<u64>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let digits = name.to_str().and_then(|name| name.strip_suffix(".jsonl")).filter(|digits| digits.len() == 16);
        found.extend(digits.and_then(|digits| digits.parse::<u64>().ok()?.checked_sub(1)));
    }
    found.sort_unstable();
    Ok(found)
}

impl Extent {
    /// From the start of the file that has the record after this one, or of the oldest that is left.
    pub fn read_files_from(&self, after: u64) -> io::Result<Reader> {
        let mut files = match self.files.list() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            files => files?,
        };
        files.drain(..files.iter().rposition(|it| *it <= after).unwrap_or(0));
        Ok(Reader { extent: self.clone(), files: files.into(), file: None, after: None, line: Vec::new() })
    }

    /// Each with its name. The newest may grow.
    pub fn open_files(&self) -> io::Result<Vec<(String, File)>> {
        self.files.list()?.into_iter().map(|after| Ok((file_name(after), self.files.open(after)?))).collect()
    }

    /// From the record after this one.
    pub fn read_after(&self, after: u64) -> io::Result<Reader> {
        Ok(Reader { after: Some(after), ..self.read_files_from(after)? })
    }

    /// Gives all files as one, in parts, for as long as `send` says to go on. Its end is signed for the head that the
    /// server knows, so whatever was done to the files shows when it is verified.
    pub fn export(&self, signer: &Signer, mut send: impl FnMut(Vec<u8>) -> bool) -> io::Result<()> {
        let (mut reader, mut start) = (self.read_files_from(0)?, None);
        let mut chain = Chain { head: self.head.clone(), signer, lines: Vec::new() };
        while let Some(line) = reader.next_line()? {
            if start.is_none() || !matches!(place_of(line), Some(Place::Start | Place::End)) {
                start = start.or_else(|| Some(head_at(line).map_or(0, |head| head.seq)));
                chain.lines.extend_from_slice(line);
                chain.lines.push(b'\n');
            }
            if chain.lines.len() >= BUFFER && !send(std::mem::take(&mut chain.lines)) {
                return Ok(());
            }
        }
        if start.is_none() {
            chain.start();
        }
        chain.end(start.unwrap_or(self.head.seq));
        send(chain.lines);
        Ok(())
    }
}

impl Reader {
    /// A record or a seal, without its line end.
    pub fn next_line(&mut self) -> io::Result<Option<&[u8]>> {
        loop {
            let Some(file) = &mut self.file else {
                let Some(next) = self.files.pop_front().filter(|it| *it <= self.extent.head.seq) else {
                    return Ok(None);
                };
                let mut file = self.extent.files.open(next)?;
                self.after.iter().try_for_each(|after| seek_near(&mut file, *after))?;
                self.file = Some(BufReader::with_capacity(BUFFER, file));
                continue;
            };
            self.line.clear();
            file.take(MAX_LINE).read_until(b'\n', &mut self.line)?;
            let seq = record_seq(&self.line);
            // What lies past the head may be half written.
            if self.line.pop() != Some(b'\n') || seq == Some(self.extent.head.seq + 1) {
                self.file = None;
            } else if self.after.is_none() || seq > self.after {
                self.after = None;
                return Ok(Some(&self.line));
            }
        }
    }
}

/// Goes to the start of a line that is not past the record `after`, by halving.
fn seek_near(file: &mut File, after: u64) -> io::Result<()> {
    let (mut low, mut high, mut line) = (0, file.metadata()?.len(), Vec::new());
    while high.saturating_sub(low) > 1024 {
        let middle = low.midpoint(high);
        file.seek(SeekFrom::Start(middle))?;
        let mut rest = BufReader::new(&*file).take(MAX_LINE);
        let start = middle + rest.skip_until(b'\n')? as u64;
        line.clear();
        rest.read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\n").and_then(head_at) {
            Some(head) if head.seq <= after => low = start,
            _ => high = middle,
        }
    }
    file.seek(SeekFrom::Start(low)).map(drop)
}
