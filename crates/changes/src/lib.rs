//! What a sandbox has changed, read from its layers by a process outside it. Internal.
//!
//! Nothing is mounted: [`layers`] looks names up as overlayfs does. Every entry is opened from its own folder and never
//! through a symlink, so a sandbox that runs meanwhile cannot lead the reader elsewhere.
#![forbid(unsafe_code)]

mod blobs;
mod commits;
mod export;
mod layers;
mod patch;
mod review;
mod walk;

use std::fs::File;
use std::io;
use std::path::PathBuf;

pub use blobs::{Blob, Blobs};
pub use export::Seen;
pub use patch::write_patch;
pub use review::{Found, MAX_CHANGES};
use serde::{Deserialize, Serialize};

/// One of a sandbox's overlays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    /// Where the sandbox has it.
    pub at: PathBuf,
    /// Below the working folder. Without one, the lower layers count as all new.
    pub upper: Option<PathBuf>,
    /// Topmost first.
    pub lower: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    /// The first is the one that the others are mounted in.
    pub stacks: Vec<Stack>,
    /// Whether overlayfs keeps its marks in `trusted` attributes, as for the host's root, or in `user` ones.
    pub is_trusted: bool,
    /// Paths in the sandbox at which nothing is read.
    pub hidden: Vec<PathBuf>,
    pub most_bytes: u64,
    pub goal: Goal,
}

#[derive(Serialize, Deserialize)]
pub enum Goal {
    /// Writes the content of the changes below this folder to the output, and then [`Found`] as JSON. Replies with the
    /// offset of that.
    Review(PathBuf),
    /// Replies with [`Found::stamp`] alone.
    Stamp(PathBuf),
    /// Writes the first stack's changes as an archive.
    Export(Seen),
    /// Fails where an export of any stack would, without reading a file.
    Rehearse,
}

impl Task {
    pub fn perform(&self, output: File) -> io::Result<String> {
        match &self.goal {
            Goal::Review(folder) => review::write(self, folder, output).map(|offset| offset.to_string()),
            Goal::Stamp(folder) => review::stamp(self, folder),
            Goal::Rehearse => {
                self.stacks.iter().try_for_each(|stack| export::write(self, stack, None)).map(|()| String::new())
            }
            Goal::Export(seen) => {
                export::write(self, self.stacks.first().ok_or(io::ErrorKind::NotFound)?, Some((*seen, output)))
                    .map(|()| String::new())
            }
        }
    }
}

fn too_large(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, what.into())
}
