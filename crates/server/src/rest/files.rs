use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use stockade_api::{Workspace, WorkspaceId};
use stockade_control::FileRef;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Authenticated, Path, Query, upload};
use super::reply::Reply;
use super::sandboxes::InSandbox;

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(());

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AtPath {
    /// Inside the sandbox. A relative path starts where commands do.
    path: String,
    /// Whose rights apply. By default the template's user.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Layering {
    /// The archive holds only the changes since this workspace. A character device 0:0 removes a path.
    base: Option<WorkspaceId>,
    /// The disk of the sandbox that it is for, which bounds its size. By default the server's default.
    disk_mib: Option<u64>,
}

/// Read a file
#[utoipa::path(
    get, path = "/sandboxes/{id}/files", operation_id = "read_file", params(InSandbox, AtPath),
    responses((status = 200, description = "Its bytes", body = inline(Binary), content_type = "application/octet-stream")),
)]
pub async fn read(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Query(AtPath { path, user }): Query<AtPath>,
) -> Reply<Response> {
    // A sandbox wrote this, so a browser must never run it.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    ];
    Ok((headers, Body::from_stream(control.read_file(caller, id, FileRef { path, user }).await?)).into_response())
}

/// Write a file, all or nothing, and make its folders
#[utoipa::path(
    put, path = "/sandboxes/{id}/files", operation_id = "write_file", params(InSandbox, AtPath),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 204, description = "Written")),
)]
pub async fn write(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Query(AtPath { path, user }): Query<AtPath>,
    body: Body,
) -> Reply<StatusCode> {
    control.write_file(caller, id, FileRef { path, user }, upload(body)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Upload a folder as a tar archive, for a sandbox's `workspace`
#[utoipa::path(
    post, path = "/workspaces", params(Layering),
    request_body(content = inline(Binary), content_type = "application/x-tar"),
    responses((status = 201, description = "Stored", body = Workspace)),
)]
pub async fn add_workspace(
    Authenticated(control, caller): Authenticated,
    Query(Layering { base, disk_mib }): Query<Layering>,
    body: Body,
) -> Reply<(StatusCode, Json<Workspace>)> {
    Ok((StatusCode::CREATED, Json(control.add_workspace(caller, base, disk_mib, upload(body)).await?)))
}
