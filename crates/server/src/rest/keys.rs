use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use stockade_api::{CreateKey, DashboardLink, IssuedKey, Key, Page, RotateKey, ServerKey};

use super::extract::{Authenticated, Object, Path};
use super::reply::Reply;

/// Make a key (administrator only)
#[utoipa::path(
    post, path = "/keys", operation_id = "create_key", request_body = CreateKey,
    responses((status = 201, description = "The key, shown this once", body = IssuedKey)),
)]
pub async fn create(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<CreateKey>,
) -> Reply<(StatusCode, Json<IssuedKey>)> {
    Ok((StatusCode::CREATED, Json(control.create_key(caller, request).await?)))
}

/// List the keys of all projects (administrator only)
#[utoipa::path(
    get, path = "/keys", operation_id = "list_keys",
    responses((status = 200, description = "Without their secrets", body = Page<Key>)),
)]
pub async fn list(Authenticated(control, caller): Authenticated) -> Reply<Json<Page<Key>>> {
    Ok(Json(control.list_keys(caller).await?))
}

/// Revoke a key (administrator only)
#[utoipa::path(
    delete, path = "/keys/{id}", operation_id = "delete_key", params(("id" = String, Path, description = "The key's id")),
    responses((status = 204, description = "Revoked")),
)]
pub async fn delete(Authenticated(control, caller): Authenticated, Path(id): Path<String>) -> Reply<StatusCode> {
    control.delete_key(caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give a key a new secret (administrator only)
#[utoipa::path(
    post, path = "/keys/{id}/rotate", operation_id = "rotate_key", request_body = RotateKey,
    params(("id" = String, Path, description = "The key's id")),
    responses((status = 200, description = "The key, shown this once", body = IssuedKey)),
)]
pub async fn rotate(
    Authenticated(control, caller): Authenticated,
    Path(id): Path<String>,
    Object(request): Object<RotateKey>,
) -> Reply<Json<IssuedKey>> {
    Ok(Json(control.rotate_key(caller, id, request).await?))
}

/// Replace one of the server's own keys (administrator only)
#[utoipa::path(
    post, path = "/server-keys/{kind}/rotate", operation_id = "rotate_server_key",
    params(("kind" = inline(ServerKey), Path, description = "Which")),
    responses((status = 204, description = "Rotated")),
)]
pub async fn rotate_own(
    Authenticated(control, caller): Authenticated,
    Path(kind): Path<ServerKey>,
) -> Reply<StatusCode> {
    control.rotate_server_key(caller, kind).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get a link that signs a browser in to the dashboard. A server that has no TCP port opens one on loopback
#[utoipa::path(
    post, path = "/dashboard", operation_id = "dashboard_link",
    responses((status = 200, description = "It is good once, for a minute", body = DashboardLink)),
)]
pub async fn dashboard(
    Authenticated(control, caller): Authenticated,
    State(door): State<super::Door>,
) -> Reply<Json<DashboardLink>> {
    let (ticket, expires_at) = control.dashboard_ticket(caller).await?;
    let url = format!("{}{}#ticket={ticket}", door.previews.port.url_until(expires_at)?, crate::dashboard::PATH);
    Ok(Json(DashboardLink { url, expires_at }))
}
