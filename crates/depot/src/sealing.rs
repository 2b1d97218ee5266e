//! Encrypts an object as it streams. A worker's kernel mounts the disks that it fetches, so no byte is given out before it
//! is known to be the cluster's own.
//!
//! An object is a version, 32 random bytes, and then chunks under AES-256-GCM. Its key is the HMAC-SHA256 of those bytes
//! and its name, and a chunk's nonce is its number. Only the last chunk is short, so one that is cut off does not open.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use stockade_api::{Code, Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::ByteStream;

const VERSION: u8 = 1;
const HEADER: usize = 33;
const CHUNK: usize = 256 * 1024;
const TAG: usize = 16;

fn own_key(key: &[u8; 32], header: &[u8], name: &str) -> Result<LessSafeKey> {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &[header, name.as_bytes()].concat());
    UnboundKey::new(&AES_256_GCM, derived.as_ref()).map(LessSafeKey::new).map_err(Error::internal)
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn reader(content: ByteStream) -> impl AsyncRead + Send + Unpin {
    StreamReader::new(content.map_err(std::io::Error::other))
}

/// Fewer only at the end.
async fn take(input: &mut (impl AsyncRead + Unpin), count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count + TAG);
    let read = input.take(count as u64).read_to_end(&mut bytes).await;
    read.map(|_| bytes).map_err(|error| error.downcast().unwrap_or_else(Error::internal))
}

pub fn seal(key: &[u8; 32], name: &str, content: ByteStream) -> Result<ByteStream> {
    let mut header = vec![VERSION; HEADER];
    aws_lc_rs::rand::fill(&mut header[1..]).map_err(Error::internal)?;
    let chunks = stream::try_unfold(
        (own_key(key, &header, name)?, reader(content), Some(0)),
        async |(key, mut input, number)| {
            let Some(number) = number else { return Ok(None) };
            let mut chunk = take(&mut input, CHUNK).await?;
            let next = (chunk.len() == CHUNK).then_some(number + 1);
            key.seal_in_place_append_tag(nonce(number), Aad::empty(), &mut chunk).map_err(Error::internal)?;
            Ok(Some((Bytes::from(chunk), (key, input, next))))
        },
    );
    Ok(stream::iter([Ok(header.into())]).chain(chunks).fuse().boxed())
}

pub fn open(key: [u8; 32], name: &str, content: ByteStream) -> ByteStream {
    let (name, mut input) = (name.to_owned(), reader(content));
    let begin = async move {
        let header = take(&mut input, HEADER).await?;
        if header.first().is_some_and(|version| *version > VERSION) {
            let message = format!("`{name}` in the cluster's storage has a newer format, or is not the cluster's own");
            return Err(Error::new(Code::Unsupported, message, "upgrade this worker"));
        }
        Ok(stream::try_unfold(
            (own_key(&key, &header, &name)?, name, input, Some(0)),
            async |(key, name, mut input, number)| {
                let Some(number) = number else { return Ok(None) };
                let mut chunk = take(&mut input, CHUNK + TAG).await?;
                let length = key
                    .open_in_place(nonce(number), Aad::empty(), &mut chunk)
                    .map(|plain| plain.len())
                    .map_err(|_| {
                        let message =
                            format!("`{name}` in the cluster's storage is damaged, or is not the cluster's own");
                        Error::new(Code::Internal, message, "restore the object from the bucket's versions or a backup")
                    })?;
                chunk.truncate(length);
                Ok(Some((Bytes::from(chunk), (key, name, input, (length == CHUNK).then_some(number + 1)))))
            },
        ))
    };
    stream::once(begin).try_flatten().fuse().boxed()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn in_pieces(bytes: &[u8], size: usize) -> ByteStream {
        stream::iter(Vec::from_iter(bytes.chunks(size).map(|it| Ok(Bytes::copy_from_slice(it))))).boxed()
    }

    fn whole(content: ByteStream) -> Result<Vec<u8>> {
        Ok(content.try_collect::<Vec<_>>().now_or_never().unwrap()?.concat())
    }

    #[test]
    fn only_the_same_bytes_under_the_same_name_and_key_open() {
        let mut random = fastrand::Rng::with_seed(11);
        for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 3 * CHUNK + 7] {
            let mut plain = vec![0; length];
            random.fill(&mut plain);
            let sealed = whole(seal(&[1; 32], "a", in_pieces(&plain, random.usize(999..99_999))).unwrap()).unwrap();
            let opened = |key, name, bytes: &[u8]| whole(open([key; 32], name, in_pieces(bytes, 70_001)));
            assert!(opened(1, "a", &sealed).unwrap() == plain);
            assert!(opened(2, "a", &sealed).is_err() && opened(1, "b", &sealed).is_err());
            assert!(opened(1, "a", &[&sealed[..], &[0]].concat()).is_err());
            let edges = (HEADER..sealed.len()).step_by(CHUNK + TAG);
            for at in Vec::from_iter(edges.chain([0]).chain((0..8).map(|_| random.usize(..sealed.len())))) {
                let mut edited = sealed.clone();
                edited[at] ^= 1 << random.u8(..8);
                assert!(opened(1, "a", &edited).is_err() && opened(1, "a", &sealed[..at]).is_err(), "{length} at {at}");
            }
        }
    }
}
