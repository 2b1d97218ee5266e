//! Overwrites secrets in a reply with `*`, so that its length and framing stay as they are.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use memchr::memmem;
use tokio_util::either::Either;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Body, Fault};

/// What may be the start of a secret is held back once it is this long. Holding less would stall streams by chance.
const HELD_FROM: usize = 4;

#[derive(Clone, Default)]
pub struct Mask {
    secrets: Vec<Vec<u8>>,
    /// The end of the stream so far, as far as it may be the start of a secret: as it came, and masked.
    tail: [Vec<u8>; 2],
    /// How much of the tail has been given out.
    released: usize,
}

impl Mask {
    pub fn new(mut secrets: Vec<Vec<u8>>) -> Self {
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort();
        secrets.dedup();
        Self { secrets, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Takes the next part of a stream, and gives what may go on.
    pub fn pass(&mut self, chunk: &[u8]) -> Bytes {
        let [seen, mut masked] = self.tail.each_ref().map(|tail| [tail, chunk].concat());
        self.overwrite(&seen, &mut masked);
        let start_of = |secret: &Vec<u8>| {
            ((seen.len() + 1).saturating_sub(secret.len())..seen.len()).find(|at| secret.starts_with(&seen[*at..]))
        };
        let start = self.secrets.iter().filter_map(start_of).min().unwrap_or(seen.len());
        let end = if seen.len() - start < HELD_FROM { seen.len() } else { start.max(self.released) };
        self.tail = [seen[start..].into(), masked[start..].into()];
        Bytes::from(masked).slice(std::mem::replace(&mut self.released, end - start)..end)
    }

    /// What was held back when the stream ended.
    pub fn rest(&mut self) -> Bytes {
        let [_, masked] = std::mem::take(&mut self.tail);
        Bytes::from(masked).slice(std::mem::take(&mut self.released)..)
    }

    /// Fails for a body that cannot be read, and so not masked.
    pub fn response(self, response: Response<Body>) -> Result<Response<Body>, &'static str> {
        let (mut head, mut body) = response.into_parts();
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        self.headers(&mut head.headers);
        if body.is_end_stream() {
            return Ok(Response::from_parts(head, body));
        }
        let codings =
            head.headers.get_all(header::CONTENT_ENCODING).iter().map(|it| it.as_bytes().to_ascii_lowercase());
        match &codings.filter(|coding| coding != b"identity").collect::<Vec<_>>().join(&b',')[..] {
            b"" => {}
            coding @ (b"gzip" | b"x-gzip" | b"deflate") => {
                head.headers.remove(header::CONTENT_ENCODING);
                head.headers.remove(header::CONTENT_LENGTH);
                body = inflate(body, coding != b"deflate");
            }
            _ => return Err("its reply is compressed in a way in which a secret could not be masked"),
        }
        Ok(Response::from_parts(head, self.body(body)))
    }

    fn body(mut self, body: Body) -> Body {
        let frames = BodyStream::new(body).map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(move |frame| {
            let (data, trailers) = match frame.map(Frame::into_data) {
                Some(Ok(data)) => (self.pass(&data), None),
                last => (self.rest(), last.and_then(|frame| frame.err()?.into_trailers().ok())),
            };
            let trailers = trailers.map(|mut trailers| {
                self.headers(&mut trailers);
                Frame::trailers(trailers)
            });
            stream::iter((!data.is_empty()).then(|| Frame::data(data)).into_iter().chain(trailers).map(Ok))
        });
        StreamBody::new(frames.try_flatten()).boxed_unsync()
    }

    fn headers(&self, headers: &mut HeaderMap) {
        // A length that held a short secret would no longer be a number.
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != header::CONTENT_LENGTH) {
            let mut masked = value.as_bytes().to_vec();
            self.overwrite(value.as_bytes(), &mut masked);
            *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }

    fn overwrite(&self, seen: &[u8], masked: &mut [u8]) {
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(at) = memmem::find(&seen[from..], secret).map(|at| from + at) {
                masked[at..at + secret.len()].fill(b'*');
                from = at + 1;
            }
        }
    }
}

fn inflate(body: Body, is_gzip: bool) -> Body {
    let packed = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let plain = if is_gzip {
        let mut decoder = GzipDecoder::new(packed);
        decoder.multiple_members(true);
        Either::Left(decoder)
    } else {
        Either::Right(ZlibDecoder::new(packed))
    };
    StreamBody::new(ReaderStream::with_capacity(plain, 64 * 1024).map_ok(Frame::data).map_err(Fault::from))
        .boxed_unsync()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_a_stream_is_divided_only_a_secrets_first_bytes_can_show() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let word = |rng: &mut fastrand::Rng, most| {
                (0..rng.usize(1..most)).map(|_| rng.u8(b'a'..=b'b')).collect::<Vec<_>>()
            };
            let (secrets, text) = (vec![word(&mut rng, 9), word(&mut rng, 9)], word(&mut rng, 60));
            let mut mask = Mask::new(secrets.clone());
            let mut out: Vec<u8> = text.chunks(rng.usize(1..12)).flat_map(|chunk| mask.pass(chunk)).collect();
            out.extend(mask.rest());
            assert_eq!(out.len(), text.len());
            let mut may_be_masked = vec![false; text.len()];
            for (at, secret) in (0..text.len()).flat_map(|at| secrets.iter().map(move |secret| (at, secret))) {
                if text[at..].starts_with(secret) {
                    let shown = (HELD_FROM - 1).min(secret.len() - 1);
                    assert!(out[at + shown..at + secret.len()].iter().all(|byte| *byte == b'*'));
                    may_be_masked[at..at + secret.len()].fill(true);
                }
            }
            assert!((0..text.len()).all(|at| may_be_masked[at] || out[at] == text[at]));
        }
    }
}
