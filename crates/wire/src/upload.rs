//! The input of a file operation: pieces, each after its length as a little-endian `u32`, then a length of zero.
//!
//! Input that stops without [`END`] was cut off, and must not replace the file.

use std::io::{self, Read};

pub const END: [u8; 4] = [0; 4];

/// Goes before a piece of up to 4 GiB. An empty piece is nothing at all, so it cannot pass for the end.
pub fn header(piece: &[u8]) -> Vec<u8> {
    if piece.is_empty() { Vec::new() } else { (piece.len() as u32).to_le_bytes().into() }
}

/// Reads the pieces' bytes. It ends at [`END`], and fails if the input stops sooner.
pub struct Reader<R> {
    input: R,
    /// Of the current piece. Nothing after the end.
    left: Option<usize>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, left: Some(0) }
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut header = [0; 4];
            self.input.read_exact(&mut header)?;
            self.left = (header != END).then_some(u32::from_le_bytes(header) as usize);
        }
        let Some(left) = self.left.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let wanted = buffer.len().min(*left);
        match self.input.read(&mut buffer[..wanted])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => {
                *left -= count;
                Ok(count)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_upload_succeeds() {
        let piece = |bytes: &[u8]| [&header(bytes), bytes].concat();
        let whole = [piece(b"ab"), piece(b""), piece(&[0; 9]), END.to_vec()].concat();
        let mut output = Vec::new();
        Reader::new(whole.as_slice()).read_to_end(&mut output).unwrap();
        assert_eq!(output, [b"ab".as_slice(), &[0; 9]].concat());
        for cut in 0..whole.len() {
            assert!(Reader::new(&whole[..cut]).read_to_end(&mut Vec::new()).is_err());
        }
    }
}
