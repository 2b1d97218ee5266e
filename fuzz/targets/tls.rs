//! The name in a TLS client's hello.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/egress/src/tls.rs"]
mod tls;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::Pieces;
use tls::Opening;
use tokio::io::AsyncRead;

fuzz_target!(|bytes: &[u8]| {
    let opening = read(bytes, bytes);
    assert_eq!(read(Pieces::new(bytes), bytes), opening, "the name depends on how the stream is divided");
    assert_eq!(opening != Opening::NotTls, bytes.starts_with(&[0x16, 0x03]));
    if let Opening::Tls(Some(name)) = opening {
        let names = host_names(&handshake(bytes)).expect("a second reading finds no hello");
        assert_eq!(names, [name.as_bytes()], "a server may see another name");
    }
});

fn read(mut client: impl AsyncRead + Unpin, sent: &[u8]) -> Opening {
    let polled = pin!(tls::opening(&mut client)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Ok((opening, passed_on))) = polled else { panic!("it waits or fails with all input at hand") };
    assert!(sent.starts_with(&passed_on), "the far end would get other bytes");
    opening
}

/// The content of the handshake records at the start.
fn handshake(mut bytes: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    while let Some([0x16, _, _]) = bytes.split_off(..3) {
        content.extend(counted(&mut bytes, 2).unwrap_or_default());
    }
    content
}

/// Every name of every `server_name` extension, in lower case and with no final dot. It shares no code with rustls.
fn host_names(handshake: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut hello = counted(&mut handshake.strip_prefix(&[1])?, 3)?.get(34..)?;
    // The session, the cipher suites and the compression methods.
    for width in [1, 2, 1] {
        counted(&mut hello, width)?;
    }
    let (mut extensions, mut names) = (counted(&mut hello, 2)?, Vec::new());
    while let Some(kind) = extensions.split_off(..2) {
        let mut content = counted(&mut extensions, 2)?;
        if kind == [0, 0] {
            let mut list = counted(&mut content, 2)?;
            // An entry of another kind has no known length.
            while let Some([0]) = list.split_off(..1) {
                let name = counted(&mut list, 2)?;
                names.push(name.strip_suffix(b".").unwrap_or(name).to_ascii_lowercase());
            }
        }
    }
    Some(names)
}

/// Takes a big-endian length of `width` bytes, and then so many bytes.
fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    bytes.split_off(..length)
}
