//! Framing: one byte of kind, then the stream and the payload's length as little-endian `u32`, then the payload.

use serde::Serialize;

const HEADER: usize = 9;

/// The most bytes in one data frame.
pub const MAX_DATA: usize = 64 * 1024;
/// The longest payload that the host reads.
pub const MAX_FROM_GUEST: usize = MAX_DATA;
/// The longest payload that the guest reads: room for a request with the kernel's largest argument list.
pub const MAX_FROM_HOST: usize = 8 * 1024 * 1024;
/// The credit that each side of a new stream starts with.
pub const WINDOW: usize = 512 * 1024;

/// The credit that a data frame uses. The fixed part keeps a flood of tiny frames inside the window too.
pub fn cost(payload: usize) -> usize {
    payload + 128
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// From the host: opens a stream with a JSON [`crate::Request`].
    Open = 1,
    /// From the guest: a JSON [`crate::Event`].
    Event = 2,
    /// From the host: bytes for the stream's process.
    Input = 3,
    /// From the host: no more input on this stream.
    InputEnd = 4,
    Stdout = 5,
    Stderr = 6,
    /// Either way: returns a little-endian `u32` of credit.
    Credit = 7,
    /// From the host: it has left the stream.
    Cancel = 8,
    /// From the guest: output goes on from these JSON [`crate::Offsets`], since the bytes before are not kept. It
    /// costs credit, as data does.
    Skip = 9,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Open,
        Self::Event,
        Self::Input,
        Self::InputEnd,
        Self::Stdout,
        Self::Stderr,
        Self::Credit,
        Self::Cancel,
        Self::Skip,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub stream: u32,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum FrameError {
    UnknownKind(u8),
    TooLong(usize),
}

impl std::fmt::Display for FrameError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::UnknownKind(kind) => write!(f, "a frame of unknown kind {kind}"),
            Self::TooLong(length) => write!(f, "a frame of {length} bytes"),
        }
    }
}

impl std::error::Error for FrameError {}

impl<'a> Frame<'a> {
    /// The frame at the start of `buffer`, if all of it is there. A bad header fails before its payload arrives.
    pub fn parse(buffer: &'a [u8], max_payload: usize) -> Result<Option<Self>, FrameError> {
        let Some((&[code, s0, s1, s2, s3, l0, l1, l2, l3], rest)) = buffer.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let kind = Kind::ALL.into_iter().find(|kind| *kind as u8 == code).ok_or(FrameError::UnknownKind(code))?;
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length > max_payload {
            return Err(FrameError::TooLong(length));
        }
        Ok(rest.get(..length).map(|payload| Self { kind, stream: u32::from_le_bytes([s0, s1, s2, s3]), payload }))
    }

    pub fn encoded_len(&self) -> usize {
        HEADER + self.payload.len()
    }

    /// The amount in a [`Kind::Credit`] frame.
    pub fn credit(&self) -> usize {
        self.payload.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
    }

    pub fn header(kind: Kind, stream: u32, length: usize) -> [u8; HEADER] {
        let ([s0, s1, s2, s3], [l0, l1, l2, l3]) = (stream.to_le_bytes(), (length as u32).to_le_bytes());
        [kind as u8, s0, s1, s2, s3, l0, l1, l2, l3]
    }

    pub fn put(out: &mut Vec<u8>, kind: Kind, stream: u32, payload: &[u8]) {
        out.reserve(HEADER + payload.len());
        out.extend_from_slice(&Self::header(kind, stream, payload.len()));
        out.extend_from_slice(payload);
    }

    pub fn put_json(out: &mut Vec<u8>, kind: Kind, stream: u32, message: &impl Serialize) {
        // Messages hold only strings, numbers and lists, which always serialise.
        Self::put(out, kind, stream, &serde_json::to_vec(message).unwrap_or_default());
    }

    pub fn put_credit(out: &mut Vec<u8>, stream: u32, amount: usize) {
        Self::put(out, Kind::Credit, stream, &(amount as u32).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_parses_only_once_it_is_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let payload: Vec<u8> = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect();
            let frame = Frame { kind: rng.choice(Kind::ALL).unwrap(), stream: rng.u32(..), payload: &payload };
            let mut bytes = Vec::new();
            Frame::put(&mut bytes, frame.kind, frame.stream, frame.payload);
            assert_eq!(Frame::parse(&bytes[..rng.usize(..bytes.len())], MAX_DATA), Ok(None));
            bytes.push(0xff);
            assert_eq!(Frame::parse(&bytes, MAX_DATA), Ok(Some(frame)));
        }
    }

    #[test]
    fn noise_never_yields_a_frame_past_the_bound() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let noise: Vec<u8> = (0..rng.usize(..40)).map(|_| if rng.bool() { 0 } else { rng.u8(..24) }).collect();
            if let Ok(Some(frame)) = Frame::parse(&noise, 16) {
                assert!(frame.payload.len() <= 16 && frame.encoded_len() <= noise.len());
            }
        }
        assert_eq!(Frame::parse(&[5, 0, 0, 0, 0, 17, 0, 0, 0], 16), Err(FrameError::TooLong(17)));
    }
}
