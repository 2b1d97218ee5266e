use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde_json::json;
use stockade_api::Page;
use stockade_api::files::*;
use stockade_control::{Content, Files};
use utoipa::ToSchema;

use super::Door;
use super::extract::{Authenticated, Object, Path, Query, upload};
use super::reply::{Failure, Reply, json_lines};
use super::sandboxes::InSandbox;

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(());

/// The files of the sandbox in the URL, for an authenticated caller.
pub struct Of(Files);

impl FromRequestParts<Door> for Of {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let Authenticated(control, caller) = Authenticated::from_request_parts(parts, door).await?;
        let Path(InSandbox { id }) = Path::from_request_parts(parts, door).await?;
        Ok(Self(control.files(caller, id)))
    }
}

/// A sandbox wrote this, so a browser must never run it.
pub fn attachment(kind: &'static str, content: Content) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    ];
    let size = content.size.map(|size| [(ESTIMATED_SIZE, size.to_string())]);
    (headers, size, Body::from_stream(content.bytes)).into_response()
}

fn done(result: stockade_api::Result<()>) -> Reply<StatusCode> {
    Ok(result.map(|()| StatusCode::NO_CONTENT)?)
}

/// Read a file, or a range of its bytes or lines
#[utoipa::path(
    get, path = "/sandboxes/{id}/files", operation_id = "read_file", params(InSandbox, Read),
    responses((status = 200, description = "Its bytes", body = inline(Binary), content_type = "application/octet-stream")),
)]
pub async fn read(Of(files): Of, Query(at): Query<Read>) -> Reply<Response> {
    Ok(attachment("application/octet-stream", files.read(at).await?))
}

/// Write a file, all or nothing, and make its folders
#[utoipa::path(
    put, path = "/sandboxes/{id}/files", operation_id = "write_file", params(InSandbox, Write),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 204, description = "Written")),
)]
pub async fn write(Of(files): Of, Query(at): Query<Write>, body: Body) -> Reply<StatusCode> {
    done(files.write(at, upload(body)).await)
}

/// Remove a file, a symlink or a folder
#[utoipa::path(
    delete, path = "/sandboxes/{id}/files", operation_id = "remove_file", params(InSandbox, Tree),
    responses((status = 204, description = "Removed")),
)]
pub async fn remove(Of(files): Of, Query(at): Query<Tree>) -> Reply<StatusCode> {
    done(files.remove(at).await)
}

/// Replace exact text in a file, all or nothing
#[utoipa::path(
    post, path = "/sandboxes/{id}/files/edit", operation_id = "edit_file", params(InSandbox, AtPath), request_body = Edit,
    responses((status = 200, description = "Replaced", body = Edited)),
)]
pub async fn edit(Of(files): Of, Query(at): Query<AtPath>, Object(edit): Object<Edit>) -> Reply<Json<Edited>> {
    Ok(Json(files.edit(at, edit).await?))
}

/// Describe what is at a path
#[utoipa::path(
    get, path = "/sandboxes/{id}/files/stat", operation_id = "stat_file", params(InSandbox, AtPath),
    responses((status = 200, description = "The entry", body = FileEntry)),
)]
pub async fn stat(Of(files): Of, Query(at): Query<AtPath>) -> Reply<Json<FileEntry>> {
    Ok(Json(files.stat(at).await?))
}

/// List a folder, or what matches a glob below it, in order of path
#[utoipa::path(
    get, path = "/sandboxes/{id}/files/list", operation_id = "list_files", params(InSandbox, List),
    responses((status = 200, description = "One page", body = Page<FileEntry>)),
)]
pub async fn list(Of(files): Of, Query(at): Query<List>) -> Reply<Json<Page<FileEntry>>> {
    Ok(Json(files.list(at).await?))
}

/// Find the lines that match a pattern, in a file or below a folder
#[utoipa::path(
    get, path = "/sandboxes/{id}/files/search", operation_id = "search_files", params(InSandbox, Search),
    responses((status = 200, description = "In order of path", body = Matches)),
)]
pub async fn search(Of(files): Of, Query(at): Query<Search>) -> Reply<Json<Matches>> {
    Ok(Json(files.search(at).await?))
}

/// Make a folder, and those above it
#[utoipa::path(
    post, path = "/sandboxes/{id}/files/mkdir", operation_id = "make_folder", params(InSandbox, AtPath),
    responses((status = 204, description = "It exists")),
)]
pub async fn make_folder(Of(files): Of, Query(at): Query<AtPath>) -> Reply<StatusCode> {
    done(files.make_folder(at).await)
}

/// Move or rename
#[utoipa::path(
    post, path = "/sandboxes/{id}/files/move", operation_id = "move_file", params(InSandbox, Move),
    responses((status = 204, description = "Moved")),
)]
pub async fn rename(Of(files): Of, Query(at): Query<Move>) -> Reply<StatusCode> {
    done(files.rename(at).await)
}

/// Stream the changes to a file or in a folder
#[utoipa::path(
    get, path = "/sandboxes/{id}/files/watch", operation_id = "watch_files", params(InSandbox, Tree),
    responses((
        status = 200, description = "One change a line. After a failure, a last line of the type `error`",
        body = FileChange, content_type = "application/x-ndjson",
    )),
)]
pub async fn watch(Of(files): Of, Query(at): Query<Tree>) -> Reply<Response> {
    let line = |change: stockade_api::Result<FileChange>| {
        let failed = |error| Ok(json!({ "type": "error", "error": error }).to_string());
        (change.map_or_else(failed, |change| serde_json::to_string(&change)).unwrap_or_default() + "\n").into()
    };
    Ok(json_lines(files.watch(at).await?.map(line)))
}

/// Download a folder's content, or one file or symlink, as a tar archive
#[utoipa::path(
    get, path = "/sandboxes/{id}/files/archive", operation_id = "read_archive", params(InSandbox, AtPath),
    responses((status = 200, description = "The archive", body = inline(Binary), content_type = "application/x-tar")),
)]
pub async fn pack(Of(files): Of, Query(at): Query<AtPath>) -> Reply<Response> {
    Ok(attachment("application/x-tar", files.pack(at).await?))
}

/// Unpack a tar archive into a folder, which is made if need be
#[utoipa::path(
    put, path = "/sandboxes/{id}/files/archive", operation_id = "write_archive", params(InSandbox, AtPath),
    request_body(content = inline(Binary), content_type = "application/x-tar"),
    responses((status = 204, description = "Unpacked")),
)]
pub async fn unpack(Of(files): Of, Query(at): Query<AtPath>, body: Body) -> Reply<StatusCode> {
    done(files.unpack(at, upload(body)).await)
}
