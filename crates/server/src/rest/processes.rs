use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use stockade_api::{ExecEvent, Following, Page, Process, ProcessOutput, Reading, SignalRequest, TerminalSize};
use stockade_control::ProcessRef;
use utoipa::IntoParams;

use super::exec::events;
use super::extract::{Authenticated, Object, Path, Query, input};
use super::files::Binary;
use super::reply::Reply;
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InProcess {
    /// The sandbox.
    id: String,
    /// An id, the name of an interpreter's context, or a unique prefix of an id.
    process: String,
}

impl From<InProcess> for ProcessRef {
    fn from(InProcess { id, process }: InProcess) -> Self {
        Self { sandbox: id, process }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// First wait up to this many seconds for the process to end.
    wait_s: Option<f64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Closing {
    /// Close standard input after this body. On a terminal, keep typing Ctrl-D.
    close: Option<bool>,
}

/// List the commands that run or are remembered, oldest first
#[utoipa::path(
    get, path = "/sandboxes/{id}/processes", operation_id = "list_processes", params(InSandbox),
    responses((status = 200, description = "All of them", body = Page<Process>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<Page<Process>>> {
    Ok(Json(control.processes(caller, id).await?))
}

/// Describe a process, or wait for its end
#[utoipa::path(
    get, path = "/sandboxes/{id}/processes/{process}", operation_id = "get_process", params(InProcess, Waiting),
    responses((status = 200, description = "The process, which may still be running", body = Process)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Query(Waiting { wait_s }): Query<Waiting>,
) -> Reply<Json<Process>> {
    Ok(Json(control.process(caller, at.into(), wait_s).await?))
}

/// Read a stretch of a process's output, lean or raw
#[utoipa::path(
    get, path = "/sandboxes/{id}/processes/{process}/output", operation_id = "read_output", params(InProcess, Reading),
    responses((status = 200, description = "The output so far", body = ProcessOutput)),
)]
pub async fn output(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Query(how): Query<Reading>,
) -> Reply<Json<ProcessOutput>> {
    Ok(Json(control.output(caller, at.into(), how).await?))
}

/// Stream a process's exact output from any offset
#[utoipa::path(
    get, path = "/sandboxes/{id}/processes/{process}/stream", operation_id = "attach", params(InProcess, Following),
    responses((status = 200, description = "One event a line", body = ExecEvent, content_type = "application/x-ndjson")),
)]
pub async fn stream(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Query(how): Query<Following>,
) -> Reply<Response> {
    Ok(events(control.follow(caller, at.into(), how).await?, how.text))
}

/// Write to a terminal, or to a command that was started with `open_stdin`
#[utoipa::path(
    post, path = "/sandboxes/{id}/processes/{process}/stdin", params(InProcess, Closing),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 204, description = "All of it is written")),
)]
pub async fn write_stdin(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Query(Closing { close }): Query<Closing>,
    body: Body,
) -> Reply<StatusCode> {
    control.write_stdin(caller, at.into(), input(body), close == Some(true)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Signal a command. 2 interrupts an interpreter and keeps its context
#[utoipa::path(
    post, path = "/sandboxes/{id}/processes/{process}/signal", params(InProcess), request_body = SignalRequest,
    responses((status = 204, description = "Sent")),
)]
pub async fn signal(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Object(request): Object<SignalRequest>,
) -> Reply<StatusCode> {
    control.signal(caller, at.into(), request.signal).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Change the size of a process's terminal
#[utoipa::path(
    post, path = "/sandboxes/{id}/processes/{process}/resize", params(InProcess), request_body = TerminalSize,
    responses((status = 204, description = "Changed")),
)]
pub async fn resize(
    Authenticated(control, caller): Authenticated,
    Path(at): Path<InProcess>,
    Object(size): Object<TerminalSize>,
) -> Reply<StatusCode> {
    control.resize(caller, at.into(), size).await?;
    Ok(StatusCode::NO_CONTENT)
}
