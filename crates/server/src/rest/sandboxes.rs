use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use stockade_api::{CreateSandbox, Page, Sandbox};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query};
use super::reply::Reply;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InSandbox {
    /// A name, an id or a unique prefix of an id, in that order.
    pub id: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// 1 to 1000, which is the default.
    limit: Option<u32>,
}

/// Create a sandbox, ready for a command
#[utoipa::path(
    post, path = "/sandboxes", operation_id = "create_sandbox", request_body = CreateSandbox,
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeating it gives the same sandbox")),
    responses((status = 201, description = "The sandbox", body = Sandbox)),
)]
pub async fn create(
    Authenticated(control, caller): Authenticated,
    headers: HeaderMap,
    Object(request): Object<CreateSandbox>,
) -> Reply<(StatusCode, Json<Sandbox>)> {
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    Ok((StatusCode::CREATED, Json(control.create(caller, request, key).await?)))
}

/// List the project's sandboxes, oldest first
#[utoipa::path(
    get, path = "/sandboxes", operation_id = "list_sandboxes", params(Paging),
    responses((status = 200, description = "One page", body = Page<Sandbox>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(paging): Query<Paging>,
) -> Reply<Json<Page<Sandbox>>> {
    Ok(Json(control.list(caller, paging.after, paging.limit).await?))
}

/// Describe a sandbox
#[utoipa::path(
    get, path = "/sandboxes/{id}", operation_id = "get_sandbox", params(InSandbox),
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<Sandbox>> {
    Ok(Json(control.get(caller, id).await?))
}

/// Delete a sandbox, in any state
#[utoipa::path(
    delete, path = "/sandboxes/{id}", operation_id = "delete_sandbox", params(InSandbox),
    responses((status = 204, description = "No process of it is left")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<StatusCode> {
    control.delete(caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
