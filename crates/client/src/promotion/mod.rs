//! Writes a review's changes to a folder of the user's, or its commits to a repository.

mod branch;
mod folder;
mod hazards;
mod journal;
mod plan;

use std::io;
use std::path::Path;

pub use branch::Repository;
use folder::Folder;
use plan::Plan;
use stockade_api::{ChangedFile, Code, Error, Result, Review};

use crate::{Reply, bridge};

/// Nobody else promotes to it while this exists.
pub struct Destination {
    folder: Folder,
    plan: Plan,
    /// An earlier promotion had been cut short, and has been undone.
    pub was_mended: bool,
}

fn unwritten(error: io::Error) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => ours,
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            Error::new(Code::DiskFull, format!("nothing was promoted: {error}"), "free some space, and promote again")
        }
        Err(error) => Error::invalid(format!("nothing was promoted: {error}"), "check the folder, and promote again"),
    }
}

/// Has `work` read the reply, on a thread of its own.
async fn consume<T: Send + 'static>(
    mut reply: Reply,
    work: impl FnOnce(bridge::Reader) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, content) = bridge::reader();
    let working = tokio::task::spawn_blocking(move || work(content));
    let pass = async move {
        while let Some(chunk) = reply.chunk().await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let passed: Result<()> = pass.await;
    working.await.map_err(Error::internal)?.map_err(|error| passed.err().unwrap_or_else(|| unwritten(error)))
}

impl Destination {
    /// It is made if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Folder::open(path).map_err(unwritten)?;
        Ok(Self { was_mended: journal::mend(&folder).map_err(unwritten)?, folder, plan: Plan::default() })
    }

    /// The review, with all that is held back from this folder.
    pub fn judge(&self, mut review: Review) -> Review {
        hazards::hold_more(&self.folder.path, &mut review);
        review
    }

    /// Fails at a conflict.
    pub fn plan(&mut self, changes: &[&ChangedFile]) -> Result<()> {
        self.plan = Plan::draw(&self.folder, changes).map_err(unwritten)?;
        Ok(())
    }

    /// Carries the plan out, wholly and flushed, or not at all.
    pub async fn apply(self, content: Reply) -> Result<()> {
        consume(content, move |content| journal::apply(&self.folder, &self.plan, content)).await
    }
}
