//! The parts of a request. Each fails in the API's own form of error.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header;
use axum::http::request::Parts;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use stockade_api::{Code, Error, parse_json};
use stockade_control::{ByteStream, Caller, Control, SESSION_PREFIX};

use super::Door;
use super::reply::{Failure, Reply};
use crate::listen::Peer;

/// An upload that sends nothing for this long is given up.
const STALL: Duration = Duration::from_secs(120);

/// The only way for a handler to reach control. It comes first, so no body is read for a stranger.
pub struct Authenticated(pub Control, pub Caller);

impl FromRequestParts<Door> for Authenticated {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let key = bearer(&parts.headers);
        let is_owner = parts.extensions.get::<Peer>().is_some_and(|peer| peer.is_owner);
        let caller = match key.filter(|key| key.starts_with(SESSION_PREFIX)) {
            Some(token) => {
                let caller = door.control.authenticate_session(token).await?;
                crate::dashboard::require_part_of_page(&parts.method, parts.uri.path()).map(|()| caller)?
            }
            None => door.control.authenticate(key, is_owner).await?,
        };
        Ok(Self(door.control.clone(), caller.in_trace(traceparent(&parts.headers))))
    }
}

pub fn traceparent(headers: &axum::http::HeaderMap) -> Option<&str> {
    headers.get("traceparent")?.to_str().ok()
}

/// Credentials of another kind give an empty key.
pub fn bearer(headers: &axum::http::HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION).map(|value| {
        let credentials = value.to_str().ok().and_then(|text| text.split_once(' '));
        credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim())
    })
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Door> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, door).await;
        Ok(Self(path.map_err(|error| Error::invalid(error.body_text(), "check the ids in the URL"))?.0))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Door> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Door) -> Reply<Self> {
        Ok(Self(stockade_api::query::parse(parts.uri.query().unwrap_or_default())?))
    }
}

/// A JSON body, whatever its `Content-Type` says.
pub struct Object<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Door> for Object<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, door: &Door) -> Reply<Self> {
        Ok(Self(parse_json(&whole(request, door.max_json_bytes).await?)?))
    }
}

pub async fn whole(request: Request, limit: u64) -> Reply<Vec<u8>> {
    let too_large = || {
        let size =
            if limit.is_multiple_of(1 << 20) { format!("{} MiB", limit >> 20) } else { format!("{limit} bytes") };
        let message = format!("the body is over the limit of {size} for JSON (`max_json_body`)");
        Failure(Error::new(Code::TooLarge, message, "upload large content through the files route"))
    };
    if request.body().size_hint().lower() > limit {
        return Err(too_large());
    }
    let (mut body, mut bytes) = (upload(request.into_body()), Vec::new());
    while let Some(chunk) = body.next().await {
        bytes.extend_from_slice(&chunk?);
        if bytes.len() as u64 > limit {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

/// A body that may pause for any length of time.
pub fn input(body: Body) -> ByteStream {
    let cut_off = |error| Error::invalid(format!("the request's body was cut off: {error}"), "send it again");
    body.into_data_stream().map(move |chunk| chunk.map_err(cut_off)).boxed()
}

/// A body that must keep coming.
pub fn upload(body: Body) -> ByteStream {
    let next = |mut body: ByteStream| async move {
        let stalled = |_| Error::invalid("the request's body stalled", "send it again, without long pauses");
        let chunk = tokio::time::timeout(STALL, body.next()).await.map_err(stalled)?.transpose()?;
        Ok(chunk.map(|chunk| (chunk, body)))
    };
    stream::try_unfold(input(body), next).fuse().boxed()
}
