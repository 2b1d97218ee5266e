//! A stream of the link as an ordinary connection, to a port in the sandbox.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use stockade_wire::{Event, MAX_DATA, cost};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::link::{Closed, Input, Item, Stream};

type Sending = Pin<Box<dyn Future<Output = Result<(), Closed>> + Send>>;

pub struct Tunnel {
    stream: Stream,
    /// Nothing once the program has sent its last byte.
    received: Option<Bytes>,
    /// Nothing once it is shut down.
    input: Option<Input>,
    sending: Option<Sending>,
}

impl Tunnel {
    /// The stream must have had its `Started`.
    pub fn new(stream: Stream) -> Self {
        let input = stream.input();
        input.narrow(2 * cost(MAX_DATA));
        Self { stream, received: Some(Bytes::new()), input: Some(input), sending: None }
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.received.as_ref().is_some_and(Bytes::is_empty) {
            self.received = match ready!(self.stream.poll_next(context)) {
                Ok(Item::Stdout(bytes)) => Some(bytes).filter(|bytes| !bytes.is_empty()),
                Ok(Item::Event(Event::Done)) => None,
                _ => return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            };
        }
        if let Some(received) = &mut self.received {
            let count = received.len().min(buffer.remaining());
            buffer.put_slice(&received[..count]);
            received.advance(count);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let input = self.input.clone().ok_or(io::ErrorKind::BrokenPipe)?;
        let part = Bytes::copy_from_slice(&bytes[..bytes.len().min(MAX_DATA)]);
        let count = part.len();
        self.sending = Some(Box::pin(async move { input.write(part).await }));
        if let Poll::Ready(Err(error)) = self.poll_flush(context) {
            return Poll::Ready(Err(error));
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Some(sending) = &mut self.sending else { return Poll::Ready(Ok(())) };
        let sent = ready!(sending.as_mut().poll(context));
        self.sending = None;
        Poll::Ready(sent.map_err(|Closed| io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        self.input.take().into_iter().for_each(Input::end);
        Poll::Ready(Ok(()))
    }
}
