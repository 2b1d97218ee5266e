//! A TCP connection to a port in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use stockade_wire::{Event, Failure, FailureKind, Kind};

use super::Outlet;
use super::feed::{Fed, Feed};

const RETRY: Duration = Duration::from_millis(10);
/// How long a program that listens, but whose queue is full, gets to take the connection.
const ACCEPT_WITHIN: Duration = Duration::from_secs(60);

pub struct Tunnel {
    port: u16,
    /// Until when a refusal is tried again.
    wait_until: Instant,
    state: State,
    /// Its socket has been polled ready since the last read.
    pub is_ready: bool,
}

enum State {
    /// `next` counts the addresses that have refused in this round.
    Refused {
        retry_at: Instant,
        next: u8,
    },
    Connecting {
        socket: TcpStream,
        deadline: Instant,
        next: u8,
    },
    Open {
        socket: TcpStream,
        is_read: bool,
    },
}

impl Tunnel {
    /// Waits up to `wait` for something to listen.
    pub fn new(port: u16, wait: Duration) -> Self {
        let now = Instant::now();
        Self {
            port,
            wait_until: now.checked_add(wait).unwrap_or(now),
            state: State::Refused { retry_at: now, next: 0 },
            is_ready: false,
        }
    }

    /// Whether the program has sent all that it will.
    pub fn is_read(&self) -> bool {
        matches!(self.state, State::Open { is_read: true, .. })
    }

    pub fn next_wake(&self) -> Option<Instant> {
        match self.state {
            State::Refused { retry_at: at, .. } | State::Connecting { deadline: at, .. } => Some(at),
            State::Open { .. } => None,
        }
    }

    pub fn interest(&self, has_room: bool, has_input: bool) -> Option<(BorrowedFd<'_>, PollFlags)> {
        match &self.state {
            State::Refused { .. } => None,
            State::Connecting { socket, .. } => Some((socket.as_fd(), PollFlags::OUT)),
            State::Open { socket, is_read } => {
                let mut flags = PollFlags::empty();
                flags.set(PollFlags::IN, has_room && !is_read);
                flags.set(PollFlags::OUT, has_input);
                (!flags.is_empty()).then_some((socket.as_fd(), flags))
            }
        }
    }

    pub fn pump(&mut self, feed: &mut Option<Feed>, buffer: &mut [u8], outlet: &mut Outlet) -> Option<Event> {
        if let Err(failure) = self.connect(outlet) {
            return Some(Event::Failed(failure));
        }
        let State::Open { socket, is_read } = &mut self.state else { return None };
        match feed.as_mut().map(|feed| (feed.pump(Some(socket.as_fd()), outlet), feed)) {
            Some((Fed::Ended, _)) => (_, *feed) = (socket.shutdown(Shutdown::Write), None),
            Some((Fed::Broken, _)) if *is_read => *feed = None,
            // The program has stopped reading, but its answer may be there.
            Some((Fed::Broken, feed)) => feed.discard(outlet),
            _ => {}
        }
        if self.is_ready && !*is_read && outlet.room() > 0 {
            self.is_ready = false;
            match rustix::io::read(&socket, &mut buffer[..outlet.room()]) {
                Ok(count) => (_, *is_read) = (outlet.send(Kind::Stdout, &buffer[..count]), count == 0),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Some(Event::Failed(Failure::new(FailureKind::Other, error))),
            }
        }
        (*is_read && feed.is_none()).then_some(Event::Done)
    }

    fn connect(&mut self, outlet: &mut Outlet) -> Result<(), Failure> {
        let (port, now) = (self.port, Instant::now());
        let closed = |why| Failure::new(FailureKind::PortClosed, format_args!("port {port} {why}"));
        loop {
            self.state = match self.state {
                State::Refused { retry_at, next } if now >= retry_at => match address(port, next) {
                    Some(address) => match dial(SocketAddr::new(address, port)) {
                        Ok(socket) => State::Connecting { socket, deadline: now + ACCEPT_WITHIN, next: next + 1 },
                        Err(_) => State::Refused { retry_at: now, next: next + 1 },
                    },
                    None if now < self.wait_until => State::Refused { retry_at: now + RETRY, next: 0 },
                    None => return Err(closed("is not open")),
                },
                State::Connecting { ref socket, deadline, next } => match is_connected(socket) {
                    Ok(true) => {
                        let socket = socket.try_clone().map_err(|error| Failure::new(FailureKind::Other, error))?;
                        outlet.announce(&Event::Started { pid: 0, size: None });
                        State::Open { socket, is_read: false }
                    }
                    Ok(false) if now < deadline => return Ok(()),
                    Ok(false) => return Err(closed("does not take connections")),
                    Err(_) => State::Refused { retry_at: now, next },
                },
                _ => return Ok(()),
            };
        }
    }
}

/// The addresses to try, in turn.
fn address(port: u16, index: u8) -> Option<IpAddr> {
    match index {
        0 => Some(Ipv4Addr::LOCALHOST.into()),
        1 => Some(Ipv6Addr::LOCALHOST.into()),
        2 => bound_address(port),
        _ => None,
    }
}

fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket =
        rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

/// Even on loopback a refusal may come after the call: on gVisor always, and on Linux when it is busy.
fn is_connected(socket: &TcpStream) -> io::Result<bool> {
    socket.take_error()?.map_or(Ok(()), Err)?;
    let Ok(peer) = socket.peer_addr() else { return Ok(false) };
    // Given the closed port as its own, a socket connects to itself.
    if socket.local_addr()? == peer {
        rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.set_nodelay(true).map(|()| true)
}

/// For a program that listens on another loopback address, such as that of the sandbox's host name.
fn bound_address(port: u16) -> Option<IpAddr> {
    let (table, port) = (std::fs::read_to_string("/proc/net/tcp").ok()?, format!(":{port:04X}"));
    // Listening sockets come first.
    let rows = table.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let address = rows.take_while(|row| row.get(3) == Some(&"0A")).find_map(|row| row[1].strip_suffix(&port))?;
    Some(IpAddr::from(u32::from_str_radix(address, 16).ok()?.to_ne_bytes())).filter(IpAddr::is_loopback)
}
