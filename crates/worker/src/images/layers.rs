//! Stacks layers. Their archives are read by a process whose root is the stack, never by the server.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use stockade_api::{Code, Error, Result};
use stockade_image::inside::{Task, Usage};
use stockade_image::{Digest, Hashing, bad_image, decompressed};
use stockade_runtime::View;

use super::{Draft, Hold, Images, LAYER_RECORD, LayerRecord, VERSION, failed};

const MAX_LAYERS: usize = 256;
const CHUNK: usize = 256 * 1024;
/// What an entry may take in an archive beside its content.
const ENTRY_OVERHEAD: u64 = 4096;

/// Lowest first.
#[derive(Clone, Default)]
pub struct Stack {
    pub keys: Vec<Digest>,
    pub usage: Usage,
    holds: Vec<Hold>,
}

pub fn check_count(layers: usize) -> Result<()> {
    let message = || format!("the image has {layers} layers, over the limit of {MAX_LAYERS}");
    (layers <= MAX_LAYERS).then_some(()).ok_or_else(|| Error::new(Code::TooLarge, message(), "squash some of them"))
}

impl Images {
    /// What a layer does depends on those below it, and how its owners are stored on the server's user.
    pub(super) fn key(&self, below: Option<&Digest>, diff_id: &Digest) -> Digest {
        Digest::of(serde_json::json!([self.owners, below, diff_id]).to_string())
    }

    /// Adds a layer that is stored, and says whether it was.
    pub(super) fn push_stored(&self, stack: &mut Stack, diff_id: &Digest) -> Result<bool> {
        let key = self.key(stack.keys.last(), diff_id);
        stack.holds.push(self.hold(&key));
        let Some(usage) = self.usage(&key) else { return Ok(false) };
        stack.keys.push(key);
        stack.usage = Usage { bytes: stack.usage.bytes + usage.bytes, entries: stack.usage.entries + usage.entries };
        let fits = stack.usage.bytes <= self.settings.max_bytes && stack.usage.entries <= self.settings.max_entries;
        check_count(stack.keys.len()).and(fits.then_some(true).ok_or_else(|| self.too_large()))
    }

    /// Adds the layer in `archive`. That is read even if the layer is stored, since to name one is not to have it.
    pub(super) fn push(&self, stack: &mut Stack, diff_id: &Digest, archive: impl Read + Send) -> Result<()> {
        if self.push_stored(stack, diff_id)? {
            return self.feed(archive, diff_id, None);
        }
        let (max_bytes, max_entries, draft) = (self.settings.max_bytes, self.settings.max_entries, self.draft()?);
        let most = Usage {
            bytes: max_bytes.saturating_sub(stack.usage.bytes),
            entries: max_entries.saturating_sub(stack.usage.entries),
        };
        let task = Task::Unpack { owners: self.owners, most };
        let usage = self.write_layer(&stack.keys, &draft, &task, |pipe| self.feed(archive, diff_id, Some(pipe)))?;
        let record = serde_json::to_vec(&LayerRecord { version: VERSION, usage }).map_err(Error::internal)?;
        let dir = self.layer_dir(&self.key(stack.keys.last(), diff_id));
        std::fs::write(draft.path.join(LAYER_RECORD), record).and_then(|()| draft.publish(&dir)).map_err(failed)?;
        self.push_stored(stack, diff_id).map(drop)
    }

    /// Has the task work over `below`, while `feed` writes its input.
    pub(super) fn write_layer<T: DeserializeOwned>(
        &self,
        below: &[Digest],
        draft: &Draft,
        task: &Task,
        feed: impl FnOnce(PipeWriter) -> Result<()> + Send,
    ) -> Result<T> {
        let (reader, writer) = io::pipe().map_err(Error::internal)?;
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, 4 * CHUNK);
        let (fed, reply) = std::thread::scope(|scope| {
            let feeding = scope.spawn(|| feed(writer));
            let reply = self.visit(below, draft, task, reader.into());
            (feeding.join().unwrap_or_else(|_| Err(Error::internal("reading a layer failed"))), reply)
        });
        fed.and(reply)
    }

    pub(super) fn visit<T: DeserializeOwned>(
        &self,
        layers: &[Digest],
        draft: &Draft,
        task: &Task,
        pipe: OwnedFd,
    ) -> Result<T> {
        let layers: Vec<PathBuf> = layers.iter().rev().map(|key| Path::new(key.digits()).join("files")).collect();
        let view = View { base: self.dir.join("layers"), layers, draft: draft.path.clone() };
        let reply = self.runtime.visit(view, serde_json::to_string(task).map_err(Error::internal)?, pipe);
        let reply = reply.map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull => failed(error),
            io::ErrorKind::FileTooLarge => self.too_large(),
            _ => bad_image(error),
        })?;
        serde_json::from_str(&reply).map_err(Error::internal)
    }

    /// Reads all of it even if the pipe's reader has given up, since a wrong digest explains any other fault.
    fn feed(&self, archive: impl Read + Send, diff_id: &Digest, mut pipe: Option<PipeWriter>) -> Result<()> {
        let damaged = |error| bad_image(format_args!("layer {diff_id} is damaged: {error}"));
        let (mut archive, mut buffer) = (Hashing::new(decompressed(archive).map_err(damaged)?), vec![0; CHUNK]);
        let mut left = self.settings.max_bytes.saturating_add(self.settings.max_entries.saturating_mul(ENTRY_OVERHEAD));
        while let count @ 1.. = archive.read(&mut buffer).map_err(damaged)? {
            left = left.checked_sub(count as u64).ok_or_else(|| self.too_large())?;
            pipe.take_if(|pipe| pipe.write_all(&buffer[..count]).is_err());
            pipe.iter().try_for_each(|_| self.require_space())?;
        }
        if archive.finish() != *diff_id {
            return Err(bad_image(format_args!("the content of layer {diff_id} has another digest")));
        }
        // Some tools end a layer without its padding and trailer.
        let _ = pipe.map(|mut pipe| pipe.write_all(&[0; 3 * 512]));
        Ok(())
    }
}
