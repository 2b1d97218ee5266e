//! Tells a driver's messages from the output around them.
//!
//! A message is JSON in pieces, each small enough for one atomic write: `ESC _`, the call's id, `+` or for the last
//! piece `.`, the text, and `ESC \`. Terminals and the lean result pass over such a sequence.

use bytes::{Bytes, BytesMut};
use memchr::memmem;
use serde::Deserialize;
use stockade_api::{Exception, RichResult};

const MAX_PIECE: usize = 4096;
const MAX_MESSAGE: usize = 17 << 20;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Begin,
    Result(RichResult),
    Exception(Exception),
    End { interrupted: bool },
}

#[derive(Debug, PartialEq)]
pub enum Part {
    Output(Bytes),
    Message(Message),
}

/// How the message at a call's end begins, byte for byte.
pub fn end_mark(call: &str) -> String {
    format!("\x1b_{call}.{{\"type\":\"end\"")
}

/// For one output of one call.
pub struct Marks {
    opening: Vec<u8>,
    unread: BytesMut,
    message: Vec<u8>,
}

impl Marks {
    pub fn new(call: &str) -> Self {
        Self { opening: format!("\x1b_{call}").into(), unread: BytesMut::new(), message: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// A message that is damaged or too long is passed over.
    pub fn next(&mut self) -> Option<Part> {
        loop {
            let might_open = |at: &usize| self.opening.starts_with(&self.unread[*at..]);
            let mut last_bytes = self.unread.len().saturating_sub(self.opening.len())..=self.unread.len();
            let start = memmem::find(&self.unread, &self.opening).or_else(|| last_bytes.find(might_open))?;
            if start > 0 {
                return Some(Part::Output(self.unread.split_to(start).freeze()));
            }
            let piece = self.unread.get(self.opening.len()..self.unread.len().min(MAX_PIECE))?;
            let Some(length) = memmem::find(piece, b"\x1b\\") else {
                return (self.unread.len() >= MAX_PIECE).then(|| Part::Output(self.unread.split_to(1).freeze()));
            };
            let piece = self.unread.split_to(self.opening.len() + length + 2);
            let Some((&kind, text)) = piece[self.opening.len()..][..length].split_first() else { continue };
            if self.message.len() < MAX_MESSAGE {
                self.message.extend_from_slice(text);
            }
            if kind == b'.'
                && let Ok(message) = serde_json::from_slice(&std::mem::take(&mut self.message))
            {
                return Some(Part::Message(message));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_and_output_come_apart_however_they_are_cut() {
        let noise = ["text", "\x1b", "\x1b_", "\x1b_c", "\x1b\\", "\x1b_other.{\"type\":\"begin\"}\x1b\\"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| (0..rng.usize(..4)).filter_map(|_| rng.choice(noise)).collect::<String>());
            let stream = format!("{a}\x1b_c1+{{\"type\":\x1b\\{b}\x1b_c1.\"begin\"}}\x1b\\");
            let (mut marks, mut output, mut messages) = (Marks::new("c1"), Vec::new(), Vec::new());
            for chunk in stream.as_bytes().chunks(rng.usize(1..30)) {
                marks.push(chunk);
                while let Some(part) = marks.next() {
                    match part {
                        Part::Output(bytes) => output.extend(bytes),
                        Part::Message(message) => messages.push(message),
                    }
                }
            }
            assert_eq!((output, messages), ((a + &b).into_bytes(), vec![Message::Begin]));
        }
    }
}
