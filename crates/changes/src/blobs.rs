//! The content that a review keeps, one piece after another in one file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use stockade_api::{FileMode, FileVersion};

use crate::layers::Node;

/// A longer file counts as binary, and only this much of it is searched for secrets.
const MAX_TEXT: u64 = 8 << 20;

/// By their SHA-256.
#[derive(Default, Serialize, Deserialize)]
pub struct Blobs(BTreeMap<String, Blob>);

#[derive(Serialize, Deserialize)]
pub struct Blob {
    /// Absent for old content that no patch needs.
    offset: Option<u64>,
    pub size: u64,
    pub git_id: String,
    pub is_text: bool,
}

impl Blobs {
    pub fn get(&self, sha256: &str) -> io::Result<&Blob> {
        self.0.get(sha256).ok_or_else(|| io::Error::other("the review lacks a file's content"))
    }
}

impl Blob {
    pub fn open<'a>(&self, file: &'a File) -> io::Result<impl Read + use<'a>> {
        struct At<'a>(&'a File, u64);
        impl Read for At<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)
            }
        }
        Ok(At(file, self.offset.ok_or_else(|| io::Error::other("the review did not keep this content"))?)
            .take(self.size))
    }
}

pub struct Keeper {
    pub output: BufWriter<File>,
    pub written: u64,
    pub most: u64,
    pub blobs: Blobs,
}

pub fn mode_of(node: &Node) -> Option<(FileMode, bool)> {
    let (kind, bits) = (node.metadata.file_type(), node.metadata.mode());
    let mode = if bits & 0o100 == 0 { FileMode::Plain } else { FileMode::Executable };
    kind.is_symlink().then_some((FileMode::Symlink, false)).or(kind.is_file().then_some((mode, bits & 0o6000 != 0)))
}

impl Keeper {
    /// Gives the start of the content too. Unless it `is_new`, only text is kept.
    pub fn add(&mut self, node: &Node, is_new: bool) -> io::Result<Option<(FileVersion, Vec<u8>)>> {
        let (Some((mode, setuid)), size) = (mode_of(node), node.metadata.len()) else { return Ok(None) };
        if is_new && self.written.saturating_add(size) > self.most {
            return Err(crate::too_large(format!("the changes come to more than {} MiB", self.most >> 20)));
        }
        let (mut content, mut start) = (node.open()?.take(size), Vec::with_capacity(size.min(MAX_TEXT) as usize));
        content.by_ref().take(MAX_TEXT).read_to_end(&mut start)?;
        let is_text = size <= MAX_TEXT && !start.contains(&0);
        let offset = (is_new || is_text).then_some(self.written);
        let (mut sha256, mut git_id) = (Sha256::new(), Sha1::new_with_prefix(format!("blob {size}\0")));
        let (mut piece, mut rest, mut total) = (&start[..], vec![0; if size > MAX_TEXT { 1 << 18 } else { 0 }], 0);
        while !piece.is_empty() {
            sha256.update(piece);
            git_id.update(piece);
            offset.map(|_| self.output.write_all(piece)).transpose()?;
            total += piece.len() as u64;
            let count = content.read(&mut rest)?;
            piece = &rest[..count];
        }
        if total != size {
            return Err(io::Error::other("it changed while it was being read"));
        }
        self.written += offset.map_or(0, |_| size);
        let (sha256, git_id) = (hex::encode(sha256.finalize()), hex::encode(git_id.finalize()));
        if offset.is_some() || !self.blobs.0.contains_key(&sha256) {
            self.blobs.0.insert(sha256.clone(), Blob { offset, size, git_id, is_text });
        }
        Ok(Some((FileVersion { mode, size_bytes: size, sha256, setuid }, start)))
    }
}

/// Whether git would see no difference, and neither has gained or lost a setuid bit.
pub fn are_alike(old: Option<&Node>, new: Option<&Node>) -> io::Result<bool> {
    let (Some(old), Some(new)) = (old, new) else { return Ok(old.is_none() && new.is_none()) };
    if (mode_of(old), old.metadata.len()) != (mode_of(new), new.metadata.len()) {
        return Ok(false);
    }
    let (mut sides, mut pieces) = ([old.open()?, new.open()?], [Vec::new(), Vec::new()]);
    loop {
        for (side, piece) in sides.iter_mut().zip(&mut pieces) {
            piece.clear();
            side.take(1 << 18).read_to_end(piece)?;
        }
        if pieces[0] != pieces[1] || pieces[0].is_empty() {
            return Ok(pieces[0] == pieces[1]);
        }
    }
}
