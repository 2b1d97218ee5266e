//! Writes an overlay's changes as an archive that needs none of overlayfs's marks to be understood.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_archive::{Packer, TRAILER, put_removal};

use crate::Task;
use crate::layers::{Folder, Node};
use crate::walk::{Visitor, walk};

const USER: u32 = 1000;

/// The owners that a sandbox sees for those on its disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Seen {
    Same,
    /// 0 is `user`, and those below `user` are one higher.
    Shifted,
    /// It has only these.
    All(u32, u32),
}

impl Seen {
    fn ids(self, file: &Metadata) -> (u32, u32) {
        let shifted = |id| if id == 0 { USER } else { id - u32::from(id <= USER) };
        match self {
            Self::Same => (file.uid(), file.gid()),
            Self::Shifted => (shifted(file.uid()), shifted(file.gid())),
            Self::All(uid, gid) => (uid, gid),
        }
    }
}

struct Exporter<'a> {
    packer: Packer<'a>,
    output: BufWriter<File>,
    hidden: Vec<&'a Path>,
    left: u64,
}

impl Visitor for Exporter<'_> {
    fn entry(&mut self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<bool> {
        let is_packed =
            |kind: std::fs::FileType| kind.is_dir() || kind.is_file() || kind.is_symlink() || kind.is_fifo();
        if self.hidden.contains(&path) {
            return Ok(false);
        }
        let Some(new) = new.filter(|node| is_packed(node.metadata.file_type())) else {
            return old.map_or(Ok(()), |_| put_removal(&mut self.output, path)).map(|()| false);
        };
        let size = if new.metadata.is_file() { new.metadata.len() / new.metadata.nlink().max(1) } else { 0 };
        self.left = self
            .left
            .checked_sub(size)
            .ok_or_else(|| crate::too_large("its files, with their holes filled, are larger than its disk"))?;
        if old.map(Node::identity) != Some(new.identity()) {
            self.packer.put(&mut self.output, &new.path, path, &new.metadata)?;
        }
        Ok(new.metadata.is_dir())
    }
}

pub fn write(task: &Task, seen: Seen, output: File) -> io::Result<()> {
    let stack = task.stacks.first().ok_or(io::ErrorKind::NotFound)?;
    let (ids, output) = (|file: &Metadata| seen.ids(file), BufWriter::with_capacity(1 << 18, output));
    let hidden = task.hidden.iter().filter_map(|path| path.strip_prefix(&stack.at).ok()).collect();
    let mut exporter = Exporter { packer: Packer::new(Some(&ids)), output, hidden, left: task.most_bytes };
    let (old, new) = Folder::tops(stack, task.is_trusted)?;
    walk(old.as_ref(), Some(&new), "".as_ref(), &mut exporter)?;
    exporter.output.write_all(&TRAILER).and_then(|()| exporter.output.flush())
}
