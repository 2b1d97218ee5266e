//! Stacks layers. Their archives are read by a process whose root is the stack, never by the server.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_api::{Code, Error, Result};
use stockade_image::inside::{Place, Task, Usage};
use stockade_image::{Digest, Hashing, bad_image, decompressed};
use stockade_runtime::{View, Visited};

use super::{Draft, Hold, ImageSettings, Images, LAYER_RECORD, LayerRecord, VERSION, failed};
use crate::pipes::piped;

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
    pub(super) fn key(&self, below: &Stack, content: impl Serialize) -> Digest {
        Digest::of(serde_json::json!([self.owners, below.keys.last(), content]).to_string())
    }

    pub(super) fn stack(&self, keys: &[Digest]) -> Result<Stack> {
        let mut stack = Stack::default();
        for key in keys {
            if !self.push_stored(&mut stack, key.clone())? {
                return Err(Error::internal(format_args!("layer {key} is gone")));
            }
        }
        Ok(stack)
    }

    /// Adds a layer that is stored, and says whether it was.
    pub(super) fn push_stored(&self, stack: &mut Stack, key: Digest) -> Result<bool> {
        stack.holds.push(self.hold(&key));
        let Some(usage) = self.usage(&key) else { return Ok(false) };
        stack.keys.push(key);
        stack.usage = Usage { bytes: stack.usage.bytes + usage.bytes, entries: stack.usage.entries + usage.entries };
        let fits = stack.usage.bytes <= self.settings.max_bytes && stack.usage.entries <= self.settings.max_entries;
        check_count(stack.keys.len()).and(fits.then_some(true).ok_or_else(|| self.too_large()))
    }

    /// Adds the layer in `archive`. That is read even if the layer is stored, since to name one is not to have it.
    pub(super) fn push(&self, stack: &mut Stack, diff_id: &Digest, archive: impl Read + Send) -> Result<()> {
        let check = |found: Digest| match found == *diff_id {
            true => Ok(found),
            false => Err(bad_image(format_args!("the content of layer {diff_id} has another digest"))),
        };
        match self.push_stored(stack, self.key(stack, diff_id))? {
            true => self.feed(archive, None).and_then(check).map(drop),
            false => self.push_new(stack, None, |pipe| self.feed(archive, Some(pipe)).and_then(check)),
        }
    }

    /// Adds what `feed` writes and gives the digest of: a selection for `place`, or without that a layer's archive.
    pub(super) fn push_new(
        &self,
        stack: &mut Stack,
        place: Option<&Place>,
        feed: impl FnOnce(PipeWriter) -> Result<Digest> + Send,
    ) -> Result<()> {
        let (owners, ImageSettings { max_bytes, max_entries, .. }) = (self.owners, &self.settings);
        let most = Usage {
            bytes: max_bytes.saturating_sub(stack.usage.bytes),
            entries: max_entries.saturating_sub(stack.usage.entries),
        };
        let task = place.cloned().map_or(Task::Unpack { owners, most }, |place| Task::Place { owners, most, place });
        let draft = self.draft()?;
        let (content, usage) = self.write_layer(&stack.keys, &draft, &task, feed)?;
        let key = place.map_or_else(|| self.key(stack, &content), |place| self.key(stack, (&content, place)));
        let (_hold, dir) = (self.hold(&key), self.layer_dir(&key));
        let record = serde_json::to_vec(&LayerRecord { version: VERSION, usage }).map_err(Error::internal)?;
        std::fs::write(draft.path.join(LAYER_RECORD), record).and_then(|()| draft.publish(&dir)).map_err(failed)?;
        self.push_stored(stack, key).map(drop)
    }

    /// Has the task work over `below`, while `feed` writes its input.
    pub(super) fn write_layer<F: Send, T: DeserializeOwned>(
        &self,
        below: &[Digest],
        draft: &Draft,
        task: &Task,
        feed: impl FnOnce(PipeWriter) -> Result<F> + Send,
    ) -> Result<(F, T)> {
        let (fed, reply) = piped(feed, |pipe| self.visit(self.view(below, draft), task, pipe.into()))?;
        Ok((fed?, reply?))
    }

    pub(super) fn view(&self, layers: &[Digest], draft: &Draft) -> Visited {
        let layers = layers.iter().rev().map(|key| Path::new(key.digits()).join("files")).collect();
        Visited::Layers(View { base: self.dir.join("layers"), layers, draft: draft.path.clone() })
    }

    pub(super) fn visit<T: DeserializeOwned>(&self, root: Visited, task: &Task, pipe: OwnedFd) -> Result<T> {
        let reply = self.runtime.visit(root, serde_json::to_string(task).map_err(Error::internal)?, pipe);
        let reply = reply.map_err(|error| match (error.kind(), task) {
            (io::ErrorKind::StorageFull, _) => failed(error),
            (io::ErrorKind::FileTooLarge, _) => self.too_large(),
            (_, Task::Unpack { .. } | Task::Fit { .. }) => bad_image(error),
            _ => {
                let message = format!("{:.500}", error.to_string().replace(char::is_control, " "));
                Error::new(
                    Code::BuildFailed,
                    message,
                    if matches!(task, Task::Select { .. }) {
                        "check the path, and what .dockerignore leaves out"
                    } else {
                        "change the step"
                    },
                )
            }
        })?;
        serde_json::from_str(&reply).map_err(Error::internal)
    }

    /// Gives the archive's digest. Reads all of it even if the pipe's reader has given up, since a wrong digest explains
    /// any other fault.
    pub(super) fn feed(&self, archive: impl Read, mut pipe: Option<PipeWriter>) -> Result<Digest> {
        let damaged = |error| bad_image(format_args!("a layer is damaged: {error}"));
        let mut archive = Hashing::new(decompressed(archive).map_err(damaged)?);
        self.pour(&mut archive, damaged, |bytes| {
            pipe.take_if(|pipe| pipe.write_all(bytes).is_err());
            Ok(())
        })?;
        // Some tools end a layer without its padding and trailer.
        let _ = pipe.map(|mut pipe| pipe.write_all(&[0; 3 * 512]));
        Ok(archive.finish())
    }

    /// Into a spool, which is then read from its start.
    pub(super) fn keep(&self, content: impl Read, unreadable: impl Fn(io::Error) -> Error) -> Result<File> {
        let mut spool = self.spool()?;
        self.pour(content, unreadable, |bytes| spool.write_all(bytes))?;
        spool.rewind().map(|()| spool).map_err(failed)
    }

    /// Stops at more than an image's archive may have, and when the disk runs short.
    fn pour(
        &self,
        mut content: impl Read,
        unreadable: impl Fn(io::Error) -> Error,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; CHUNK];
        let mut left = self.settings.max_bytes.saturating_add(self.settings.max_entries.saturating_mul(ENTRY_OVERHEAD));
        while let count @ 1.. = content.read(&mut buffer).map_err(&unreadable)? {
            left = left.checked_sub(count as u64).ok_or_else(|| self.too_large())?;
            self.require_space().and_then(|()| write(&buffer[..count]).map_err(failed))?;
        }
        Ok(())
    }
}
