use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use stockade_wire::{Frame, cost};

use super::Outlet;

/// Input from the host, on its way to a pipe, terminal or socket.
#[derive(Default)]
pub struct Feed {
    /// The host's window bounds this.
    frames: VecDeque<Vec<u8>>,
    written: usize,
    ended: bool,
}

pub enum Fed {
    Pending,
    /// All of it is written.
    Ended,
    /// Nothing reads it any more.
    Broken,
}

impl Feed {
    /// If nothing waits before them, the bytes go to `sink` at once, which saves a copy.
    pub fn push(&mut self, frame: Frame, sink: Option<BorrowedFd>, out: &mut Vec<u8>) {
        if self.frames.is_empty() {
            self.written = sink.and_then(|sink| rustix::io::write(sink, frame.payload).ok()).unwrap_or(0);
            if self.written == frame.payload.len() {
                return Frame::put_credit(out, frame.stream, cost(std::mem::take(&mut self.written)));
            }
        }
        self.frames.push_back(frame.payload.to_vec());
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn has_input(&self) -> bool {
        !self.frames.is_empty()
    }

    pub fn pump(&mut self, sink: Option<BorrowedFd>, outlet: &mut Outlet) -> Fed {
        while let Some(frame) = self.frames.front() {
            match sink.map(|sink| rustix::io::write(sink, &frame[self.written..])) {
                Some(Ok(count)) => self.written += count,
                Some(Err(Errno::AGAIN | Errno::INTR)) => return Fed::Pending,
                Some(Err(_)) | None => return Fed::Broken,
            }
            if self.written == frame.len() {
                self.drop_frame(outlet);
            }
        }
        if self.ended { Fed::Ended } else { Fed::Pending }
    }

    pub fn discard(&mut self, outlet: &mut Outlet) {
        while self.has_input() {
            self.drop_frame(outlet);
        }
    }

    fn drop_frame(&mut self, outlet: &mut Outlet) {
        if let Some(frame) = self.frames.pop_front() {
            Frame::put_credit(outlet.out, outlet.id, cost(frame.len()));
        }
        self.written = 0;
    }
}
