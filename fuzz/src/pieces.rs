//! Input as a socket or a pipe may divide it.

use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

/// The pieces' lengths follow from the bytes, so that a finding can be repeated.
pub struct Pieces<'a> {
    rest: &'a [u8],
    state: usize,
}

impl<'a> Pieces<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, state: bytes.len() }
    }

    fn up_to(&mut self, most: usize) -> &'a [u8] {
        self.state = (self.state * 31 + usize::from(self.rest.first().copied().unwrap_or(0)) + 1) % 251;
        let length = [1, 1, 2, 3, 7, 61, 300][self.state % 7].min(most).min(self.rest.len());
        self.rest.split_off(..length).unwrap_or_default()
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.up_to(usize::MAX)).filter(|piece| !piece.is_empty())
    }
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.up_to(buffer.len()).read(buffer)
    }
}

impl AsyncRead for Pieces<'_> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        buffer.put_slice(self.up_to(buffer.remaining()));
        Poll::Ready(Ok(()))
    }
}
