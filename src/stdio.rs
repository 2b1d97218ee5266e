//! This process's standard streams, unbuffered. A parent may have left them non-blocking, and that is not ours to change.

use std::io;
use std::os::fd::BorrowedFd;

use bytes::Bytes;
use futures_util::{Stream, stream};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

fn when_ready(
    fd: BorrowedFd,
    ready: PollFlags,
    mut attempt: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&fd, ready)], None)),
            result => return Ok(result?),
        }
    }
}

/// Standard input, to its end. A failure to read ends it too, and goes to `failed` first.
pub fn input(failed: impl FnOnce(io::Error) + Send + 'static) -> impl Stream<Item = io::Result<Bytes>> {
    let (sender, mut chunks) = tokio::sync::mpsc::channel(2);
    std::thread::spawn(move || {
        let (stdin, mut buffer) = (rustix::stdio::stdin(), vec![0; 1 << 16]);
        loop {
            match when_ready(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..])) {
                Ok(count)
                    if count > 0 && sender.blocking_send(Ok(Bytes::copy_from_slice(&buffer[..count]))).is_ok() => {}
                Ok(_) => return,
                Err(error) => {
                    failed(error);
                    // An error rather than the end, so that the command does not take a part for the whole.
                    return drop(sender.blocking_send(Err(io::ErrorKind::Other.into())));
                }
            }
        }
    });
    stream::poll_fn(move |context| chunks.poll_recv(context))
}

pub async fn write_all(fd: BorrowedFd<'static>, bytes: Bytes) -> io::Result<()> {
    let write = move || {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            rest = &rest[when_ready(fd, PollFlags::OUT, || rustix::io::write(fd, rest))?..];
        }
        Ok(())
    };
    tokio::task::spawn_blocking(write).await?
}
