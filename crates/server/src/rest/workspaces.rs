use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde::Deserialize;
use stockade_api::{InProject, Name, Workspace, WorkspaceId};
use utoipa::IntoParams;

use super::extract::{Authenticated, Query, upload};
use super::files::Binary;
use super::reply::Reply;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Layering {
    /// The archive holds only the changes since this workspace. A character device 0:0 removes a path.
    base: Option<WorkspaceId>,
    /// The disk of the sandbox that it is for, which bounds its size. By default the server's default.
    disk_mib: Option<u64>,
    /// For the administrator: the project to put it in.
    project: Option<Name>,
}

/// Upload a folder as a tar archive, for a sandbox's `workspace`
#[utoipa::path(
    post, path = "/workspaces", params(Layering),
    request_body(content = inline(Binary), content_type = "application/x-tar"),
    responses((status = 201, description = "Stored", body = Workspace)),
)]
pub async fn add_workspace(
    Authenticated(control, caller): Authenticated,
    Query(Layering { base, disk_mib, project }): Query<Layering>,
    body: Body,
) -> Reply<(StatusCode, Json<Workspace>)> {
    Ok((
        StatusCode::CREATED,
        Json(control.add_workspace(caller, InProject { project }, base, disk_mib, upload(body)).await?),
    ))
}
