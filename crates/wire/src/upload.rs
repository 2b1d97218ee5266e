//! The input of a file write: pieces, each after its length as a little-endian `u32`, then a length of zero.
//!
//! Input that stops without [`END`] was cut off, and must not replace the file.

use std::io::{self, Read, Write};

pub const END: [u8; 4] = [0; 4];

/// Wraps up to 4 GiB of bytes. An empty piece is nothing at all, so it cannot pass for the end.
pub fn piece(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_empty() { Vec::new() } else { [&(bytes.len() as u32).to_le_bytes(), bytes].concat() }
}

/// Copies the pieces to `output`. Succeeds only if the end arrives.
pub fn receive(input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; crate::MAX_DATA];
    loop {
        let mut header = [0; 4];
        input.read_exact(&mut header)?;
        let mut left = u32::from_le_bytes(header) as usize;
        if left == 0 {
            return Ok(());
        }
        while left > 0 {
            let part = &mut buffer[..left.min(crate::MAX_DATA)];
            input.read_exact(part)?;
            output.write_all(part)?;
            left -= part.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_upload_succeeds() {
        let whole = [piece(b"ab"), piece(b""), piece(&[0; 9]), END.to_vec()].concat();
        let mut output = Vec::new();
        receive(&mut whole.as_slice(), &mut output).unwrap();
        assert_eq!(output, [b"ab".as_slice(), &[0; 9]].concat());
        for cut in 0..whole.len() {
            assert!(receive(&mut &whole[..cut], &mut Vec::new()).is_err());
        }
    }
}
