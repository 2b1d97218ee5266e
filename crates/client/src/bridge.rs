//! Between code that blocks, on a thread of its own, and the body of a request or reply.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use futures_util::stream;
use stockade_api::{Code, Error};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinHandle;

use crate::transport::Body;

const QUEUED: usize = 4;

#[derive(Clone)]
pub struct Writer(Sender<io::Result<Bytes>>);

/// A body, and what writes it.
pub fn body() -> (Writer, Body) {
    let (sender, mut chunks) = mpsc::channel(QUEUED);
    (Writer(sender), Body::stream(stream::poll_fn(move |context| chunks.poll_recv(context))))
}

impl Writer {
    /// Breaks the request off, so that a part is never taken for the whole.
    pub fn fail(&self) {
        let _ = self.0.blocking_send(Err(io::Error::other("the upload failed")));
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Why a request failed. If its writer broke it off, that is the writer's error, as `explain` puts it.
pub async fn cause(error: Error, writing: JoinHandle<io::Result<()>>, explain: fn(io::Error) -> Error) -> Error {
    if error.code != Code::Unreachable {
        return error;
    }
    match writing.await {
        Ok(Err(cause)) if cause.kind() != io::ErrorKind::BrokenPipe => explain(cause),
        _ => error,
    }
}

/// Reads what is sent to it, until the sender is dropped.
pub struct Reader(Receiver<Bytes>, Bytes);

pub fn reader() -> (Sender<Bytes>, Reader) {
    let (sender, chunks) = mpsc::channel(QUEUED);
    (sender, Reader(chunks, Bytes::new()))
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            let Some(chunk) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = chunk;
        }
        (&mut self.1).reader().read(buffer)
    }
}
