use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use stockade_api::{CreateVolume, Name, Page, Volume};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path};
use super::reply::Reply;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfVolume {
    name: Name,
}

/// Make an empty volume
#[utoipa::path(
    post, path = "/volumes", operation_id = "create_volume", request_body = CreateVolume,
    responses((status = 201, description = "The volume", body = Volume)),
)]
pub async fn create(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<CreateVolume>,
) -> Reply<(StatusCode, Json<Volume>)> {
    Ok((StatusCode::CREATED, Json(control.create_volume(caller, request).await?)))
}

/// List the project's volumes
#[utoipa::path(
    get, path = "/volumes", operation_id = "list_volumes",
    responses((status = 200, description = "By name", body = Page<Volume>)),
)]
pub async fn list(Authenticated(control, caller): Authenticated) -> Reply<Json<Page<Volume>>> {
    Ok(Json(control.list_volumes(caller).await?))
}

/// Delete a volume that no sandbox mounts
#[utoipa::path(
    delete, path = "/volumes/{name}", operation_id = "delete_volume", params(OfVolume),
    responses((status = 204, description = "Its files are gone")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(OfVolume { name }): Path<OfVolume>,
) -> Reply<StatusCode> {
    control.delete_volume(caller, name).await?;
    Ok(StatusCode::NO_CONTENT)
}
