use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use stockade_api::{
    BackupRequest, CreateSnapshot, ForkRequest, Forked, ImportRequest, Page, RestoreRequest, Restored, Sandbox,
    Snapshot,
};
use stockade_control::Content;
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query, upload};
use super::files::{Binary, attachment};
use super::reply::Reply;
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfSnapshot {
    /// A name, an id or a unique prefix of an id, in that order.
    snapshot: String,
}

/// Keep a sandbox's files as they are now
#[utoipa::path(
    post, path = "/sandboxes/{id}/snapshots", operation_id = "create_snapshot", params(InSandbox),
    request_body = CreateSnapshot, responses((status = 201, description = "Flushed", body = Snapshot)),
)]
pub async fn create(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<CreateSnapshot>,
) -> Reply<(StatusCode, Json<Snapshot>)> {
    Ok((StatusCode::CREATED, Json(control.create_snapshot(caller, id, request).await?)))
}

/// List the project's snapshots
#[utoipa::path(
    get, path = "/snapshots", operation_id = "list_snapshots",
    responses((status = 200, description = "Oldest first", body = Page<Snapshot>)),
)]
pub async fn list(Authenticated(control, caller): Authenticated) -> Reply<Json<Page<Snapshot>>> {
    Ok(Json(control.list_snapshots(caller).await?))
}

/// Delete a snapshot
#[utoipa::path(
    delete, path = "/snapshots/{snapshot}", operation_id = "delete_snapshot", params(OfSnapshot),
    responses((status = 204, description = "Sandboxes that were made from it keep their files")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(OfSnapshot { snapshot }): Path<OfSnapshot>,
) -> Reply<StatusCode> {
    control.delete_snapshot(caller, snapshot).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Put a snapshot in the place of a sandbox's files
#[utoipa::path(
    post, path = "/sandboxes/{id}/restore", operation_id = "restore_sandbox", params(InSandbox),
    request_body = RestoreRequest,
    responses((status = 200, description = "Started again, unless it was stopped", body = Restored)),
)]
pub async fn restore(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<RestoreRequest>,
) -> Reply<Json<Restored>> {
    Ok(Json(control.restore(caller, id, request.snapshot).await?))
}

/// Make new sandboxes with this one's files
#[utoipa::path(
    post, path = "/sandboxes/{id}/fork", operation_id = "fork_sandbox", params(InSandbox), request_body = ForkRequest,
    responses((status = 201, description = "All of them, ready for a command", body = Forked)),
)]
pub async fn fork(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<ForkRequest>,
) -> Reply<(StatusCode, Json<Forked>)> {
    Ok((StatusCode::CREATED, Json(control.fork(caller, id, request).await?)))
}

/// Download a sandbox as one archive
#[utoipa::path(
    get, path = "/sandboxes/{id}/export", operation_id = "export_sandbox", params(InSandbox),
    responses((status = 200, description = "The archive", body = inline(Binary), content_type = "application/x-tar")),
)]
pub async fn export(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Response> {
    Ok(attachment("application/x-tar", Content { size: None, bytes: control.export(caller, id).await? }))
}

/// Download all of the server's state as one archive (administrator only)
#[utoipa::path(
    post, path = "/backup", operation_id = "back_up", request_body = BackupRequest,
    responses((status = 200, description = "For `stockade backup restore`", body = inline(Binary), content_type = "application/x-tar")),
)]
pub async fn back_up(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<BackupRequest>,
) -> Reply<Response> {
    Ok(attachment("application/x-tar", Content { size: None, bytes: control.back_up(caller, request).await? }))
}

/// Make a sandbox from an export
#[utoipa::path(
    post, path = "/imports", operation_id = "import_sandbox", params(ImportRequest),
    request_body(content = inline(Binary), content_type = "application/x-tar"),
    responses((status = 201, description = "It is stopped", body = Sandbox)),
)]
pub async fn import(
    Authenticated(control, caller): Authenticated,
    Query(request): Query<ImportRequest>,
    body: Body,
) -> Reply<(StatusCode, Json<Sandbox>)> {
    Ok((StatusCode::CREATED, Json(control.import(caller, request, upload(body)).await?)))
}
