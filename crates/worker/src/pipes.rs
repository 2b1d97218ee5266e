//! Between streams, pipes, and code that blocks.

use std::io::{self, BufWriter, PipeReader, PipeWriter, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::ByteStream;

const CHUNK: usize = 256 * 1024;
/// A reader that takes nothing for this long no longer gets to hold a thread.
const STALL: Duration = Duration::from_secs(120);

/// Make it on the runtime, and read it off it.
pub fn reader(stream: ByteStream) -> impl Read + Send {
    SyncIoBridge::new(StreamReader::new(stream.map_err(io::Error::other)))
}

pub struct Sink(mpsc::Sender<Bytes>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.0.send_timeout(Bytes::copy_from_slice(bytes), STALL));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `write` writes on a thread of its own, and then its error, if it has one.
pub fn stream_of(write: impl FnOnce(&mut BufWriter<Sink>) -> Result<()> + Send + 'static) -> ByteStream {
    let ((sender, mut chunks), (failure, failed)) = (mpsc::channel(4), oneshot::channel());
    tokio::task::spawn_blocking(move || {
        let mut output = BufWriter::with_capacity(CHUNK, Sink(sender));
        if let Err(error) = write(&mut output).and_then(|()| output.flush().map_err(Error::internal)) {
            let _ = (output.into_parts(), failure.send(error));
        }
    });
    stream::poll_fn(move |context| chunks.poll_recv(context))
        .map(Ok)
        .chain(stream::once(failed).filter_map(async |it| it.ok().map(Err)))
        .boxed()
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
