use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use stockade_api::{Approval, Approve, Page, Scope, SignedAnswer};
use utoipa::IntoParams;

use super::Door;
use super::extract::{Authenticated, Object, Path, whole};
use super::reply::Reply;
use crate::webhook::HEADERS;

/// It is read before anything is known of its sender.
const MAX_SIGNED_BYTES: u64 = 4096;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfApproval {
    /// The approval's.
    id: String,
}

/// List what waits for an answer, oldest first
#[utoipa::path(
    get, path = "/approvals", operation_id = "list_approvals",
    responses((status = 200, description = "Without content over 64 KiB", body = Page<Approval>)),
)]
pub async fn list(Authenticated(control, caller): Authenticated) -> Reply<Json<Page<Approval>>> {
    Ok(Json(control.list_approvals(&caller).await?))
}

/// See all that an approval holds
#[utoipa::path(
    get, path = "/approvals/{id}", operation_id = "get_approval", params(OfApproval),
    responses((status = 200, description = "It is still waiting", body = Approval)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(OfApproval { id }): Path<OfApproval>,
) -> Reply<Response> {
    Ok(Json(&*control.get_approval(&caller, &id).await?).into_response())
}

/// Let it go on
#[utoipa::path(
    post, path = "/approvals/{id}/approve", params(OfApproval), request_body = Approve,
    responses((status = 204, description = "Approved")),
)]
pub async fn approve(
    Authenticated(control, caller): Authenticated,
    Path(OfApproval { id }): Path<OfApproval>,
    Object(Approve { scope }): Object<Approve>,
) -> Reply<StatusCode> {
    control.answer(caller, id, scope.or(Some(Scope::Once))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Refuse it
#[utoipa::path(post, path = "/approvals/{id}/deny", params(OfApproval), responses((status = 204, description = "Refused")))]
pub async fn deny(
    Authenticated(control, caller): Authenticated,
    Path(OfApproval { id }): Path<OfApproval>,
) -> Reply<StatusCode> {
    control.answer(caller, id, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Answer with a Standard Webhooks signature in place of a key
#[utoipa::path(
    post, path = "/approvals/webhook", operation_id = "answer_signed", request_body = SignedAnswer, security(()),
    params(("webhook-id" = String, Header), ("webhook-timestamp" = String, Header), ("webhook-signature" = String, Header)),
    responses((status = 204, description = "Answered")),
)]
pub async fn signed(State(door): State<Door>, request: Request) -> Reply<StatusCode> {
    let signature =
        HEADERS.map(|name| request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().into());
    door.control.answer_signed(&signature, &whole(request, MAX_SIGNED_BYTES).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
