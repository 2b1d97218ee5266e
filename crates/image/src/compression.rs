//! Tells how a stream is compressed by its first bytes, since media types and file names are often wrong.

use std::io::{self, BufReader, Cursor, Read};

const BUFFER: usize = 256 * 1024;
/// Twice what `xz -9` needs.
const MAX_XZ_KIB: u32 = 130 * 1024;

pub fn decompressed<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    stream.by_ref().take(6).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(BUFFER, Cursor::new(start.clone()).chain(stream));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        // A frame, or one of those that a decoder skips.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => Box::new(lzma_rust2::XzReader::new_mem_limit(whole, true, MAX_XZ_KIB)),
        [b'B', b'Z', b'h', _, 0x31, 0x41] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        _ => Box::new(whole),
    })
}
