//! Checks a log line by line, in constant memory, and names the first fault.

use std::io::{BufRead, Read};

use jiff::Timestamp;
use serde::Serialize;

use crate::PublicKeys;
use crate::chain::{MAX_LINE, Place, SEAL_TYPE, Seal, VERSION, link, record_seq, split_record, split_seal};

/// So far ahead, a record that is not in its place is told from one that is gone.
const LOOK_AHEAD: usize = 100_000;

#[derive(Debug, PartialEq, Serialize)]
pub struct Verified {
    pub count: u64,
    /// The `seq` before the first record: 0 unless earlier files are left out.
    pub after: u64,
    pub last: u64,
    pub head: String,
    pub signed_at: Timestamp,
    pub key: String,
}

/// Takes an export, a rotated file, or several that follow one another.
pub struct Verifier<'a> {
    key: &'a PublicKeys,
    /// The `seq` of the first start, and of the last.
    starts: Option<(u64, u64)>,
    seq: u64,
    hash: Vec<u8>,
    /// The `seq` of the last seal.
    signed: u64,
    /// The id of the key that made it.
    signer: String,
    ended_at: Option<Timestamp>,
}

impl<'a> Verifier<'a> {
    pub fn new(key: &'a PublicKeys) -> Self {
        Self { key, starts: None, seq: 0, hash: Vec::new(), signed: 0, signer: String::new(), ended_at: None }
    }

    /// The `seq` and hash of the last record, which are proved only as far as a seal has followed.
    pub fn head(&self) -> (u64, &[u8]) {
        (self.seq, &self.hash)
    }

    /// The line has no line end.
    pub fn take(&mut self, line: &[u8]) -> Result<(), String> {
        let next = self.seq + 1;
        if let Some((payload, signature)) = split_seal(line) {
            return self.take_seal(payload, signature);
        } else if self.starts.is_none() {
            return Err("the signed start is missing: the beginning is cut off, or this is no audit export".into());
        } else if self.ended_at.is_some() {
            return Err(format!("something was added after the signed end at record {}", self.seq));
        }
        let Some((seq, (covered, hash))) = record_seq(line).zip(split_record(line)) else {
            return Err(format!("record {next}, or a seal before it, was edited or cut off"));
        };
        let expected = link(&self.hash, covered);
        match seq.cmp(&next) {
            std::cmp::Ordering::Less => {
                Err(format!("record {seq} is repeated or out of order, after record {}", self.seq))
            }
            std::cmp::Ordering::Greater => Err(missing(next, seq - 1)),
            _ if expected != hash => Err(format!("record {seq} was edited: it does not match its hash")),
            _ => {
                self.seq = seq;
                self.hash.clear();
                self.hash.extend_from_slice(&expected);
                Ok(())
            }
        }
    }

    fn take_seal(&mut self, payload: &[u8], signature: &[u8]) -> Result<(), String> {
        let name = self.starts.map_or("the first seal".into(), |_| format!("the seal after record {}", self.seq));
        let (seal, own) = (serde_json::from_slice::<Seal>(payload), self.key.id());
        let Some(signer) = self.key.signer_of(SEAL_TYPE, payload, signature) else {
            return Err(match seal.ok().filter(|seal| !self.key.has(&seal.key)) {
                Some(seal) => format!(
                    "{name} names the key {:.16}, and the key given is {own}",
                    seal.key.escape_debug().to_string()
                ),
                None => format!("{name} was edited: its signature does not hold"),
            });
        };
        self.signer = signer;
        let seal =
            seal.ok().filter(|seal| seal.version == VERSION).ok_or("the log has a newer format; upgrade Stockade")?;
        match (seal.place, self.starts, self.ended_at) {
            (Place::Start, None, _) => (self.seq, self.hash) = (seal.seq, seal.head.clone().into()),
            (_, None, _) => return Err(format!("the signed start, and all up to record {}, are cut off", seal.seq)),
            (Place::Start, _, _) | (_, _, None) => {}
            _ => return Err(format!("something was added after the signed end at record {}", self.seq)),
        }
        if seal.seq > self.seq {
            return Err(missing(self.seq + 1, seal.seq));
        } else if seal.seq < self.seq {
            return Err(format!("{name} belongs after record {}: it was moved, or records were added", seal.seq));
        } else if seal.head.as_bytes() != self.hash {
            return Err(format!(
                "a record from {} to {} was edited and hashed again: the signed head differs",
                self.signed + 1,
                seal.seq
            ));
        }
        let (first, last) = self.starts.unwrap_or((seal.seq, seal.seq));
        if let Some(count) = seal.count.filter(|count| *count != seal.seq - last) {
            return Err(format!("the end is signed for {count} records, and {} came since the start", seal.seq - last));
        }
        self.starts = Some((first, if seal.place == Place::Start { seal.seq } else { last }));
        (self.signed, self.ended_at) = (seal.seq, (seal.place == Place::End).then_some(seal.time));
        Ok(())
    }

    fn finish(self) -> Result<Verified, String> {
        let (after, _) = self.starts.ok_or("the file is empty")?;
        let signed_at = self
            .ended_at
            .ok_or_else(|| format!("the file is cut off after record {}: it has no signed end", self.seq))?;
        let head = String::from_utf8_lossy(&self.hash).into();
        Ok(Verified { count: self.seq - after, after, last: self.seq, head, signed_at, key: self.signer })
    }
}

fn missing(first: u64, last: u64) -> String {
    if first == last { format!("record {first} is missing") } else { format!("records {first} to {last} are missing") }
}

/// Line ends may be a Windows program's, and blank lines and a byte order mark say nothing.
fn next_line<'a>(file: &mut impl BufRead, line: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, String> {
    line.clear();
    let count = file.take(MAX_LINE).read_until(b'\n', line).map_err(|error| format!("cannot read it: {error}"))?;
    Ok((count > 0).then(|| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()))
}

pub fn verify(mut file: impl BufRead, key: &PublicKeys) -> Result<Verified, String> {
    let (mut verifier, mut buffer, mut number) = (Verifier::new(key), Vec::new(), 0u64);
    while let Some(line) = next_line(&mut file, &mut buffer)? {
        number += 1;
        let Some(Err(fault)) = (!line.is_empty()).then(|| verifier.take(line)) else { continue };
        let (wanted, found) = (verifier.seq + 1, record_seq(line));
        for later in (number + 1..).take(LOOK_AHEAD).take_while(|_| found > Some(wanted)) {
            let Some(line) = next_line(&mut file, &mut buffer)? else { break };
            if record_seq(line) == Some(wanted) {
                return Err(format!("line {number}: record {wanted} is out of order: it was moved to line {later}"));
            }
        }
        return Err(format!("line {number}: {fault}"));
    }
    verifier.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Chain, Head, Signer};

    /// Line 0 is the start, lines 1 to 5 are records, then come a checkpoint, records 6 to 10 and the end.
    fn export(signer: &Signer, edited: u64) -> Vec<String> {
        let mut chain = Chain { head: Head { seq: 0, hash: "0".repeat(64) }, signer, lines: Vec::new() };
        chain.start();
        for seq in 1..=10 {
            chain.record(&format!(r#"{{"kind":"exec","n":{}}}"#, seq + u64::from(seq == edited)));
            if seq == 5 {
                chain.checkpoint();
            }
        }
        chain.end(0);
        String::from_utf8(chain.lines).unwrap().lines().map(String::from).collect()
    }

    #[test]
    fn each_kind_of_tampering_is_named() {
        let signer = Signer::new(&[1; 32]).unwrap();
        let after = |change: &dyn Fn(&mut Vec<String>)| {
            let mut lines = export(&signer, 0);
            change(&mut lines);
            verify(lines.join("\r\n").as_bytes(), signer.public())
        };
        assert_eq!(after(&|_| ()).unwrap().count, 10);
        let fault = |change: &dyn Fn(&mut Vec<String>)| after(change).unwrap_err();
        assert!(fault(&|it| it[3] = it[3].replace("exec", "stop")).contains("record 3 was edited"));
        assert!(fault(&|it| drop(it.remove(3))).contains("record 3 is missing"));
        assert!(fault(&|it| drop(it.drain(10..12))).contains("records 9 to 10 are missing"));
        assert!(fault(&|it| it.swap(2, 4)).contains("record 2 is out of order"));
        assert!(fault(&|it| it.insert(3, it[2].clone())).contains("record 2 is repeated"));
        assert!(fault(&|it| it.truncate(7)).contains("cut off after record 5"));
        assert!(fault(&|it| drop(it.drain(..6))).contains("up to record 5, are cut off"));
        assert!(fault(&|it| it.push(it[1].clone())).contains("after the signed end"));
        let forged = export(&Signer::new(&[2; 32]).unwrap(), 7);
        assert!(fault(&|it| it[7..12].clone_from_slice(&forged[7..12])).contains("from 6 to 10 was edited"));
        assert!(fault(&|it| it.clone_from(&forged)).contains("names the key"));
    }

    #[test]
    fn no_changed_byte_passes() {
        let signer = Signer::new(&[1; 32]).unwrap();
        let (whole, mut random) = (export(&signer, 0).join("\n").into_bytes(), fastrand::Rng::with_seed(8));
        for _ in 0..500 {
            let (mut changed, at) = (whole.clone(), random.usize(..whole.len()));
            match random.u8(..3) {
                0 => changed[at] ^= random.u8(1..),
                1 => drop(changed.remove(at)),
                _ => changed.truncate(at),
            }
            assert!(verify(&changed[..], signer.public()).is_err(), "{}", String::from_utf8_lossy(&changed));
        }
    }
}
