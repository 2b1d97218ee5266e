//! Decompresses a body as it comes.

use std::io::Write;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Error, Result};
use stockade_control::ByteStream;

/// This much grows to 8 MiB at most.
const STEP: usize = 8 * 1024;

pub fn decode(body: ByteStream) -> ByteStream {
    let broken = |error| Error::invalid(format!("the body is not whole gzip: {error}"), "send it again");
    let next = move |(mut body, mut pending, decoder): (ByteStream, Bytes, Option<MultiGzDecoder<Vec<u8>>>)| async move {
        let Some(mut decoder) = decoder else { return Ok(None) };
        if pending.is_empty() {
            match body.try_next().await? {
                Some(chunk) => pending = chunk,
                None => return Ok(Some((decoder.finish().map_err(broken)?.into(), (body, pending, None)))),
            }
        }
        decoder.write_all(&pending.split_to(pending.len().min(STEP))).map_err(broken)?;
        Ok(Some((Bytes::from(std::mem::take(decoder.get_mut())), (body, pending, Some(decoder)))))
    };
    let decoded = stream::try_unfold((body, Bytes::new(), Some(MultiGzDecoder::new(Vec::new()))), next);
    decoded.try_filter(|bytes| std::future::ready(!bytes.is_empty())).fuse().boxed()
}

/// For an archive that no header describes.
pub async fn decode_if_marked(mut body: ByteStream) -> Result<ByteStream> {
    let mut start = Vec::new();
    while start.len() < 2
        && let Some(chunk) = body.try_next().await?
    {
        start.extend(chunk);
    }
    let is_gzip = start.starts_with(&[0x1f, 0x8b]);
    let whole = stream::iter([Ok(start.into())]).chain(body).boxed();
    Ok(if is_gzip { decode(whole) } else { whole })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn any_chunks_give_the_whole_and_a_cut_is_an_error() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100 {
            let plain: Vec<u8> = (0..random.usize(..30_000)).map(|_| random.u8(..4)).collect();
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&plain).unwrap();
            let (packed, size) = (encoder.finish().unwrap(), random.usize(1..5000));
            let unpack = |bytes: &[u8]| {
                let chunks: Vec<_> = bytes.chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
                decode(stream::iter(chunks).boxed())
                    .try_collect::<Vec<_>>()
                    .now_or_never()
                    .unwrap()
                    .map(|all| all.concat())
            };
            assert_eq!(unpack(&packed).unwrap(), plain);
            assert!(unpack(&packed[..random.usize(1..packed.len())]).is_err());
        }
    }
}
