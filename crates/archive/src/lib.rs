//! Folders as tar archives, and back, for the client and the agent alike. Internal.
#![forbid(unsafe_code)]

mod entries;
mod pack;
mod unpack;
mod write;

use std::io;
use std::path::Path;

pub use entries::{Entry, each_entry, parts_below_root};
pub use pack::Source;
pub use unpack::Target;
pub use write::{Packer, TRAILER, put_content, put_removal};

/// Starts the name of a file that is being written, and takes its real name once it is whole.
pub const DRAFT_PREFIX: &str = ".stockade-draft-";
/// Ends the name of a draft that replaces no file.
pub const NEW_DRAFT_SUFFIX: &str = "-new";

/// The size of one read or write.
const CHUNK: usize = 256 * 1024;

pub fn draft_name(is_new: bool) -> String {
    let nanos = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{DRAFT_PREFIX}{}-{nanos:x}{}", std::process::id(), if is_new { NEW_DRAFT_SUFFIX } else { "" })
}

/// Names the path in an error, and keeps its kind.
fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{path:?}: {error}"))
    }
}

/// Like `io::copy`, in larger steps.
pub fn copy(mut from: impl io::Read, to: &mut impl io::Write) -> io::Result<u64> {
    let (mut buffer, mut total) = (vec![0; 4096], 0);
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok(total),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            count => count?,
        };
        to.write_all(&buffer[..count])?;
        total += count as u64;
        if total >= 4096 {
            buffer.resize(CHUNK, 0);
        }
    }
}
