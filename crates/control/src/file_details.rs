//! File operations that deal in owners' names and extended attributes.

use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use stockade_api::files::{AtPath, Tree};
use stockade_api::{Code, Error, Result};
use stockade_worker::files::{Change, Details, FileOperation};
use stockade_worker::{ByteStream, json_lines};

use crate::Files;

/// ext4 keeps a file's attributes in one block.
const MAX_ATTRIBUTE_BYTES: usize = 3800;

impl Files {
    /// The operation passes over permissions as root would, and what it makes is still the user's. Anyone who may act as
    /// a user may act as root.
    pub fn privileged(mut self) -> Self {
        self.is_privileged = true;
        self
    }

    pub async fn details(self, at: AtPath) -> Result<Details> {
        self.inspect(at, 0).await.map(|(own, _)| own)
    }

    /// The path itself, and what is below it to that depth.
    pub async fn inspect(self, at: AtPath, depth: u32) -> Result<(Details, Vec<Details>)> {
        let kind = if depth == 0 { "stat_file" } else { "list_files" };
        let mut all = self.lines(kind, at.path, at.user, FileOperation::Inspect { depth }).await?.into_iter();
        Ok((all.next().ok_or_else(|| Error::internal("the sandbox's agent gave an empty reply"))?, all.collect()))
    }

    /// The file has these extended attributes afterwards, and no others.
    pub async fn write_with(self, at: AtPath, attributes: BTreeMap<String, String>, content: ByteStream) -> Result<()> {
        if attributes.iter().map(|(name, value)| 24 + name.len() + value.len()).sum::<usize>() > MAX_ATTRIBUTE_BYTES {
            let message = format!("the file's metadata is over the limit of {MAX_ATTRIBUTE_BYTES} bytes");
            return Err(Error::new(Code::TooLarge, message, "keep it in a file of its own"));
        }
        self.change("write_file", at.path, at.user, FileOperation::Write { mode: None, attributes }, Some(content))
            .await
    }

    pub async fn set_access(self, at: AtPath, uid: Option<u32>, gid: Option<u32>, mode: Option<u32>) -> Result<()> {
        let mode = mode.map(|mode| mode & 0o7777);
        self.change("change_file", at.path, at.user, FileOperation::SetAccess { uid, gid, mode }, None).await
    }

    /// Every change after this returns is reported.
    pub async fn watch_in_detail(self, at: Tree) -> Result<BoxStream<'static, Result<Change>>> {
        let watch = FileOperation::Watch { recursive: at.recursive == Some(true), detailed: true };
        Ok(json_lines(self.open("watch_files", at.path, at.user, watch, None).await?.bytes))
    }
}
