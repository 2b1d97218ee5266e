//! The log on disk: files that each start with a seal, named by the `seq` of their first record.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::chain::{MAX_LINE, Place, head_at, inside, place_of, split_record};
use crate::reader::{files, path_of};
use crate::{Chain, Extent, Head, Signer};

const CHECKPOINT_EVERY: (u64, Duration) = (1000, Duration::from_secs(10));

pub struct Log {
    dir: PathBuf,
    signer: Arc<Signer>,
    rotate_at: u64,
    head: Head,
    /// The file that is being written, with the `seq` before its first record and its length.
    open: Option<(File, u64, u64)>,
    /// What the last seal covers, and when it was made.
    signed: (u64, Instant),
    /// The last record that an earlier server wrote, if that server did not live to note it.
    unnoted: Option<Vec<u8>>,
}

impl Log {
    /// `known` is the head as last noted elsewhere. Files that end before it have been cut, so the chain goes on from
    /// it in a new one, and the gap stays for any verifier to see.
    pub fn open(dir: &Path, signer: Arc<Signer>, rotate_at: u64, known: Head) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let signed = (known.seq, Instant::now());
        let mut log = Self { dir: dir.into(), signer, rotate_at, head: known, open: None, signed, unnoted: None };
        let Some(after) = files(dir)?.pop() else { return Ok(log) };
        let file = File::options().read(true).write(true).open(path_of(dir, after))?;
        let (length, tail) = whole_tail(&file)?;
        let lines = || tail.rsplit(|byte| *byte == b'\n');
        let Some(head) = lines().next().and_then(head_at).filter(|it| it.seq > log.head.seq || *it == log.head) else {
            return Ok(log);
        };
        log.unnoted = lines().find_map(split_record).filter(|_| head != log.head).map(|(covered, _)| covered.into());
        let place = lines().next().and_then(place_of);
        (log.signed.0, log.head) = (if place.is_some() { head.seq } else { after }, head);
        if place != Some(Place::End) {
            file.set_len(length)?;
            log.open = Some((file, after, length));
        }
        Ok(log)
    }

    /// For the seals from now on.
    pub fn set_signer(&mut self, signer: Arc<Signer>) {
        self.signer = signer;
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn extent(&self) -> Extent {
        Extent { files: Arc::new(self.dir.clone()), head: self.head.clone() }
    }

    /// Whether an earlier server got as far as this event.
    pub fn ends_with(&self, event: &str) -> bool {
        self.unnoted.as_ref().is_some_and(|covered| covered.ends_with(inside(event).as_bytes()))
    }

    /// All of them are on the disk when this returns, or none. A checkpoint follows when one is due, or `at_once`.
    pub fn append<'a>(&mut self, events: impl IntoIterator<Item = &'a str>, at_once: bool) -> io::Result<()> {
        let mut events = events.into_iter().peekable();
        if events.peek().is_some() && self.open.as_ref().is_some_and(|(_, _, length)| *length >= self.rotate_at) {
            self.rotate()?;
        }
        let mut chain = Chain { head: self.head.clone(), signer: &self.signer, lines: Vec::new() };
        events.for_each(|event| chain.record(event));
        let unsigned = chain.head.seq - self.signed.0;
        let is_due = unsigned > 0
            && (at_once || unsigned >= CHECKPOINT_EVERY.0 || self.signed.1.elapsed() >= CHECKPOINT_EVERY.1);
        if is_due {
            chain.checkpoint();
        }
        let Chain { head, lines, .. } = chain;
        if !lines.is_empty() {
            self.write(&lines)?;
        }
        self.signed = if is_due { (head.seq, Instant::now()) } else { self.signed };
        self.head = head;
        Ok(())
    }

    /// Ends the file, which then verifies by itself, and begins the next.
    pub fn rotate(&mut self) -> io::Result<()> {
        let Some((_, after, _)) = self.open.as_ref().filter(|(_, after, _)| *after < self.head.seq) else {
            return Ok(());
        };
        let mut chain = Chain { head: self.head.clone(), signer: &self.signer, lines: Vec::new() };
        chain.end(*after);
        self.write(&{ chain.lines })?;
        (self.open, self.signed) = (None, (self.head.seq, Instant::now()));
        self.write(&[])
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        // Someone may have removed, moved or cut it.
        let is_in_place = |(file, after, length): &(File, u64, u64)| {
            let both = fs::metadata(path_of(&self.dir, *after)).and_then(|named| Ok((named, file.metadata()?)));
            both.is_ok_and(|(named, held)| named.ino() == held.ino() && held.len() >= *length)
        };
        let open = match self.open.take().filter(is_in_place) {
            Some(open) => open,
            None => self.begin_file()?,
        };
        let (file, _, length) = self.open.insert(open);
        let written = file.write_all_at(lines, *length).and_then(|()| file.sync_data());
        match written {
            Ok(()) => *length += lines.len() as u64,
            Err(_) => file.set_len(*length)?,
        }
        written
    }

    fn begin_file(&self) -> io::Result<(File, u64, u64)> {
        let mut chain = Chain { head: self.head.clone(), signer: &self.signer, lines: Vec::new() };
        chain.start();
        fs::create_dir_all(&self.dir)?;
        let (draft, path) = (self.dir.join("draft"), path_of(&self.dir, self.head.seq));
        let file = File::create(&draft)?;
        file.write_all_at(&chain.lines, 0).and_then(|()| file.sync_data())?;
        // One of this name was not understood. It may still be evidence.
        if path.exists() {
            fs::rename(&path, path.with_extension(format!("damaged-{}", jiff::Timestamp::now().as_second())))?;
        }
        fs::rename(draft, path).and_then(|()| File::open(&self.dir)?.sync_all())?;
        Ok((file, self.head.seq, chain.lines.len() as u64))
    }
}

/// The length up to the last line end, and at least two whole lines before that, if there are as many.
fn whole_tail(file: &File) -> io::Result<(u64, Vec<u8>)> {
    let (length, mut size) = (file.metadata()?.len(), 1 << 14);
    loop {
        let start = length.saturating_sub(size);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        if start == 0 || size > 4 * MAX_LINE || memchr::memchr_iter(b'\n', &tail).count() > 3 {
            tail.truncate(memchr::memrchr(b'\n', &tail).unwrap_or(0));
            return Ok((start + tail.len() as u64 + 1, tail));
        }
        size *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify;

    fn open(dir: &Path, known: Option<&Head>) -> Log {
        let known = known.cloned().unwrap_or(Head { seq: 0, hash: "0".repeat(64) });
        Log::open(dir, Signer::new(&[1; 32]).unwrap().into(), 2000, known).unwrap()
    }

    fn add(log: &mut Log, count: u64) {
        for _ in 0..count {
            let event = format!(r#"{{"n":{}}}"#, log.head().seq + 1);
            log.append([&*event], false).unwrap();
        }
    }

    fn exported(log: &Log) -> Result<u64, String> {
        let mut whole = Vec::new();
        log.extent().export(&log.signer, |lines| whole.write_all(&lines).is_ok()).unwrap();
        verify(&whole[..], log.signer.public()).map(|it| it.count)
    }
    use std::io::Write;

    #[test]
    fn rotated_files_verify_alone_together_and_as_an_export() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = open(dir.path(), None);
        assert_eq!(exported(&log), Ok(0));
        add(&mut log, 70);
        log.rotate().unwrap();
        let closed: Vec<_> =
            files(dir.path()).unwrap().iter().map(|it| fs::read(path_of(dir.path(), *it)).unwrap()).collect();
        let (closed, key) = (&closed[..closed.len() - 1], log.signer.public());
        assert!(closed.len() > 2 && closed.iter().all(|file| verify(&file[..], key).is_ok()));
        assert_eq!(verify(&closed.concat()[..], key).unwrap().count, 70);
        assert!(verify(&[&closed[0][..], &closed[2]].concat()[..], key).unwrap_err().contains("missing"));
        assert_eq!(exported(&log), Ok(70));
        for after in 0..=70 {
            let mut reader = log.extent().read_after(after).unwrap();
            let mut seen = Vec::new();
            while let Some(line) = reader.next_line().unwrap() {
                seen.extend(crate::record_seq(line));
            }
            assert_eq!(seen, Vec::from_iter(after + 1..=70));
        }
    }

    #[test]
    fn a_torn_write_is_mended_and_a_cut_stays_visible() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = open(dir.path(), None);
        add(&mut log, 3);
        let noted = log.head().clone();
        add(&mut log, 2);
        let file = File::options().append(true).open(path_of(dir.path(), 0)).unwrap();
        (&file).write_all(br#"{"seq":6,"n"#).unwrap();
        let mut log = open(dir.path(), Some(&noted));
        assert!(log.ends_with(r#"{"n":5}"#) && !log.ends_with(r#"{"n":4}"#));
        add(&mut log, 1);
        assert_eq!(exported(&log), Ok(6));

        let text = fs::read_to_string(path_of(dir.path(), 0)).unwrap();
        file.set_len(text.find(r#"{"seq":6"#).unwrap() as u64).unwrap();
        let mut log = open(dir.path(), Some(log.head()));
        add(&mut log, 1);
        assert!(exported(&log).unwrap_err().contains("record 6 is missing"));
    }
}
