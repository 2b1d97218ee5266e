//! Overwrites secrets in a reply with `*`, so that its length and framing stay as they are.

use std::io;
use std::time::Duration;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use memchr::memmem;
use tokio_util::either::Either;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Body, Fault};

/// How long the end of a reply of unknown length is held back, in case more of a secret follows.
const HELD_FOR: Duration = Duration::from_millis(250);

/// What is held back, and for how long, depends only on the secrets' length. Were it only what looks like the start of
/// one, a sandbox could have a host repeat its guesses, and learn a secret a byte at a time.
#[derive(Clone, Default)]
pub struct Mask {
    secrets: Vec<Vec<u8>>,
    /// In a header that has a URL to follow, each first text becomes the second.
    pub swaps: Vec<(String, String)>,
    /// As much of the stream's end as could be the start of a secret: as it came, and masked.
    tail: [Vec<u8>; 2],
    /// How much of the tail has been given out.
    released: usize,
}

impl Mask {
    /// No secret has a control character.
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
        let longest = self.secrets.iter().map(Vec::len).max().unwrap_or(1);
        let start =
            seen.len() - seen.iter().rev().take(longest - 1).take_while(|byte| !byte.is_ascii_control()).count();
        let end = start.max(self.released);
        self.tail = [seen[start..].into(), masked[start..].into()];
        Bytes::from(masked).slice(std::mem::replace(&mut self.released, end - start)..end)
    }

    /// Gives what is held back. If that was the start of a secret, the rest is still masked.
    pub fn release(&mut self) -> Bytes {
        let [_, masked] = &self.tail;
        Bytes::copy_from_slice(&masked[std::mem::replace(&mut self.released, masked.len())..])
    }

    /// Its body must be [`unpacked`].
    pub fn response(self, response: Response<Body>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        self.headers(&mut head.headers);
        Response::from_parts(head, if body.is_end_stream() { body } else { self.body(body) })
    }

    fn body(self, body: Body) -> Body {
        let is_stream = body.size_hint().exact().is_none();
        let next = move |(mut mask, body): (Self, Option<Body>)| async move {
            let Some(mut body) = body else { return Ok::<_, Fault>(None) };
            let patience = if is_stream && mask.released < mask.tail[1].len() { HELD_FOR } else { Duration::MAX };
            let (data, trailers, goes_on) = match tokio::time::timeout(patience, body.frame()).await {
                Err(_) => (mask.release(), None, true),
                Ok(frame) => match frame.transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) => (mask.pass(&data), None, true),
                    last => (mask.release(), last.and_then(|frame| frame.err()?.into_trailers().ok()), false),
                },
            };
            let trailers = trailers.map(|mut trailers| {
                mask.headers(&mut trailers);
                Frame::trailers(trailers)
            });
            let frames = (!data.is_empty()).then(|| Frame::data(data)).into_iter().chain(trailers).map(Ok);
            Ok(Some((stream::iter(frames), (mask, goes_on.then_some(body)))))
        };
        StreamBody::new(stream::try_unfold((self, Some(body)), next).try_flatten()).boxed_unsync()
    }

    fn headers(&self, headers: &mut HeaderMap) {
        for (_, value) in headers.iter_mut().filter(|(name, _)| [header::LOCATION, header::LINK].contains(name)) {
            let swapped = value
                .to_str()
                .map(|text| self.swaps.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to)));
            *value = swapped.ok().and_then(|text| text.try_into().ok()).unwrap_or(value.clone());
        }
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

/// Fails for a body that cannot be read.
pub fn unpacked(mut response: Response<Body>) -> Result<Response<Body>, &'static str> {
    let codings =
        response.headers().get_all(header::CONTENT_ENCODING).iter().map(|it| it.as_bytes().to_ascii_lowercase());
    match &codings.filter(|coding| coding != b"identity").collect::<Vec<_>>().join(&b',')[..] {
        coding if coding.is_empty() || response.body().is_end_stream() => Ok(response),
        coding @ (b"gzip" | b"x-gzip" | b"deflate") => {
            response.headers_mut().remove(header::CONTENT_ENCODING);
            response.headers_mut().remove(header::CONTENT_LENGTH);
            Ok(response.map(|body| inflate(body, coding != b"deflate")))
        }
        _ => Err("its reply is compressed in a way in which a secret could not be masked, nor tokens counted"),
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

    fn word(rng: &mut fastrand::Rng, most: usize, letters: &[u8]) -> Vec<u8> {
        (0..rng.usize(1..most)).map(|_| letters[rng.usize(..letters.len())]).collect()
    }

    #[test]
    fn however_a_stream_is_divided_exactly_the_secrets_are_masked() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (secrets, text) =
                (vec![word(&mut rng, 9, b"ab"), word(&mut rng, 9, b"ab")], word(&mut rng, 60, b"aaabbb\n"));
            let (mut mask, mut expected) = (Mask::new(secrets.clone()), text.clone());
            let mut out: Vec<u8> = text.chunks(rng.usize(1..12)).flat_map(|chunk| mask.pass(chunk)).collect();
            out.extend(mask.release());
            for (at, secret) in (0..text.len()).flat_map(|at| secrets.iter().map(move |secret| (at, secret))) {
                if text[at..].starts_with(secret) {
                    expected[at..at + secret.len()].fill(b'*');
                }
            }
            assert_eq!(out, expected);
        }
    }

    #[test]
    fn a_guess_that_is_partly_right_is_treated_as_one_that_is_wrong() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut masks = [b"ababababaz", b"yyyyyyyyyz"].map(|secret| Mask::new(vec![secret.into()]));
            for _ in 0..8 {
                let (guess, pauses) = (word(&mut rng, 9, b"ababab\n"), rng.bool());
                let [right, wrong] = masks.each_mut().map(|mask| (mask.pass(&guess), pauses.then(|| mask.release())));
                assert_eq!(right, wrong);
            }
        }
    }
}
