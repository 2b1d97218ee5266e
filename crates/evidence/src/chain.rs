//! The lines of a log: records, each of which hashes the one before, and signed seals between them.
//!
//! Hashes and signatures cover a line's exact bytes, so checking one needs no canonical JSON.

use std::io::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Signer;

pub(crate) const VERSION: u32 = 1;
pub(crate) const SEAL_TYPE: &str = "application/vnd.stockade.seal+json";
/// No line is longer.
pub(crate) const MAX_LINE: u64 = 16 << 20;
const BEFORE_HASH: &[u8] = br#","hash":""#;

/// The newest record so far.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub seq: u64,
    /// In hex. Before the first record it is random, which tells one log from another.
    pub hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    Start,
    Checkpoint,
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Seal {
    pub version: u32,
    #[serde(rename = "type")]
    pub place: Place,
    /// At an end: the number of records since the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    pub seq: u64,
    pub head: String,
    pub time: Timestamp,
    pub key: String,
}

/// Writes lines.
pub struct Chain<'a> {
    pub head: Head,
    pub signer: &'a Signer,
    pub lines: Vec<u8>,
}

impl Chain<'_> {
    /// `event` is a JSON object with at least one key, on one line.
    pub fn record(&mut self, event: &str) {
        let (start, seq) = (self.lines.len(), self.head.seq + 1);
        let _ = write!(self.lines, r#"{{"seq":{seq},{}"#, inside(event));
        let hash = link(self.head.hash.as_bytes(), &self.lines[start..]);
        self.lines.extend([BEFORE_HASH, &hash, b"\"}\n"].concat());
        self.head = Head { seq, hash: String::from_utf8_lossy(&hash).into() };
    }

    pub fn start(&mut self) {
        self.seal(Place::Start, None);
    }

    pub fn checkpoint(&mut self) {
        self.seal(Place::Checkpoint, None);
    }

    /// `start` is the `seq` of the seal that it closes.
    pub fn end(&mut self, start: u64) {
        self.seal(Place::End, Some(self.head.seq.saturating_sub(start)));
    }

    fn seal(&mut self, place: Place, count: Option<u64>) {
        let (Head { seq, hash }, key) = (self.head.clone(), self.signer.public().id());
        let seal = Seal { version: VERSION, place, count, seq, head: hash, time: Timestamp::now(), key };
        let seal = serde_json::to_string(&seal).unwrap_or_default();
        let signature = self.signer.sign(SEAL_TYPE, seal.as_bytes());
        let _ = writeln!(self.lines, r#"{{"seal":{seal},"signature":"{signature}"}}"#);
    }
}

/// An object without its braces.
pub(crate) fn inside(event: &str) -> &str {
    event.get(1..event.len().saturating_sub(1)).unwrap_or_default()
}

pub(crate) fn link(before: &[u8], covered: &[u8]) -> [u8; 64] {
    let mut hex = [0; 64];
    let _ = hex::encode_to_slice(Sha256::new_with_prefix(before).chain_update(covered).finalize(), &mut hex);
    hex
}

/// Nothing for a line that is no record.
pub fn record_seq(line: &[u8]) -> Option<u64> {
    let rest = line.strip_prefix(br#"{"seq":"#)?;
    std::str::from_utf8(&rest[..memchr::memchr(b',', rest)?]).ok()?.parse().ok()
}

/// What the hash covers, and the hash. The line has no line end.
pub(crate) fn split_record(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, hash) = line.strip_suffix(b"\"}")?.split_last_chunk::<64>()?;
    Some((rest.strip_suffix(BEFORE_HASH)?, hash))
}

/// What the signature covers, and the signature.
pub(crate) fn split_seal(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, signature) = line.strip_prefix(br#"{"seal":"#)?.strip_suffix(b"\"}")?.split_last_chunk::<88>()?;
    Some((rest.strip_suffix(br#","signature":""#)?, signature))
}

/// The head after this line, by its own word.
pub(crate) fn head_at(line: &[u8]) -> Option<Head> {
    let Some(seq) = record_seq(line) else {
        return serde_json::from_slice(split_seal(line)?.0).ok().map(|Seal { seq, head, .. }| Head { seq, hash: head });
    };
    Some(Head { seq, hash: String::from_utf8(split_record(line)?.1.into()).ok()? })
}

pub(crate) fn place_of(line: &[u8]) -> Option<Place> {
    serde_json::from_slice::<Seal>(split_seal(line)?.0).ok().map(|seal| seal.place)
}
