//! Between streams, pipes, and code that blocks.

use std::io::{self, BufWriter, PipeReader, PipeWriter, Read, Write};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::ByteStream;

const CHUNK: usize = 256 * 1024;

/// Make it on the runtime, and read it off it.
pub fn reader(stream: ByteStream) -> impl Read + Send {
    SyncIoBridge::new(StreamReader::new(stream.map_err(io::Error::other)))
}

pub struct Sink(mpsc::Sender<Result<Bytes>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `write` writes on a thread of its own, and then its error, if it has one.
pub fn stream_of(write: impl FnOnce(&mut BufWriter<Sink>) -> Result<()> + Send + 'static) -> ByteStream {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut output = BufWriter::with_capacity(CHUNK, Sink(sender.clone()));
        if let Err(error) = write(&mut output).and_then(|()| output.flush().map_err(Error::internal)) {
            let _ = (output.into_parts(), sender.blocking_send(Err(error)));
        }
    });
    stream::poll_fn(move |context| chunks.poll_recv(context)).boxed()
}

/// Runs both at once, at the ends of a pipe.
pub fn piped<W: Send, R>(
    write: impl FnOnce(PipeWriter) -> W + Send,
    read: impl FnOnce(PipeReader) -> R,
) -> Result<(W, R)> {
    let (reader, writer) = io::pipe().map_err(Error::internal)?;
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, 4 * CHUNK);
    std::thread::scope(|scope| {
        let (writing, read) = (scope.spawn(|| write(writer)), read(reader));
        Ok((writing.join().map_err(|_| Error::internal("writing a layer failed"))?, read))
    })
}
