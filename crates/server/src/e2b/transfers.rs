//! Files' content, by a sandbox's access token or by a URL that was signed with it.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stockade_api::Error;
use stockade_api::files::{AtPath, Read};
use stockade_control::ByteStream;

use super::extract::{ACCESS_HEADER, Inside, Query, text};
use super::fault::{Fault, Reply};
use super::filesystem::{METADATA, base_name, lossy, metadata};
use super::{Door, gzip};

#[derive(Deserialize)]
struct Wish {
    path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<i64>,
}

pub struct Transfer {
    inside: Inside,
    path: Option<String>,
}

impl FromRequestParts<Door> for Transfer {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let Query(Wish { path, username, signature, signature_expiration: expiry }) =
            Query::from_request_parts(parts, door).await?;
        let user = username.filter(|name| !name.is_empty());
        let Some(signature) = signature.filter(|_| !parts.headers.contains_key(ACCESS_HEADER)) else {
            let inside = Inside::from_request_parts(parts, door).await?;
            return Ok(Self { inside: Inside { user: user.or(inside.user), ..inside }, path });
        };
        if expiry.is_some_and(|second| second < jiff::Timestamp::now().as_second()) {
            return Err(Fault::new(StatusCode::UNAUTHORIZED, "signature is already expired"));
        }
        let act = if parts.method == Method::POST { "write" } else { "read" };
        let (path_text, user_text) = (path.as_deref().unwrap_or_default(), user.as_deref().unwrap_or_default());
        // The signed text has no other mark of where the path ends.
        if user_text.contains(':') {
            return Err(Fault::invalid("a signed URL's user has no `:`"));
        }
        let (start, end) =
            (Sha256::new_with_prefix(format!("{path_text}:{act}:{user_text}:")), expiry.map(|it| format!(":{it}")));
        // A `+` that was not escaped has become a space.
        let given = signature.strip_prefix("v1_").unwrap_or_default().replace(' ', "+");
        let given = base64_simd::forgiving_decode_to_vec(given.as_bytes()).unwrap_or_default();
        let fits = |token: &str| {
            let digest = start.clone().chain_update(token).chain_update(end.as_deref().unwrap_or_default()).finalize();
            aws_lc_rs::constant_time::verify_slices_are_equal(&digest, &given).is_ok()
        };
        Ok(Self {
            inside: Inside { visitor: door.control.find_visitor(fits).await.map_err(Fault::inside)?, user },
            path,
        })
    }
}

/// A sandbox chose these bytes, so no browser may take them for a page of the API's origin.
pub fn bytes_reply(bytes: ByteStream) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, Body::from_stream(bytes)).into_response()
}

pub async fn download(Transfer { inside, path }: Transfer) -> Reply<Response> {
    let AtPath { path, user } = inside.at(&path.unwrap_or_default());
    Ok(bytes_reply(inside.files().read(Read { path, user, ..Read::default() }).await.map_err(Fault::inside)?.bytes))
}

fn malformed(error: multer::Error) -> Error {
    Error::invalid(format!("the form is malformed: {error}"), "send each file as a part named `file`")
}

pub async fn upload(Transfer { inside, path }: Transfer, headers: HeaderMap, body: Body) -> Reply<Json<Vec<Value>>> {
    let attribute = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
        Some((format!("{METADATA}{}", name.as_str().strip_prefix("x-metadata-")?), lossy(value.as_bytes())))
    };
    let attributes: BTreeMap<String, String> = headers.iter().filter_map(attribute).collect();
    let write = async |path: &str, content| {
        inside.files().write_with(inside.at(path), attributes.clone(), content).await.map_err(Fault::inside)?;
        let details = inside.files().details(inside.at(path)).await.map_err(Fault::inside)?;
        let path = lossy(details.entry.path.as_bytes());
        let mut written = json!({ "name": base_name(&path), "path": path, "type": "file" });
        if !attributes.is_empty() {
            written["metadata"] = json!(metadata(&details));
        }
        Reply::Ok(written)
    };
    let body = match (text(&headers, "content-encoding"), crate::rest::extract::upload(body)) {
        ("" | "identity", body) => body,
        ("gzip", body) => gzip::decode(body),
        _ => return Err(Fault::invalid("a body is plain or gzip")),
    };
    let Ok(boundary) = multer::parse_boundary(text(&headers, "content-type")) else {
        return Ok(Json(vec![write(&path.ok_or_else(|| Fault::invalid("give `path`"))?, body).await?]));
    };
    let (mut form, mut written) = (super::form::Form::new(body, boundary), Vec::new());
    while let Some(part) = form.next().await.map_err(malformed)? {
        let own = part.file_name().map(|name| name.replace("%22", "\""));
        let Some(path) = path.clone().filter(|it| !it.is_empty()).or(own).filter(|_| part.name() == Some("file"))
        else {
            continue;
        };
        written.push(write(&path, part.map_err(malformed).boxed()).await?);
    }
    Ok(Json(written))
}
