use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use stockade_api::{Error, SignedUrl, UrlRequest};
use utoipa::IntoParams;

use super::Door;
use super::extract::{Authenticated, Object, Path};
use super::reply::Reply;
use crate::preview::splice;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct AtPort {
    /// The sandbox.
    id: String,
    /// A TCP port in it.
    port: u16,
}

/// Make a URL by which a browser or any other client reaches a port, without a key, until it expires
#[utoipa::path(
    post, path = "/sandboxes/{id}/ports/{port}/url", operation_id = "sign_url", params(AtPort), request_body = UrlRequest,
    responses((status = 200, description = "The URL", body = SignedUrl)),
)]
pub async fn url(
    Authenticated(control, caller): Authenticated,
    State(door): State<Door>,
    Path(AtPort { id, port }): Path<AtPort>,
    Object(request): Object<UrlRequest>,
) -> Reply<Json<SignedUrl>> {
    Ok(Json(door.previews.signed_url(port, control.sign_url(caller, id, port, request).await?)?))
}

/// Turn this connection into a TCP connection to a port
#[utoipa::path(
    get, path = "/sandboxes/{id}/ports/{port}/tcp", operation_id = "connect_port",
    params(AtPort, ("Upgrade" = String, Header, description = "`tcp`, with `Connection: Upgrade`")),
    responses((status = 101, description = "The bytes that follow are the port's")),
)]
pub async fn tcp(
    Authenticated(control, caller): Authenticated,
    Path(AtPort { id, port }): Path<AtPort>,
    request: Request,
) -> Reply<Response> {
    if !request.headers().get(header::UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"tcp")) {
        let hint = "send `Connection: Upgrade` and `Upgrade: tcp`, or use `stockade forward`";
        return Err(Error::invalid("this route takes over its connection", hint).into());
    }
    let connection = control.connect(control.pass_for_key(caller, id, port).await?).await?;
    tokio::spawn(async move {
        if let Ok(client) = hyper::upgrade::on(request).await {
            splice(TokioIo::new(client), connection).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, "tcp")]).into_response())
}

/// Say where E2B's SDKs find the server. One that has no TCP port opens one on loopback
#[utoipa::path(
    post, path = "/e2b/address", operation_id = "e2b_address",
    responses((status = 200, description = "The address", body = stockade_api::Address)),
)]
pub async fn address(_: Authenticated, State(door): State<Door>) -> Reply<Json<stockade_api::Address>> {
    Ok(Json(door.previews.address()?))
}
