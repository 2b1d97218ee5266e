//! The archive of an export or a backup: a tar of sections. Their lengths are not known beforehand, so each is cut into
//! entries `NAME.000000`, `NAME.000001` and so on. The last section, `sha256`, is the digest of all the others' content.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};
use stockade_archive::{TRAILER, put_content};

const PART: u64 = 4 << 20;
const BLOCK: usize = 512;
const DIGEST: &str = "sha256";

pub struct Writer<W>(W, Sha256);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self(output, Sha256::new())
    }

    pub fn section(&mut self, name: &str, mut content: impl Read) -> io::Result<()> {
        let mut part = Vec::new();
        for index in 0.. {
            part.clear();
            let size = content.by_ref().take(PART).read_to_end(&mut part)? as u64;
            self.1.update(&part);
            put_content(&mut self.0, format!("{name}.{index:06}").as_ref(), 0o600, size, &part[..])?;
            if size < PART {
                break;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let digest = hex::encode(self.1.clone().finalize());
        self.section(DIGEST, digest.as_bytes()).and_then(|()| self.0.write_all(&TRAILER))
    }
}

fn damaged(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// The section and size of a part.
fn parse_header(block: &[u8]) -> io::Result<(String, u64)> {
    let header = tar::Header::from_byte_slice(block);
    let name = String::from_utf8_lossy(&header.path_bytes()).rsplit_once('.').map(|(name, _)| name.to_owned());
    let size = header.size().ok().filter(|size| *size <= PART);
    let part = name
        .zip(size)
        .ok_or_else(|| damaged("it is not an archive that `stockade export` or `stockade backup` wrote"))?;
    // The digest does not cover names.
    let mut summed = header.clone();
    summed.set_cksum();
    (summed.cksum().ok() == header.cksum().ok())
        .then_some(part)
        .ok_or_else(|| damaged("the header of a part is damaged"))
}

/// Nothing until `start` has the whole of it.
pub fn first_part(start: &[u8]) -> io::Result<Option<&[u8]>> {
    let Some((header, rest)) = start.split_at_checked(BLOCK) else { return Ok(None) };
    Ok(rest.get(..parse_header(header)?.1 as usize))
}

/// Reads the current section.
pub struct Reader<R> {
    input: R,
    digest: Sha256,
    part: io::Cursor<Vec<u8>>,
    section: String,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, digest: Sha256::new(), part: io::Cursor::default(), section: String::new() }
    }

    /// Passes over what is left of the last. Gives nothing at the end, if the archive was whole.
    pub fn next_section(&mut self) -> io::Result<Option<String>> {
        io::copy(self, &mut io::sink())?;
        let digest = hex::encode(self.digest.clone().finalize());
        self.section = self.next_part()?;
        match self.section == DIGEST {
            true if self.part.get_ref() == digest.as_bytes() => {
                io::copy(&mut self.input.by_ref().take(PART), &mut io::sink()).map(|_| None)
            }
            true => Err(damaged("its content does not match its digest")),
            false => Ok(Some(self.section.clone())),
        }
    }

    fn next_part(&mut self) -> io::Result<String> {
        let cut_off = |error: io::Error| {
            if error.kind() == io::ErrorKind::UnexpectedEof { damaged("it is cut off") } else { error }
        };
        let mut header = [0; BLOCK];
        self.input.read_exact(&mut header).map_err(cut_off)?;
        let (name, size) = parse_header(&header)?;
        let mut part = vec![0; (size as usize).next_multiple_of(BLOCK)];
        self.input.read_exact(&mut part).map_err(cut_off)?;
        part.truncate(size as usize);
        self.digest.update(&part);
        self.part = io::Cursor::new(part);
        Ok(name)
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Only a section's last part is short.
        if self.part.position() == PART && self.next_part()? != self.section {
            return Err(damaged("a part of it is missing"));
        }
        self.part.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sections(archive: &[u8]) -> io::Result<Vec<(String, Vec<u8>)>> {
        let (mut reader, mut all) = (Reader::new(archive), Vec::new());
        while let Some(name) = reader.next_section()? {
            let mut content = Vec::new();
            reader.read_to_end(&mut content)?;
            all.push((name, content));
        }
        Ok(all)
    }

    #[test]
    fn sections_come_back_whole_or_not_at_all() {
        let sent = [("a.json", 3), ("b", PART), ("c/d", 0), ("e", PART + 1)]
            .map(|(name, size)| (name.to_owned(), vec![7; size as usize]));
        let (mut archive, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
        let mut writer = Writer::new(&mut archive);
        sent.iter().for_each(|(name, content)| writer.section(name, &content[..]).unwrap());
        writer.finish().unwrap();
        assert!(sections(&archive).unwrap() == sent);
        assert_eq!(first_part(&archive).unwrap(), Some(&[7; 3][..]));
        for _ in 0..10 {
            assert!(sections(&archive[..rng.usize(..archive.len() - 1024)]).is_err());
        }
        for at in [0, 2, 2 * BLOCK, 100_000] {
            archive[at] ^= 1;
            assert!(sections(&archive).is_err(), "{at}");
            archive[at] ^= 1;
        }
    }
}
