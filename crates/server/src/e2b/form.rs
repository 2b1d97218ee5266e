//! Reads a multipart form in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use futures_util::{StreamExt, stream};
use multer::{Field, Multipart};
use stockade_api::Error;
use stockade_control::ByteStream;

/// Between one part's content and the next's.
const MAX_HEAD_BYTES: usize = 16 << 20;

pub struct Form {
    parts: Multipart<'static>,
    /// What the parser may still take before it gives a part. It holds all of that.
    allowance: Arc<AtomicUsize>,
}

impl Form {
    pub fn new(mut body: ByteStream, boundary: String) -> Self {
        let (allowance, mut has_given) = (Arc::new(AtomicUsize::new(0)), false);
        let left = allowance.clone();
        let paced = stream::poll_fn(move |context| {
            // The parser takes all that is ready, so it is made to wait after each chunk.
            if std::mem::take(&mut has_given) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let chunk = std::task::ready!(body.poll_next_unpin(context));
            let length = chunk.as_ref().and_then(|chunk| chunk.as_ref().ok()).map_or(0, |bytes| bytes.len());
            has_given = true;
            Poll::Ready(match left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(length)) {
                Ok(_) => chunk,
                Err(_) => Some(Err(Error::invalid("a part's head is too long", "check the boundary"))),
            })
        });
        Self { parts: Multipart::new(paced, boundary), allowance }
    }

    /// The part before must have been dropped.
    pub async fn next(&mut self) -> multer::Result<Option<Field<'static>>> {
        self.allowance.store(MAX_HEAD_BYTES, Relaxed);
        let part = self.parts.next_field().await;
        self.allowance.store(usize::MAX, Relaxed);
        part
    }
}
