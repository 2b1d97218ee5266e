//! Writes an overlay's changes as an archive that needs none of overlayfs's marks to be understood.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_archive::{Packer, TRAILER, put_removal};

use crate::layers::{Folder, Node};
use crate::walk::{Visitor, walk};
use crate::{Stack, Task};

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
    output: Option<BufWriter<File>>,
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
            return old.and(self.output.as_mut()).map_or(Ok(()), |output| put_removal(output, path)).map(|()| false);
        };
        let size = if new.metadata.is_file() { new.metadata.len() / new.metadata.nlink().max(1) } else { 0 };
        self.left = self
            .left
            .checked_sub(size)
            .ok_or_else(|| crate::too_large("its files, with their holes filled, are larger than its disk"))?;
        if let Some(output) = self.output.as_mut().filter(|_| old.map(Node::identity) != Some(new.identity())) {
            self.packer.put(output, &new.path, path, &new.metadata)?;
        }
        Ok(new.metadata.is_dir())
    }
}

pub fn write(task: &Task, stack: &Stack, to: Option<(Seen, File)>) -> io::Result<()> {
    let (seen, output) = to.map(|(seen, file)| (seen, BufWriter::with_capacity(1 << 18, file))).unzip();
    let ids = |file: &Metadata| seen.unwrap_or(Seen::Same).ids(file);
    let hidden = task.hidden.iter().filter_map(|path| path.strip_prefix(&stack.at).ok()).collect();
    let mut exporter = Exporter { packer: Packer::new(Some(&ids)), output, hidden, left: task.most_bytes };
    let (old, new) = Folder::tops(stack, task.is_trusted)?;
    walk(old.as_ref(), Some(&new), "".as_ref(), &mut exporter)?;
    exporter.output.iter_mut().try_for_each(|output| output.write_all(&TRAILER).and_then(|()| output.flush()))
}
