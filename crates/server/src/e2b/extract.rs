//! The parts of a request. The SDKs send fields that Stockade has no use for, so an unknown one is no error here.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use serde::de::DeserializeOwned;
use stockade_api::files::{AtPath, RawPath};
use stockade_control::{Caller, Control, Files, Visitor};

use super::fault::{Fault, Reply};
use super::{Door, KEY_HEADER, SANDBOX_HEADER};
use crate::rest::extract::whole;

pub const ACCESS_HEADER: &str = "x-access-token";

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A request to the control plane.
pub struct Keyed(pub Control, pub Caller);

impl FromRequestParts<Door> for Keyed {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let caller = door.control.authenticate(Some(text(&parts.headers, KEY_HEADER).trim()), false).await?;
        door.previews.address()?;
        Ok(Self(door.control.clone(), caller.in_trace(crate::rest::extract::traceparent(&parts.headers))))
    }
}

/// A request with a sandbox's access token.
#[derive(Clone)]
pub struct Inside {
    pub visitor: Visitor,
    /// By default the template's.
    pub user: Option<String>,
}

impl FromRequestParts<Door> for Inside {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let token = [(stockade_control::Door::Commands, text(&parts.headers, ACCESS_HEADER))];
        let visitor =
            door.control.admit_visitor(text(&parts.headers, SANDBOX_HEADER), &token).await.map_err(Fault::inside)?;
        let decode =
            |encoded: &str| String::from_utf8(base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).ok()?).ok();
        let basic = text(&parts.headers, header::AUTHORIZATION.as_str()).strip_prefix("Basic ");
        let pair =
            basic.map(|it| decode(it).ok_or_else(|| Fault::invalid("the user's name is unreadable"))).transpose()?;
        let user = pair.and_then(|pair| pair.split(':').next().filter(|name| !name.is_empty()).map(String::from));
        Ok(Self { visitor, user })
    }
}

impl Inside {
    /// E2B's daemon is root, whichever user it acts for.
    pub fn files(&self) -> Files {
        self.visitor.files().privileged()
    }

    pub fn at(&self, path: &str) -> AtPath {
        AtPath { path: RawPath(from_home(path).into_bytes()), user: self.user.clone() }
    }
}

/// A relative path starts at the user's home.
pub fn from_home(path: &str) -> String {
    if path.starts_with('/') || path == "~" || path.starts_with("~/") { path.into() } else { format!("~/{path}") }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Door> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, door).await;
        Ok(Self(path.map_err(|error| Fault::missing(error.body_text()))?.0))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Door> for Query<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, _: &Door) -> Reply<Self> {
        let parsed = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(Self).map_err(|error| Fault::invalid(format!("in the query: {:.300}", error.to_string())))
    }
}

/// No body is an empty object.
pub struct Object<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Door> for Object<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, door: &Door) -> Reply<Self> {
        Ok(Self(parse(&whole(request, door.max_json_bytes).await.map_err(|failure| failure.0)?)?))
    }
}

/// A null counts as a field that was left out.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> stockade_api::Result<T> {
    fn drop_nulls(value: &mut serde_json::Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
    }
    let read = || {
        let mut value = serde_json::from_slice(if json.trim_ascii().is_empty() { b"{}" } else { json })?;
        drop_nulls(&mut value);
        serde_json::from_value(value)
    };
    let hint = "Stockade serves E2B's SDKs of version 2";
    read().map_err(|error| stockade_api::Error::invalid(format!("in the body: {:.300}", error.to_string()), hint))
}
