use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use stockade_api::{CreateSandbox, Notice, Page, PruneRequest, Sandbox, State};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query};
use super::reply::{Reply, json_lines};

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
    // The query's parser leaves it encoded, since for files it is a path.
    let after = paging.after.map(|it| percent_encoding::percent_decode_str(&it).decode_utf8_lossy().into());
    Ok(Json(control.list(caller, after, paging.limit).await?))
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

/// Pause a sandbox: its processes stay, and use no CPU
#[utoipa::path(
    post, path = "/sandboxes/{id}/pause", operation_id = "pause_sandbox", params(InSandbox),
    responses((status = 200, description = "Paused, or stopped if it was so", body = Sandbox)),
)]
pub async fn pause(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<Sandbox>> {
    Ok(Json(control.set_state(caller, id, State::Paused).await?))
}

/// Wake a paused or stopped sandbox
#[utoipa::path(
    post, path = "/sandboxes/{id}/resume", operation_id = "resume_sandbox", params(InSandbox),
    responses((status = 200, description = "Running", body = Sandbox)),
)]
pub async fn resume(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<Sandbox>> {
    Ok(Json(control.set_state(caller, id, State::Running).await?))
}

/// Stop a sandbox: its processes end, and its disk stays
#[utoipa::path(
    post, path = "/sandboxes/{id}/stop", operation_id = "stop_sandbox", params(InSandbox),
    responses((status = 200, description = "Stopped, and flushed", body = Sandbox)),
)]
pub async fn stop(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<Sandbox>> {
    Ok(Json(control.set_state(caller, id, State::Stopped).await?))
}

/// Delete stopped and failed sandboxes
#[utoipa::path(
    post, path = "/prune", operation_id = "prune_sandboxes", request_body = PruneRequest,
    responses((status = 200, description = "Those that went, or would", body = Page<Sandbox>)),
)]
pub async fn prune(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<PruneRequest>,
) -> Reply<Json<Page<Sandbox>>> {
    Ok(Json(control.prune(caller, request).await?))
}

/// Follow the approvals that wait and the sandboxes that are about to expire
#[utoipa::path(
    get, path = "/events", operation_id = "follow_events",
    responses((
        status = 200, description = "One a line: those that still hold, then each new one",
        body = Notice, content_type = "application/x-ndjson",
    )),
)]
pub async fn events(
    Authenticated(control, caller): Authenticated,
    axum::Extension(closing): axum::Extension<crate::listen::Closing>,
) -> Reply<Response> {
    let line = |notice| (serde_json::to_string(&notice).unwrap_or_default() + "\n").into();
    Ok(json_lines(control.notices(caller).await?.take_until(closing.wait()).map(line)))
}
