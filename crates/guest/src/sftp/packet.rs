//! The fields of SFTP version 3.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SIZE: u32 = 1;
const OWNER: u32 = 2;
const MODE: u32 = 4;
const TIMES: u32 = 8;

/// What is left of a request.
pub struct Fields<'a>(pub &'a [u8]);

/// Those that a request asks to set.
pub struct Attributes {
    pub size: Option<u64>,
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// Of the last access and the last change, in seconds.
    pub times: Option<(u32, u32)>,
}

impl<'a> Fields<'a> {
    fn fixed<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(ErrorKind::InvalidData)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        self.fixed().map(u8::from_be_bytes)
    }

    pub fn word(&mut self) -> io::Result<u32> {
        self.fixed().map(u32::from_be_bytes)
    }

    pub fn long(&mut self) -> io::Result<u64> {
        self.fixed().map(u64::from_be_bytes)
    }

    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = self.word()? as usize;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or(ErrorKind::InvalidData)?;
        self.0 = rest;
        Ok(bytes)
    }

    /// An empty one is the folder where the session started.
    pub fn path(&mut self) -> io::Result<&'a Path> {
        self.bytes().map(|bytes| Path::new(OsStr::from_bytes(if bytes.is_empty() { b"." } else { bytes })))
    }

    pub fn attributes(&mut self) -> io::Result<Attributes> {
        let flags = self.word()?;
        let pair = |fields: &mut Self| io::Result::Ok((fields.word()?, fields.word()?));
        Ok(Attributes {
            size: (flags & SIZE != 0).then(|| self.long()).transpose()?,
            owner: (flags & OWNER != 0).then(|| pair(self)).transpose()?,
            mode: (flags & MODE != 0).then(|| self.word()).transpose()?.map(|mode| mode & 0o7777),
            times: (flags & TIMES != 0).then(|| pair(self)).transpose()?,
        })
    }
}

/// A reply, without its length and its request's number.
pub struct Reply {
    kind: u8,
    body: Vec<u8>,
}

impl Reply {
    pub fn of(kind: u8) -> Self {
        Self { kind, body: Vec::new() }
    }

    pub fn word(mut self, word: u32) -> Self {
        self.body.extend(word.to_be_bytes());
        self
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        let mut reply = self.word(bytes.len() as u32);
        reply.body.extend(bytes);
        reply
    }

    pub fn attributes(self, of: &Metadata) -> Self {
        let mut reply = self.word(SIZE | OWNER | MODE | TIMES);
        reply.body.extend(of.len().to_be_bytes());
        [of.uid(), of.gid(), of.mode(), of.atime() as u32, of.mtime() as u32].into_iter().fold(reply, Self::word)
    }

    pub fn packet(self, number: u32) -> Vec<u8> {
        [&(self.body.len() as u32 + 5).to_be_bytes()[..], &[self.kind], &number.to_be_bytes(), &self.body].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_come_back_as_written_and_a_cut_packet_is_an_error() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let (text, number): (Vec<u8>, _) =
                ((0..random.usize(..40)).map(|_| random.u8(..)).collect(), random.u32(..));
            let packet = Reply::of(9).bytes(&text).packet(number);
            let read = |bytes| {
                let mut fields = Fields(bytes);
                io::Result::Ok((fields.word()? as usize, fields.byte()?, fields.word()?, fields.bytes()?))
            };
            assert_eq!(read(&packet).unwrap(), (packet.len() - 4, 9, number, &text[..]));
            assert!(read(&packet[..random.usize(..packet.len())]).is_err());
        }
    }
}
