use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Deserialize;
use stockade_api::{ExecEvent, ExecRequest, ExecResult, ProcessId, RunRequest, SignalRequest};
use stockade_control::Execution;
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query, input};
use super::files::Binary;
use super::reply::Reply;
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InProcess {
    /// The sandbox.
    id: String,
    /// From the stream's `started` event.
    process: ProcessId,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Closing {
    /// Close standard input after this body.
    close: Option<bool>,
}

fn json_lines(execution: Execution) -> Response {
    let lines = execution.map(|event| {
        let mut line = serde_json::to_vec(&event)?;
        line.push(b'\n');
        serde_json::Result::Ok(line)
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

/// Run a command and wait for its result
#[utoipa::path(
    post, path = "/sandboxes/{id}/exec", params(InSandbox), request_body = ExecRequest,
    responses((status = 200, description = "The command has ended, well or not", body = ExecResult)),
)]
pub async fn exec(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<ExecRequest>,
) -> Reply<Json<ExecResult>> {
    Ok(Json(control.exec(caller, id, request, false).await?.result().await?))
}

/// Run a command and stream its exact output
#[utoipa::path(
    post, path = "/sandboxes/{id}/exec/stream", params(InSandbox), request_body = ExecRequest,
    responses((status = 200, description = "One event a line", body = ExecEvent, content_type = "application/x-ndjson")),
)]
pub async fn exec_stream(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<ExecRequest>,
) -> Reply<Response> {
    Ok(json_lines(control.exec(caller, id, request, true).await?))
}

/// Create a sandbox, run one command and delete it
#[utoipa::path(
    post, path = "/run", request_body = RunRequest,
    responses((status = 200, description = "The command has ended and its sandbox is gone", body = ExecResult)),
)]
pub async fn run(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<RunRequest>,
) -> Reply<Json<ExecResult>> {
    Ok(Json(control.run(caller, request, false).await?.result().await?))
}

/// Like run, streamed. Closing the connection deletes the sandbox
#[utoipa::path(
    post, path = "/run/stream", request_body = RunRequest,
    responses((status = 200, description = "One event a line", body = ExecEvent, content_type = "application/x-ndjson")),
)]
pub async fn run_stream(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<RunRequest>,
) -> Reply<Response> {
    Ok(json_lines(control.run(caller, request, true).await?))
}

/// Write to a command that was started with `open_stdin`
#[utoipa::path(
    post, path = "/sandboxes/{id}/processes/{process}/stdin", params(InProcess, Closing),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 204, description = "All of it is written")),
)]
pub async fn write_stdin(
    Authenticated(control, caller): Authenticated,
    Path(InProcess { id, process }): Path<InProcess>,
    Query(Closing { close }): Query<Closing>,
    body: Body,
) -> Reply<StatusCode> {
    control.write_stdin(caller, id, process, input(body), close == Some(true)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Signal a running command
#[utoipa::path(
    post, path = "/sandboxes/{id}/processes/{process}/signal", params(InProcess), request_body = SignalRequest,
    responses((status = 204, description = "Sent")),
)]
pub async fn signal(
    Authenticated(control, caller): Authenticated,
    Path(InProcess { id, process }): Path<InProcess>,
    Object(request): Object<SignalRequest>,
) -> Reply<StatusCode> {
    control.signal(caller, id, process, request.signal).await?;
    Ok(StatusCode::NO_CONTENT)
}
