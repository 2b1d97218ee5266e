use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use stockade_api::{CostQuery, CostReport, FinishTask, FinishedTask, InProject, Page, SandboxUsage, UsageQuery};

use super::audit::{OfAnySandbox, OfTask};
use super::extract::{Authenticated, Object, Path, Query};
use super::reply::Reply;

/// See what a sandbox has used
#[utoipa::path(
    get, path = "/sandboxes/{id}/usage", operation_id = "get_usage", params(OfAnySandbox, UsageQuery),
    responses((status = 200, description = "Up to now", body = SandboxUsage)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(OfAnySandbox { id }): Path<OfAnySandbox>,
    Query(query): Query<UsageQuery>,
) -> Reply<Json<SandboxUsage>> {
    Ok(Json(control.usage(caller, id, query).await?))
}

/// See that for each of the project's sandboxes
#[utoipa::path(
    get, path = "/usage", operation_id = "list_usage", params(UsageQuery),
    responses((status = 200, description = "Oldest first", body = Page<SandboxUsage>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(query): Query<UsageQuery>,
) -> Reply<Json<Page<SandboxUsage>>> {
    Ok(Json(control.list_usage(caller, query).await?))
}

/// See what usage has cost, by project, task, sandbox, label or time
#[utoipa::path(get, path = "/cost", params(CostQuery), responses((status = 200, description = "In US dollars", body = CostReport)))]
pub async fn cost(
    Authenticated(control, caller): Authenticated,
    Query(query): Query<CostQuery>,
) -> Reply<Json<CostReport>> {
    Ok(Json(control.cost(caller, query).await?))
}

/// Record how a task ended. Its sandboxes stay
#[utoipa::path(
    post, path = "/tasks/{name}/finish", operation_id = "finish_task", params(OfTask, InProject), request_body = FinishTask,
    responses((status = 200, description = "Recorded", body = FinishedTask)),
)]
pub async fn finish(
    Authenticated(control, caller): Authenticated,
    Path(OfTask { name }): Path<OfTask>,
    Query(at): Query<InProject>,
    Object(request): Object<FinishTask>,
) -> Reply<Json<FinishedTask>> {
    Ok(Json(control.finish_task(caller, at, name, request).await?))
}

pub async fn metrics(Authenticated(control, caller): Authenticated) -> Reply<impl IntoResponse> {
    Ok((
        [(header::CONTENT_TYPE, crate::metrics::CONTENT_TYPE)],
        crate::metrics::render(&control.metrics(caller).await?),
    ))
}
