use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Deserialize;
use stockade_api::{AuditKey, AuditQuery, AuditRecord, InProject, Name, Receipt};
use stockade_control::ByteStream;
use utoipa::IntoParams;

use super::extract::{Authenticated, Path, Query};
use super::reply::Reply;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfAnySandbox {
    /// A name, an id or a unique prefix of an id. The sandbox may be gone.
    pub id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfTask {
    pub name: Name,
}

/// After a failure the body is cut off.
fn lines(bytes: ByteStream) -> Response {
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(bytes)).into_response()
}

/// Read or follow the audit log
#[utoipa::path(
    get, path = "/audit", operation_id = "query_audit", params(AuditQuery),
    responses((status = 200, description = "One a line, oldest first", body = AuditRecord, content_type = "application/x-ndjson")),
)]
pub async fn query(
    Authenticated(control, caller): Authenticated,
    axum::Extension(closing): axum::Extension<crate::listen::Closing>,
    Query(query): Query<AuditQuery>,
) -> Reply<Response> {
    let (follows, records) = (query.follow == Some(true), control.audit(caller, query).await?);
    Ok(lines(if follows { records.take_until(closing.wait()).boxed() } else { records }))
}

/// Get the whole audit log, with its seals. For the administrator
#[utoipa::path(
    get, path = "/audit/export", operation_id = "export_audit",
    responses((status = 200, description = "For `stockade audit verify`", body = String, content_type = "application/x-ndjson")),
)]
pub async fn export(Authenticated(control, caller): Authenticated) -> Reply<Response> {
    Ok(lines(control.export_audit(caller).await?))
}

/// Get the key that verifies exports and receipts
#[utoipa::path(get, path = "/audit/key", operation_id = "audit_key", responses((status = 200, description = "The public key", body = AuditKey)))]
pub async fn key(Authenticated(control, caller): Authenticated) -> Json<AuditKey> {
    Json(control.audit_key(&caller))
}

/// End the audit log's file, and begin the next. For the administrator
#[utoipa::path(post, path = "/audit/rotate", operation_id = "rotate_audit", responses((status = 204, description = "Rotated")))]
pub async fn rotate(Authenticated(control, caller): Authenticated) -> Reply<StatusCode> {
    control.rotate_audit(caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get a signed statement of what a sandbox did
#[utoipa::path(
    get, path = "/sandboxes/{id}/receipt", params(OfAnySandbox),
    responses((status = 200, description = "As of now", body = Receipt)),
)]
pub async fn sandbox_receipt(
    Authenticated(control, caller): Authenticated,
    Path(OfAnySandbox { id }): Path<OfAnySandbox>,
) -> Reply<Json<Receipt>> {
    Ok(Json(control.sandbox_receipt(caller, id).await?))
}

/// Get one for all of a task's sandboxes
#[utoipa::path(
    get, path = "/tasks/{name}/receipt", params(OfTask, InProject),
    responses((status = 200, description = "As of now", body = Receipt)),
)]
pub async fn task_receipt(
    Authenticated(control, caller): Authenticated,
    Path(OfTask { name }): Path<OfTask>,
    Query(at): Query<InProject>,
) -> Reply<Json<Receipt>> {
    Ok(Json(control.task_receipt(caller, at, name).await?))
}
