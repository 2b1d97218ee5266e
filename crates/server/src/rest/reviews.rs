use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use stockade_api::{PromoteRequest, Review, ReviewRequest};
use stockade_control::Content;
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path};
use super::files::{Binary, attachment};
use super::reply::Reply;
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InReview {
    /// A name, an id or a unique prefix of an id, in that order.
    id: String,
    /// Its hash, 8 or more digits of that, or `latest`.
    review: String,
}

/// Keep what has changed in the workspace, or in another folder, as it is now
#[utoipa::path(
    post, path = "/sandboxes/{id}/reviews", operation_id = "create_review", params(InSandbox),
    request_body = ReviewRequest, responses((status = 201, description = "The review", body = Review)),
)]
pub async fn create(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<ReviewRequest>,
) -> Reply<(StatusCode, Json<Review>)> {
    Ok((StatusCode::CREATED, Json(control.review(caller, id, request).await?)))
}

/// Describe a review
#[utoipa::path(
    get, path = "/sandboxes/{id}/reviews/{review}", operation_id = "get_review", params(InReview),
    responses((status = 200, description = "The review", body = Review)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(InReview { id, review }): Path<InReview>,
) -> Reply<Json<Review>> {
    Ok(Json(control.get_review(caller, id, review).await?))
}

/// Download a review as a patch for `git apply`
#[utoipa::path(
    get, path = "/sandboxes/{id}/reviews/{review}/patch", operation_id = "read_patch", params(InReview),
    responses((status = 200, description = "With what is held back", body = inline(Binary), content_type = "text/x-diff")),
)]
pub async fn patch(
    Authenticated(control, caller): Authenticated,
    Path(InReview { id, review }): Path<InReview>,
) -> Reply<Response> {
    Ok(attachment("text/x-diff", Content { size: None, bytes: control.patch(caller, id, review).await? }))
}

/// Pass the policy's check and approval, and download the content to promote
#[utoipa::path(
    post, path = "/sandboxes/{id}/reviews/{review}/promote", operation_id = "promote_review", params(InReview),
    request_body = PromoteRequest,
    responses((
        status = 200, description = "Each new content under its SHA-256; or for commits, git's files below `objects`",
        body = inline(Binary), content_type = "application/x-tar",
    )),
)]
pub async fn promote(
    Authenticated(control, caller): Authenticated,
    Path(InReview { id, review }): Path<InReview>,
    Object(request): Object<PromoteRequest>,
) -> Reply<Response> {
    Ok(attachment(
        "application/x-tar",
        Content { size: None, bytes: control.promote(caller, id, review, request).await? },
    ))
}

/// Say that those changes have been written
#[utoipa::path(
    post, path = "/sandboxes/{id}/reviews/{review}/promoted", operation_id = "mark_promoted", params(InReview),
    request_body = PromoteRequest, responses((status = 204, description = "They no longer await review")),
)]
pub async fn promoted(
    Authenticated(control, caller): Authenticated,
    Path(InReview { id, review }): Path<InReview>,
    Object(request): Object<PromoteRequest>,
) -> Reply<StatusCode> {
    control.mark_promoted(caller, id, review, request).await?;
    Ok(StatusCode::NO_CONTENT)
}
