//! Connect RPC in its JSON form. In a stream, each message has a flag and its length before it.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stockade_api::{Code, Error};
use stockade_control::ByteStream;

use super::Door;
use super::extract::{parse, text};
use super::fault::{Fault, is_gone};
use crate::rest::extract::{input, whole};

const END: u8 = 2;

pub type Answer = Result<Json<Value>, Refusal>;
pub type Messages = BoxStream<'static, Result<Value, Refusal>>;

pub enum Refusal {
    Error(Error),
    Deadline,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Refusal {
    fn describe(&self) -> (StatusCode, Value) {
        let (status, code) = match self {
            Self::Deadline => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
            Self::Error(error) => match (error.code, error.code.http_status()) {
                _ if is_gone(error) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
                (Code::UnknownUser, _) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
                (Code::ProcessEnded, _) | (_, 404) => (StatusCode::NOT_FOUND, "not_found"),
                (Code::PathExists, _) => (StatusCode::CONFLICT, "already_exists"),
                (_, 400) => (StatusCode::BAD_REQUEST, "invalid_argument"),
                (_, 403) => (StatusCode::FORBIDDEN, "permission_denied"),
                (Code::ProcessLimit, _) | (_, 413 | 429 | 507) => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
                (_, 409) => (StatusCode::BAD_REQUEST, "failed_precondition"),
                _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
            },
        };
        let message = match self {
            Self::Deadline => "the timeout has passed".into(),
            Self::Error(error) if is_gone(error) => "the sandbox was killed or reached its end of life".into(),
            Self::Error(error) => error.to_string(),
        };
        (status, json!({ "code": code, "message": message }))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match (self.describe(), self) {
            (_, Self::Error(error)) if is_gone(&error) => Fault::inside(error).into_response(),
            ((status, body), _) => (status, Json(body)).into_response(),
        }
    }
}

/// The request of a call that has one reply.
pub struct Message<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Door> for Message<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, door: &Door) -> Result<Self, Refusal> {
        Ok(Self(parse(&whole(request, door.max_json_bytes).await.map_err(|failure| failure.0)?)?))
    }
}

/// The request of a call that streams either way.
pub struct Call {
    body: ByteStream,
    buffer: BytesMut,
    limit: u64,
    pub timeout: Option<Duration>,
    keepalive: Duration,
}

impl FromRequest<Door> for Call {
    type Rejection = Infallible;

    async fn from_request(request: Request, door: &Door) -> Result<Self, Infallible> {
        let (parts, body) = request.into_parts();
        Ok(Self::new(&parts.headers, input(body), door.max_json_bytes))
    }
}

fn frame(flag: u8, message: &Value) -> Vec<u8> {
    let json = message.to_string();
    [&[flag][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
}

impl Call {
    fn new(headers: &HeaderMap, body: ByteStream, limit: u64) -> Self {
        let number = |name| text(headers, name).parse::<u32>().ok().filter(|it| *it > 0).map(u64::from);
        let keepalive = Duration::from_secs(number("keepalive-ping-interval").unwrap_or(90));
        Self {
            body,
            buffer: BytesMut::new(),
            limit,
            timeout: number("connect-timeout-ms").map(Duration::from_millis),
            keepalive,
        }
    }

    /// Nothing at the request's end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> stockade_api::Result<Option<T>> {
        let malformed =
            |why| Error::invalid(format!("the request's stream {why}"), "send Connect's JSON form, uncompressed");
        loop {
            if let Some(&[flag, a, b, c, d]) = self.buffer.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flag != 0 || length as u64 > self.limit {
                    return Err(malformed("has a message that is compressed, or over the limit for JSON"));
                } else if self.buffer.len() >= 5 + length {
                    self.buffer.advance(5);
                    return parse(&self.buffer.split_to(length)).map(Some);
                }
            }
            match self.body.try_next().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(malformed("ends inside a message")),
            }
        }
    }

    /// Reads the request to its end, so that the connection can be used again.
    pub async fn only<T: DeserializeOwned>(&mut self) -> stockade_api::Result<T> {
        match (self.next().await?, self.next::<Value>().await?) {
            (Some(message), None) => Ok(message),
            _ => Err(Error::invalid("this call takes one message", "send exactly one")),
        }
    }

    /// Ends `messages` once the client's timeout has passed.
    pub fn limited(&self, messages: Messages) -> Messages {
        let Some(deadline) = self.timeout.map(|timeout| tokio::time::Instant::now() + timeout) else { return messages };
        let next = move |mut messages: Messages| async move {
            let message =
                tokio::time::timeout_at(deadline, messages.try_next()).await.map_err(|_| Refusal::Deadline)??;
            Ok(message.map(|message| (message, messages)))
        };
        stream::try_unfold(messages, next).boxed()
    }

    /// A refusal too comes as the stream's end. `ping` is sent after a silence.
    pub fn reply(self, messages: Result<Messages, Refusal>, ping: Value) -> Response {
        let (messages, keepalive) =
            (messages.unwrap_or_else(|refusal| stream::iter([Err(refusal)]).boxed()), self.keepalive);
        let next = move |state: Option<(Messages, Value)>| async move {
            let (mut messages, ping) = state?;
            Some(match tokio::time::timeout(keepalive, messages.next()).await {
                Err(_) => (frame(0, &ping), Some((messages, ping))),
                Ok(Some(Ok(message))) => (frame(0, &message), Some((messages, ping))),
                Ok(Some(Err(refusal))) => (frame(END, &json!({ "error": refusal.describe().1 })), None),
                Ok(None) => (frame(END, &json!({})), None),
            })
        };
        let body = Body::from_stream(stream::unfold(Some((messages, ping)), next).map(Ok::<_, Infallible>));
        ([(header::CONTENT_TYPE, "application/connect+json")], body).into_response()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn messages_survive_any_chunks_and_damage_is_an_error() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let messages: Vec<Value> =
                (0..random.usize(1..4)).map(|_| json!({ "a": "x".repeat(random.usize(..50)) })).collect();
            let (bytes, size): (Vec<u8>, _) =
                (messages.iter().flat_map(|it| frame(0, it)).collect(), random.usize(1..40));
            let read = |bytes: &[u8]| {
                let chunks: Vec<_> = bytes.chunks(size).map(|chunk| Ok(bytes::Bytes::copy_from_slice(chunk))).collect();
                let mut call = Call::new(&HeaderMap::new(), stream::iter(chunks).boxed(), 100);
                std::iter::from_fn(|| call.next::<Value>().now_or_never().unwrap().transpose())
                    .collect::<Result<Vec<_>, _>>()
            };
            assert_eq!(read(&bytes).unwrap(), messages);
            assert!(read(&bytes[..bytes.len() - random.usize(1..9)]).is_err());
            assert!(read(&[&[0, random.u8(1..)][..], &bytes].concat()).is_err());
        }
    }
}
