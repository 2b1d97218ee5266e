//! This process's standard streams, unbuffered. A parent may have left them non-blocking, and that is not ours to change.

use std::io;
use std::os::fd::BorrowedFd;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use stockade_client::Reply;

pub type Input = BoxStream<'static, io::Result<Bytes>>;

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
pub fn input(failed: impl FnOnce(io::Error) + Send + 'static) -> Input {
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
    stream::poll_fn(move |context| chunks.poll_recv(context)).boxed()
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

/// Copies a reply to standard output. A reader that has had enough is no failure.
pub async fn print_all(mut reply: Reply) -> stockade_api::Result<()> {
    while let Some(chunk) = reply.chunk().await? {
        match write_all(rustix::stdio::stdout(), chunk).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| crate::print::cannot_write(&error))?,
        }
    }
    Ok(())
}

/// Gives standard input to `send`. If it cannot be read, that is the error.
pub async fn send_input<F>(send: impl FnOnce(Input) -> F) -> stockade_api::Result<()>
where
    F: Future<Output = stockade_api::Result<()>>,
{
    let (failure, mut why) = tokio::sync::oneshot::channel();
    let sent = send(input(|error| drop(failure.send(error)))).await;
    why.try_recv().map_or(sent, |error| Err(unreadable(&error)))
}

pub fn unreadable(error: &io::Error) -> stockade_api::Error {
    stockade_api::Error::invalid(format!("cannot read standard input: {error}"), "check where it is redirected from")
}
