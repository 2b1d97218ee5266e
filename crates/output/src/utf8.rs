//! Decodes UTF-8 that arrives in chunks.

pub const REPLACEMENT: &str = "\u{fffd}";

pub enum Piece<'a> {
    Valid(&'a str),
    /// The length of a sequence that one replacement character stands for.
    Invalid(usize),
}

#[derive(Default)]
pub struct Decoder {
    /// The start of a character whose rest is yet to come.
    partial: Vec<u8>,
}

impl Decoder {
    pub fn push(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Piece)) {
        while !self.partial.is_empty() {
            let Some((&next, rest)) = bytes.split_first() else { return };
            self.partial.push(next);
            match str::from_utf8(&self.partial) {
                Ok(character) => emit(Piece::Valid(character)),
                Err(error) if error.error_len().is_none() => {
                    bytes = rest;
                    continue;
                }
                Err(_) => {
                    emit(Piece::Invalid(self.partial.len() - 1));
                    self.partial.clear();
                    break;
                }
            }
            self.partial.clear();
            bytes = rest;
        }

        let (bytes, unfinished) = bytes.split_at(bytes.len() - unfinished_length(bytes));
        self.partial.extend_from_slice(unfinished);
        // Validating all at once is many times quicker than `utf8_chunks`.
        if let Ok(text) = str::from_utf8(bytes) {
            return emit(Piece::Valid(text));
        }
        for chunk in bytes.utf8_chunks() {
            if !chunk.valid().is_empty() {
                emit(Piece::Valid(chunk.valid()));
            }
            if !chunk.invalid().is_empty() {
                emit(Piece::Invalid(chunk.invalid().len()));
            }
        }
    }

    /// Forgets an unfinished character, and gives its length.
    pub fn abandon(&mut self) -> usize {
        std::mem::take(&mut self.partial).len()
    }
}

/// How many of the last bytes start a character whose rest is missing.
pub fn unfinished_length(bytes: &[u8]) -> usize {
    let last = bytes.iter().rev().take(3).position(|byte| !is_continuation(*byte)).map_or(0, |back| back + 1);
    let error = str::from_utf8(&bytes[bytes.len() - last..]).err();
    if error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none()) { last } else { 0 }
}

pub fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The index of the first byte that is `wanted`. A test without branches is compiled to vector instructions.
pub fn find_byte(text: &str, wanted: impl Fn(u8) -> bool) -> Option<usize> {
    const BLOCK: usize = 32;
    let blocks = text.as_bytes().as_chunks::<BLOCK>().0.iter();
    let start = BLOCK * blocks.take_while(|block| !block.iter().fold(false, |any, byte| any | wanted(*byte))).count();
    text.as_bytes()[start..].iter().position(|byte| wanted(*byte)).map(|index| start + index)
}
