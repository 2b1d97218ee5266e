use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;

/// The connection to the host, which never blocks.
pub struct Link {
    socket: UnixStream,
    pub received: Vec<u8>,
    /// Emptied only once all of it is sent.
    pub out: Vec<u8>,
    sent: usize,
}

impl Link {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, stockade_wire::WINDOW);
        Ok(Self { socket, received: Vec::new(), out: Vec::new(), sent: 0 })
    }

    /// Reads what has arrived. Fails once the host is gone.
    pub fn fill(&mut self) -> io::Result<()> {
        // Only a link that carries bulk, and so has left half a frame, pays for a large buffer.
        self.received.reserve(if self.received.is_empty() { 1 } else { 4 } * stockade_wire::MAX_DATA);
        match rustix::io::read(&self.socket, spare_capacity(&mut self.received)) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.out.is_empty() {
            match self.socket.write(&self.out[self.sent..]) {
                Ok(count) if self.sent + count < self.out.len() => self.sent += count,
                Ok(_) => {
                    self.out.clear();
                    self.sent = 0;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
