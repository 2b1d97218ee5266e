use axum::Json;
use axum::http::StatusCode;
use stockade_api::{CreateKey, IssuedKey, Key, Page};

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
