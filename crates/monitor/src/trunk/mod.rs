//! The stream between the outer part and the inner. A frame is its kind, a channel and a length, and then its payload.

mod channels;
mod outbox;

use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

pub use channels::Channels;
pub use outbox::Outbox;
use serde::{Deserialize, Serialize};
use stockade_wire::nest::Workload;

pub const MAX_PAYLOAD: usize = 256 * 1024;
/// Where a sandbox sends its DNS queries, and the jail's socket for them.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 53);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A [`Signal`], in JSON.
    Signal,
    /// Inwards a connection to the agent, and outwards one to the address that it holds.
    Open,
    Data,
    /// The receiver has written so many bytes on.
    Credit,
    End,
    Reset,
    /// The asker's address, and a query or its answer.
    Dns,
    /// A FUSE request or reply.
    File,
}

const KINDS: [Kind; 8] =
    [Kind::Signal, Kind::Open, Kind::Data, Kind::Credit, Kind::End, Kind::Reset, Kind::Dns, Kind::File];

/// Memory is saved only while the stream is empty both ways: `Hold`, `Holding`, `Drained`, `Still`. `Resume` ends that.
#[derive(Debug, Serialize, Deserialize)]
pub enum Signal {
    Booted,
    Begin(Workload),
    Hold,
    /// The inner part's last frame.
    Holding,
    /// The outer part's last frame.
    Drained,
    /// With why its memory cannot be saved, if that is so.
    Still(Option<String>),
    Resume {
        is_new_jail: bool,
        time: std::time::Duration,
        seed: [u8; 32],
    },
    Resumed {
        has_begun: bool,
    },
    OutOfMemory,
}

pub struct Frame {
    pub kind: Kind,
    pub channel: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: Kind, channel: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &channel.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload].concat()
}

impl Signal {
    pub fn frame(&self) -> Vec<u8> {
        frame(Kind::Signal, 0, &serde_json::to_vec(self).unwrap_or_default())
    }
}

impl Frame {
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; 9];
        from.read_exact(&mut header)?;
        let [kind, a, b, c, d, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        let kind = KINDS
            .get(usize::from(kind))
            .filter(|_| length <= MAX_PAYLOAD)
            .ok_or_else(|| io::Error::other("a frame is out of bounds"))?;
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).map(|()| Self { kind: *kind, channel: u32::from_le_bytes([a, b, c, d]), payload })
    }
}

pub fn pack(address: SocketAddrV4) -> Vec<u8> {
    [&address.ip().octets()[..], &address.port().to_be_bytes()].concat()
}

/// Also gives what follows.
pub fn unpack(payload: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let ([address @ .., high, low], rest) = payload.split_first_chunk::<6>()?;
    Some(((*address, u16::from_be_bytes([*high, *low])).into(), rest))
}
