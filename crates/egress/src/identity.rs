//! Where a sandbox asks for a token that says who it is. Nothing leaves the host for this.

use std::convert::Infallible;
use std::io;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use stockade_api::{Code, Error, IdentityToken, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Egress;

pub async fn serve(inside: impl AsyncRead + AsyncWrite + Unpin, egress: &Egress, keep_alive: bool) -> io::Result<()> {
    let reply = |request| async move {
        let (status, body) = match token(&request, egress).await {
            Ok(token) => (200, json!(token)),
            Err(error) => (error.code.http_status(), json!({ "error": error })),
        };
        let mut response = Response::new(format!("{body}\n"));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok::<_, Infallible>(response)
    };
    let served = http1::Builder::new()
        .keep_alive(keep_alive)
        .max_buf_size(16 * 1024)
        .serve_connection(TokioIo::new(inside), service_fn(reply));
    served.await.map_err(io::Error::other)
}

async fn token(request: &Request<Incoming>, egress: &Egress) -> Result<IdentityToken> {
    if request.method() != Method::GET || request.uri().path() != "/token" {
        return Err(Error::new(Code::NotFound, "there is no such route", "GET /token?audience=AUDIENCE"));
    }
    let asked = stockade_api::query::parse(request.uri().query().unwrap_or_default())?;
    egress.take_turn().await;
    egress.around.overseer.identity(&egress.owner, asked).await
}
