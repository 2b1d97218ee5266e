//! The link to a guest: frames, the JSON in them, and uploads.
#![no_main]

use std::fmt::Debug;
use std::io::Read;

use libfuzzer_sys::fuzz_target;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_fuzz::Pieces;
use stockade_wire::files::{Change, Details, Match};
use stockade_wire::{Event, Frame, FrameError, Kind, MAX_FROM_GUEST, Offsets, Request, Status, upload};

fuzz_target!(|bytes: &[u8]| {
    let (written, ending) = relay([bytes].into_iter());
    assert!(bytes.starts_with(&written), "a frame is written back as other bytes");
    assert_eq!(relay(Pieces::new(bytes)), (written, ending), "the frames depend on how the stream is divided");

    let mut uploaded = Vec::new();
    let is_whole = upload::Reader::new(Pieces::new(bytes)).read_to_end(&mut uploaded).is_ok();
    assert_eq!(is_whole.then_some(uploaded), whole_upload(bytes));

    // Without a header, whose length would have to change with each mutation.
    for line in bytes.split(|byte| *byte == b'\n') {
        round_trip::<Event>(line);
        round_trip::<Request>(line);
        round_trip::<Status>(line);
        round_trip::<Details>(line);
        round_trip::<Change>(line);
        round_trip::<Match>(line);
    }
});

/// Reads frames as they arrive, and writes each again.
fn relay<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> (Vec<u8>, Option<FrameError>) {
    let (mut buffer, mut written) = (Vec::new(), Vec::new());
    for piece in pieces {
        buffer.extend(piece);
        loop {
            let frame = match Frame::parse(&buffer[written.len()..], MAX_FROM_GUEST) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => return (written, Some(error)),
            };
            match frame.kind {
                Kind::Open => round_trip::<Request>(frame.payload),
                Kind::Event => round_trip::<Event>(frame.payload),
                Kind::Skip => round_trip::<Offsets>(frame.payload),
                _ => {}
            }
            Frame::put(&mut written, frame.kind, frame.stream, frame.payload);
        }
        if let Some(length) = buffer[written.len()..].get(5..).and_then(<[u8]>::first_chunk) {
            assert!(u32::from_le_bytes(*length) as usize <= MAX_FROM_GUEST, "it waits for a frame past the bound");
        }
    }
    (written, None)
}

fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(json: &[u8]) {
    if let Ok(message) = serde_json::from_slice::<T>(json) {
        assert_eq!(serde_json::from_slice::<T>(&serde_json::to_vec(&message).unwrap()).unwrap(), message);
    }
}

fn whole_upload(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    loop {
        match u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?) {
            0 => return Some(content),
            length => content.extend(bytes.split_off(..length as usize)?),
        }
    }
}
