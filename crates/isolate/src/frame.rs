//! What the server and an isolate say to each other. A frame is two lengths of four bytes, JSON, and then exact bytes.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use stockade_api::{Exception, RichResult};

pub const PREFIX: usize = 8;
/// Of a report's two parts together.
pub const MAX_REPORT: usize = 17 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub code: String,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Each with its length. The frame's bytes are theirs, one after the other.
    pub files: Vec<(String, usize)>,
    pub collect: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// A call is near. A copy that has waited finds the processor's caches cold, and rehearses again to fill them.
    GetReady,
    Call(Call),
    /// The bytes are an HTTP/1.1 response.
    Fetched,
    NotFetched(String),
}

/// The code can say any of these, so none is to be trusted. With its tag inside, parsing one could take ten times its size.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Stdout,
    Stderr,
    Result(RichResult),
    Exception(Exception),
    /// The bytes are an HTTP/1.1 request.
    Fetch {
        host: String,
        port: u16,
        tls: bool,
    },
    /// A part of the file that has this place in `collect`.
    File {
        index: usize,
    },
    Exit {
        code: i32,
        is_out_of_memory: bool,
        is_disk_full: bool,
    },
}

pub fn encode(head: &[u8], body: &[u8]) -> Vec<u8> {
    [&(head.len() as u32).to_le_bytes(), &(body.len() as u32).to_le_bytes(), head, body].concat()
}

/// Of the JSON, and of the bytes.
pub fn lengths(prefix: [u8; PREFIX], most: usize) -> io::Result<[usize; 2]> {
    let both = u64::from_le_bytes(prefix);
    let lengths = [both as u32 as usize, (both >> 32) as usize];
    let fits = lengths[0] + lengths[1] <= most;
    fits.then_some(lengths).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a message is too large"))
}
