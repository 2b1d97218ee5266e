//! Moves bytes one way between two connections.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use bytes::BufMut;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::meter::Way;

/// A program that has ended its side may as well have gone, so from then on the other may be silent only this long.
const SILENCE: Duration = Duration::from_secs(60);
const BUFFER: usize = 16 * 1024;
const PIPE: usize = 512 * 1024;
/// Each takes two descriptors. A connection that gets none goes on with its buffer.
static PIPES: Semaphore = Semaphore::const_new(64);

/// Lets bulk pass inside the kernel, without being copied.
struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _place: SemaphorePermit<'static>,
}

/// Once `hurry` is notified, `from` may no longer be silent for long.
pub async fn pump(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    (connection, way): (&Connection, Way),
    mut hurry: Option<&Notify>,
) -> io::Result<()> {
    let (mut buffer, mut pipe, mut patience) = (Vec::with_capacity(BUFFER), None::<Pipe>, Duration::MAX);
    loop {
        tokio::select! {
            readable = timeout(patience, from.readable()) => readable??,
            Some(()) = async { hurry?.notified().await; Some(()) } => (hurry, patience) = (None, SILENCE),
        }
        let most = connection.allowance(way)?;
        let read = match &pipe {
            Some(pipe) => pipe.fill(from.as_ref(), most),
            None => from.try_read_buf(&mut (&mut buffer).limit(most)),
        };
        if let Some(until) = read.as_ref().ok().and_then(|count| connection.charge(way, *count)) {
            tokio::time::sleep_until(until).await;
        }
        match (read, &pipe) {
            (Ok(0), _) => return to.shutdown().await,
            (Ok(count), Some(pipe)) => pipe.drain(to.as_ref(), count).await?,
            (Ok(count), None) => {
                to.write_all(&buffer).await?;
                buffer.clear();
                pipe = (count >= BUFFER).then(Pipe::new).flatten();
            }
            (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {}
            (Err(error), _) if error.kind() == io::ErrorKind::Unsupported => pipe = None,
            (Err(error), _) => return Err(error),
        }
        // None of these calls yields while there are bytes, and other sandboxes share the thread.
        tokio::task::consume_budget().await;
    }
}

impl Pipe {
    fn new() -> Option<Self> {
        let place = PIPES.try_acquire().ok()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        fcntl_setpipe_size(&writer, PIPE).ok().map(|_| Self { reader, writer, _place: place })
    }

    /// It must be empty, so that only the connection can have nothing to give.
    fn fill(&self, from: &TcpStream, most: usize) -> io::Result<usize> {
        from.try_io(Interest::READABLE, || {
            match splice(from, None, &self.writer, None, most.min(PIPE), SpliceFlags::NONBLOCK) {
                // It stops at urgent data as if nothing came after.
                Ok(0) | Err(Errno::AGAIN) => match recv(from, &mut [0], RecvFlags::PEEK)? {
                    (0, _) => Ok(0),
                    _ => Err(io::ErrorKind::Unsupported.into()),
                },
                moved => Ok(moved?),
            }
        })
    }

    async fn drain(&self, to: &TcpStream, mut left: usize) -> io::Result<()> {
        while left > 0 {
            left -= to
                .async_io(Interest::WRITABLE, || Ok(splice(&self.reader, None, to, None, left, SpliceFlags::NONBLOCK)?))
                .await?;
        }
        Ok(())
    }
}
