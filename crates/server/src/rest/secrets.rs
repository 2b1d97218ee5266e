use axum::Json;
use axum::http::StatusCode;
use stockade_api::{InProject, Page, Secret, SetSecret};

use super::extract::{Authenticated, Object, Path, Query};
use super::policies::Named;
use super::reply::Reply;

/// Set or rotate a secret
#[utoipa::path(
    put, path = "/secrets/{name}", operation_id = "set_secret", params(Named, InProject), request_body = SetSecret,
    responses((status = 200, description = "Without its value", body = Secret)),
)]
pub async fn set(
    Authenticated(control, caller): Authenticated,
    Path(Named { name }): Path<Named>,
    Query(at): Query<InProject>,
    Object(request): Object<SetSecret>,
) -> Reply<Json<Secret>> {
    Ok(Json(control.set_secret(caller, at, name, request).await?))
}

/// List the project's secrets
#[utoipa::path(
    get, path = "/secrets", operation_id = "list_secrets", params(InProject),
    responses((status = 200, description = "Without their values", body = Page<Secret>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
) -> Reply<Json<Page<Secret>>> {
    Ok(Json(control.list_secrets(caller, at).await?))
}

/// Revoke a secret
#[utoipa::path(
    delete, path = "/secrets/{name}", operation_id = "delete_secret", params(Named, InProject),
    responses((status = 204, description = "No further request gets it")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(Named { name }): Path<Named>,
    Query(at): Query<InProject>,
) -> Reply<StatusCode> {
    control.delete_secret(caller, at, name).await?;
    Ok(StatusCode::NO_CONTENT)
}
