//! `wasi:filesystem/types`, on the isolate's own files.

use std::time::Duration;

use wasmtime::{Caller, Result};

use super::{Arguments, Handle, halves, list};
use crate::inside::files::{Fault, NodeId, now, require_changeable, resolve};
use crate::inside::{Guest, Host};

const WRITE: u8 = 2;
/// To read, to write, and to change what is in a folder.
pub const ALL_RIGHTS: u8 = 1 | WRITE | 32;
const CREATE: u32 = 1;
const ONLY_FOLDER: u32 = 2;
const EXCLUSIVE: u32 = 4;
const TRUNCATE: u32 = 8;

enum Reply {
    Nothing,
    Flags(u8),
    Opened(Handle),
    /// Of a record that is aligned to 8 bytes.
    Longs(Vec<u64>),
    /// And whether that was the end.
    Bytes(Vec<u8>, bool),
    Entry(Option<(u32, String)>),
}

pub fn perform(guest: &mut Caller<Host>, name: &str, it: &Arguments) -> Result<()> {
    let name = name.rsplit('.').next().unwrap_or_default();
    // Where its strings or bytes are among the arguments, and how far behind the case an error goes.
    let (lists, error_at): (&[usize], _) = match name {
        "create-directory-at" | "remove-directory-at" | "unlink-file-at" => (&[1], 1),
        "set-times-at" => (&[2], 1),
        "rename-at" => (&[1, 4], 1),
        "open-at" => (&[2], 4),
        "readlink-at" => (&[1], 4),
        "read" | "read-directory" | "read-directory-entry" => (&[], 4),
        "read-via-stream" | "write-via-stream" | "append-via-stream" => (&[], 4),
        "stat-at" | "metadata-hash-at" => (&[2], 8),
        "write" => (&[1], 8),
        "stat" | "metadata-hash" => (&[], 8),
        _ => (&[], 1),
    };
    let lists = lists.iter().map(|&at| Ok(guest.bytes(it.word(at), it.word(at + 1))?.to_vec()));
    let (lists, at) = (lists.collect::<Result<Vec<_>>>()?, it.result());
    let words = match guest.data_mut().on_descriptor(name, it, &lists) {
        Err(fault) => return guest.write(at, &[&[1], &[0; 8][1..error_at], &[fault as u8]].concat()),
        Ok(Reply::Nothing) => return guest.write(at, &[0]),
        Ok(Reply::Flags(flags)) => return guest.write(at, &[0, flags]),
        Ok(Reply::Opened(handle)) => vec![0, guest.data_mut().open(handle)?],
        Ok(Reply::Longs(longs)) => [0].into_iter().chain(longs).flat_map(halves).collect(),
        Ok(Reply::Bytes(bytes, is_end)) => vec![0, list(guest, &bytes)?, bytes.len() as u32, is_end.into()],
        Ok(Reply::Entry(None)) => vec![0, 0],
        Ok(Reply::Entry(Some((kind, name)))) => vec![0, 1, kind, list(guest, name.as_bytes())?, name.len() as u32],
    };
    guest.write_words(at, &words)
}

impl Host {
    fn on_descriptor(&mut self, name: &str, it: &Arguments, lists: &[Vec<u8>]) -> std::result::Result<Reply, Fault> {
        if let Some(Handle::Listing(left)) = self.handles.all.get_mut(&it.word(0)) {
            return Ok(Reply::Entry(left.pop().map(|(name, id)| (self.kind(id), name))));
        }
        let descriptor = |handle| match self.handles.all.get(&handle) {
            Some(Handle::Node { id, path, flags }) => Ok((*id, path.clone(), *flags)),
            _ => Err(Fault::BadHandle),
        };
        let ((mut id, mut path, flags), first) = (descriptor(it.word(0))?, lists.first().map_or(&[][..], |it| it));
        let from = |folder: &str, path: &[u8]| resolve(folder, &format!("./{}", String::from_utf8_lossy(path)));
        if name.ends_with("-at") {
            path = from(&path, first);
        }
        if matches!(name, "stat-at" | "metadata-hash-at" | "set-times-at" | "readlink-at") {
            id = self.files.find(&path)?;
        }
        if matches!(name, "write" | "write-via-stream" | "append-via-stream" | "set-size") && flags & WRITE == 0 {
            return Err(Fault::BadHandle);
        }
        match name {
            "open-at" => return self.open_at(path, it.word(4), it.word(5) as u8).map(Reply::Opened),
            "get-flags" => return Ok(Reply::Flags(flags)),
            "read-via-stream" | "write-via-stream" | "append-via-stream" => {
                let at = (name != "append-via-stream").then(|| it.long(1) as usize);
                return self.files.content(id).map(|_| Reply::Opened(Handle::Stream { id, at }));
            }
            "read" => {
                let rest = self.files.content(id)?.get(it.long(2) as usize..).unwrap_or_default();
                let part = &rest[..rest.len().min(it.long(1) as usize)];
                return Ok(Reply::Bytes(part.into(), part.len() == rest.len()));
            }
            "write" => {
                return self
                    .files
                    .write(id, it.long(3) as usize, first)
                    .map(|()| Reply::Longs(vec![first.len() as u64]));
            }
            "read-directory" => {
                return Ok(Reply::Opened(Handle::Listing(self.files.list(&path)?.into_iter().rev().collect())));
            }
            "stat" | "stat-at" => {
                let (size, time) = (self.files.content(id).map_or(0, <[u8]>::len), self.files.node(id)?.modified);
                let times = [1, time.as_secs(), time.subsec_nanos().into()].repeat(3);
                return Ok(Reply::Longs([vec![self.kind(id).into(), 1, size as u64], times].concat()));
            }
            "metadata-hash" | "metadata-hash-at" => return Ok(Reply::Longs(vec![id.into(), 0])),
            "set-times" | "set-times-at" => {
                let at = if name == "set-times" { 4 } else { 7 };
                let given = Duration::new(it.long(at + 1).min(u32::MAX.into()), it.word(at + 2));
                let node = require_changeable(&path).and_then(|()| self.files.node(id))?;
                node.modified = [node.modified, now(), given][it.word(at).min(2) as usize];
                Ok(())
            }
            "set-size" => self.files.resize(id, it.long(1) as usize),
            "create-directory-at" => self.files.create(&path, true).map(drop),
            "remove-directory-at" | "unlink-file-at" => self.files.remove(&path, name == "remove-directory-at"),
            "rename-at" => {
                let to = from(&descriptor(it.word(3))?.1, lists.last().map_or(&[][..], |it| it));
                self.files.rename(&path, &to)
            }
            "advise" | "sync" | "sync-data" => Ok(()),
            "readlink-at" => Err(Fault::Invalid),
            _ => Err(Fault::Unsupported),
        }
        .map(|()| Reply::Nothing)
    }

    fn open_at(&mut self, path: String, how: u32, flags: u8) -> std::result::Result<Handle, Fault> {
        let id = match self.files.find(&path) {
            Ok(_) if how & (CREATE | EXCLUSIVE) == CREATE | EXCLUSIVE => Err(Fault::Exists),
            Err(_) if how & CREATE != 0 => self.files.create(&path, false),
            found => found,
        }?;
        if how & ONLY_FOLDER != 0 && !self.files.is_folder(id) {
            return Err(Fault::NotFolder);
        }
        if flags & WRITE != 0 || how & TRUNCATE != 0 {
            self.files.content(id).and(require_changeable(&path))?;
        }
        if how & TRUNCATE != 0 {
            self.files.resize(id, 0)?;
        }
        Ok(Handle::Node { id, path, flags })
    }

    /// As WASI numbers them.
    fn kind(&self, id: NodeId) -> u32 {
        if self.files.is_folder(id) { 3 } else { 6 }
    }
}
