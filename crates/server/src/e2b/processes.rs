//! Commands and terminals, which E2B knows by their pid or by a tag.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{Code, Error, ExecEvent, ExecRequest, Following, Outcome, Process, Result, TerminalSize};
use stockade_control::{Execution, Order, ProcessRef, Visitor};

use super::Door;
use super::extract::{Inside, from_home};
use super::rpc::{Answer, Call, Message, Messages, Refusal};

/// Of a command's description, for later listings.
const MAX_NOTE_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize, serde::Serialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: TerminalSize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: Option<i64>,
    tag: Option<String>,
}

/// The request of each call about a process. Each reads the fields that it has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct About {
    process: Selector,
    input: Input,
    signal: Value,
    pty: Option<Terminal>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    #[serde(alias = "pty")]
    stdin: String,
}

#[derive(Deserialize)]
struct InputEvent {
    start: Option<About>,
    data: Option<About>,
}

fn ping() -> Value {
    json!({ "event": { "keepalive": {} } })
}

fn at(visitor: &Visitor, process: impl ToString) -> ProcessRef {
    ProcessRef { sandbox: visitor.sandbox.to_string(), process: process.to_string() }
}

async fn commands(visitor: &Visitor) -> Result<Vec<Process>> {
    let all = visitor.control.processes(visitor.caller.clone(), visitor.sandbox.to_string()).await?.items;
    Ok(all.into_iter().filter(|process| process.context.is_none()).collect())
}

async fn find(door: &Door, visitor: &Visitor, selector: &Selector) -> Result<ProcessRef> {
    let noted = match selector {
        Selector { pid: Some(pid), .. } => door.memo.get(&visitor.sandbox, format!("pid {pid}")),
        Selector { tag, .. } => door.memo.get(&visitor.sandbox, format!("tag {}", tag.as_deref().unwrap_or_default())),
    };
    if let Some(process) = noted.as_str() {
        return Ok(at(visitor, process));
    }
    let found = commands(visitor).await?.into_iter().rfind(|process| Some(process.pid.into()) == selector.pid);
    let missing = || Error::new(Code::ProcessNotFound, "the process was not found", "list the sandbox's commands");
    found.map(|found| at(visitor, found.process)).ok_or_else(missing)
}

fn ending(outcome: Outcome) -> Value {
    let status = match outcome.signal {
        Some(9) => "signal: killed".into(),
        Some(15) => "signal: terminated".into(),
        Some(signal) => format!("signal: {signal}"),
        None => format!("exit status {}", outcome.exit_code),
    };
    let code = if outcome.signal.is_some() { -1 } else { outcome.exit_code };
    let mut end = json!({ "exitCode": code, "exited": outcome.signal.is_none(), "status": status });
    if code != 0 {
        end["error"] = format!("{status}{}", if outcome.oom_killed { " (out of memory)" } else { "" }).into();
    }
    end
}

fn messages(events: Execution, has_terminal: bool) -> Messages {
    let translate = move |event| {
        let data = |name: &str, piece: stockade_api::Piece| json!({ "data": { name: base64_simd::STANDARD.encode_to_string(piece.into_bytes()) } });
        let event = match event {
            ExecEvent::Started { pid, .. } => json!({ "start": { "pid": pid } }),
            ExecEvent::Stdout(piece) => data(if has_terminal { "pty" } else { "stdout" }, piece),
            ExecEvent::Stderr(piece) => data("stderr", piece),
            ExecEvent::Exit(outcome) if outcome.timed_out => return Some(Err(Refusal::Deadline)),
            ExecEvent::Exit(outcome) => json!({ "end": ending(outcome) }),
            ExecEvent::Skipped(_) => {
                return Some(Err(Error::new(
                    Code::TooLarge,
                    "output was lost while nobody read it",
                    "read it as it comes",
                )
                .into()));
            }
            ExecEvent::Error { error } => return Some(Err(error.into())),
            _ => return None,
        };
        Some(Ok(json!({ "event": event })))
    };
    events.filter_map(move |event| std::future::ready(translate(event))).boxed()
}

pub async fn start(Inside { visitor, user }: Inside, State(door): State<Door>, mut call: Call) -> Response {
    let start = async {
        let Start { process: config, pty, tag, stdin } = call.only().await?;
        let (has_terminal, has_input) = (pty.is_some(), pty.is_some() || stdin != Some(false));
        let mut note = json!({ "config": config });
        tag.iter().for_each(|tag| note["tag"] = tag.as_str().into());
        let request = ExecRequest {
            argv: Some([config.cmd].into_iter().chain(config.args).collect()),
            env: Some(config.envs),
            cwd: config.cwd.filter(|cwd| !cwd.is_empty()).map(|cwd| from_home(&cwd)),
            user,
            timeout_s: call.timeout.map(|timeout| timeout.as_secs_f64()),
            tty: pty.map(|terminal| terminal.size),
            open_stdin: Some(has_input),
            // Otherwise its input would end with this stream.
            detach: Some(has_input),
            ..ExecRequest::default()
        };
        let (Visitor { control, caller, sandbox }, order) =
            (visitor.clone(), Order::Exec(visitor.sandbox.to_string(), request.into()));
        let begin = async {
            if !has_input {
                return control.stream(caller, order).await;
            }
            let started = control.detach(caller.clone(), order).await?;
            control.follow(caller, at(&visitor, started.process), Following::default()).await
        };
        let no_folder = |error: Error| {
            if error.code == Code::PathNotFound { Error { code: Code::InvalidRequest, ..error } } else { error }
        };
        let remember = move |event: &ExecEvent| {
            let ExecEvent::Started { process, pid, .. } = event else { return };
            door.memo.set(&sandbox, format!("pid {pid}"), &json!(process));
            if note.to_string().len() <= MAX_NOTE_BYTES {
                tag.iter().for_each(|tag| door.memo.set(&sandbox, format!("tag {tag}"), &json!(process)));
                door.memo.set(&sandbox, format!("process {process}"), &note);
            }
        };
        Ok(messages(begin.await.map_err(no_folder)?.inspect(remember).boxed(), has_terminal))
    };
    let started = start.await;
    call.reply(started, ping())
}

/// Gives the output from now on.
pub async fn connect(Inside { visitor, .. }: Inside, State(door): State<Door>, mut call: Call) -> Response {
    let connect = async {
        let found = find(&door, &visitor, &call.only::<About>().await?.process).await?;
        let process = visitor.control.process(visitor.caller.clone(), found, None).await?;
        let so_far = process.output_bytes;
        let from = Following {
            stdout_offset: Some(so_far.stdout),
            stderr_offset: Some(so_far.stderr),
            ..Following::default()
        };
        let events = visitor.control.follow(visitor.caller.clone(), at(&visitor, process.process), from).await?;
        Ok(call.limited(messages(events, process.tty.is_some())))
    };
    let connected = connect.await;
    call.reply(connected, ping())
}

pub async fn list(Inside { visitor, .. }: Inside, State(door): State<Door>, _: Message<Value>) -> Answer {
    let describe = |process: Process| {
        let noted =
            Some(door.memo.get(&visitor.sandbox, format!("process {}", process.process))).filter(Value::is_object);
        let mut described =
            noted.unwrap_or_else(|| json!({ "config": Config { cmd: process.command, ..Config::default() } }));
        described["pid"] = process.pid.into();
        described
    };
    let running = commands(&visitor).await?.into_iter().filter(|process| process.outcome.is_none());
    Ok(Json(json!({ "processes": running.map(describe).collect::<Vec<_>>() })))
}

async fn feed(door: &Door, visitor: &Visitor, process: &Selector, input: Input, close: bool) -> Answer {
    let bytes = base64_simd::forgiving_decode_to_vec(input.stdin.as_bytes());
    let bytes = bytes.map_err(|_| Error::invalid("the input is not base64", "encode it"))?;
    let input = stream::iter(Some(bytes).filter(|bytes| !bytes.is_empty()).map(|bytes| Ok(bytes.into()))).boxed();
    visitor.control.write_stdin(visitor.caller.clone(), find(door, visitor, process).await?, input, close).await?;
    Ok(Json(json!({})))
}

pub async fn send_input(inside: Inside, State(door): State<Door>, Message(about): Message<About>) -> Answer {
    feed(&door, &inside.visitor, &about.process, about.input, false).await
}

pub async fn close_stdin(inside: Inside, State(door): State<Door>, Message(about): Message<About>) -> Answer {
    feed(&door, &inside.visitor, &about.process, Input::default(), true).await
}

pub async fn stream_input(inside: Inside, State(door): State<Door>, mut call: Call) -> Response {
    let pass_on = async {
        let mut process = Selector::default();
        while let Some(InputEvent { start, data }) = call.next().await? {
            process = start.map_or(process, |start| start.process);
            if let Some(data) = data {
                drop(feed(&door, &inside.visitor, &process, data.input, false).await?);
            }
        }
        Ok(stream::iter([Ok(json!({}))]).boxed())
    };
    let passed = pass_on.await;
    call.reply(passed, ping())
}

pub async fn send_signal(
    Inside { visitor, .. }: Inside,
    State(door): State<Door>,
    Message(about): Message<About>,
) -> Answer {
    let signal = match (about.signal.as_str(), about.signal.as_i64()) {
        (Some("SIGNAL_SIGKILL"), _) | (_, Some(9)) => 9,
        (Some("SIGNAL_SIGTERM"), _) | (_, Some(15)) => 15,
        _ => return Err(Error::invalid("the signal is unknown", "send SIGNAL_SIGKILL or SIGNAL_SIGTERM").into()),
    };
    visitor.control.signal(visitor.caller.clone(), find(&door, &visitor, &about.process).await?, signal).await?;
    Ok(Json(json!({})))
}

pub async fn update(
    Inside { visitor, .. }: Inside,
    State(door): State<Door>,
    Message(about): Message<About>,
) -> Answer {
    let process = find(&door, &visitor, &about.process).await?;
    if let Some(terminal) = about.pty {
        visitor.control.resize(visitor.caller.clone(), process, terminal.size).await?;
    }
    Ok(Json(json!({})))
}
