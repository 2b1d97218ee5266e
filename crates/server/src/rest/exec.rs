use axum::Json;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use stockade_api::{ExecEvent, ExecRequest, ExecResult, Process, RunRequest};
use stockade_control::{Caller, Control, Execution, Order, as_text};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Authenticated, Object, Path, Query};
use super::reply::{Reply, json_lines};
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Encoding {
    /// Give `text` in place of `data`.
    text: Option<bool>,
}

/// The result, or with `detach` the process.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ExecReply {
    Ended(ExecResult),
    Detached(Process),
}

pub fn events(execution: Execution, text: Option<bool>) -> Response {
    let execution = if text == Some(true) { as_text(execution) } else { execution };
    json_lines(execution.map(|event| event.to_line()))
}

async fn reply(control: Control, caller: Caller, order: Order) -> Reply<Response> {
    let reply = match order.is_detached() {
        true => ExecReply::Detached(control.detach(caller, order).await?),
        false => ExecReply::Ended(control.result(caller, order).await?),
    };
    Ok(Json(reply).into_response())
}

/// Run a command or code, and wait for its result
#[utoipa::path(
    post, path = "/sandboxes/{id}/exec", params(InSandbox), request_body = ExecRequest,
    responses((status = 200, description = "The command has ended, well or not, or is detached", body = ExecReply)),
)]
pub async fn exec(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<Box<ExecRequest>>,
) -> Reply<Response> {
    reply(control, caller, Order::Exec(id, request)).await
}

/// Run a command or code, and stream its exact output
#[utoipa::path(
    post, path = "/sandboxes/{id}/exec/stream", params(InSandbox, Encoding), request_body = ExecRequest,
    responses((status = 200, description = "One event a line", body = ExecEvent, content_type = "application/x-ndjson")),
)]
pub async fn exec_stream(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Query(Encoding { text }): Query<Encoding>,
    Object(request): Object<Box<ExecRequest>>,
) -> Reply<Response> {
    Ok(events(control.stream(caller, Order::Exec(id, request)).await?, text))
}

/// Create a sandbox, run one command and delete it
#[utoipa::path(
    post, path = "/run", request_body = RunRequest,
    responses((status = 200, description = "The command has ended and its sandbox is gone, or it is detached", body = ExecReply)),
)]
pub async fn run(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<Box<RunRequest>>,
) -> Reply<Response> {
    reply(control, caller, Order::Run(request)).await
}

/// Like run, streamed. Closing the connection deletes the sandbox
#[utoipa::path(
    post, path = "/run/stream", params(Encoding), request_body = RunRequest,
    responses((status = 200, description = "One event a line", body = ExecEvent, content_type = "application/x-ndjson")),
)]
pub async fn run_stream(
    Authenticated(control, caller): Authenticated,
    Query(Encoding { text }): Query<Encoding>,
    Object(request): Object<Box<RunRequest>>,
) -> Reply<Response> {
    Ok(events(control.stream(caller, Order::Run(request)).await?, text))
}
