//! The code interpreter. A context's id starts with its language; a bash context is a named shell.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{Code, Error, ExecEvent, ExecRequest, Language, Name, Process, Result, RichResult, random_hex};
use stockade_control::{Door as Opens, Order, ProcessRef, Visitor, as_text};

use super::extract::{ACCESS_HEADER, Inside, Object, Path, from_home, text};
use super::fault::{Fault, Reply};
use super::{Door, SANDBOX_HEADER};
use crate::rest::json_lines;

const BASH: &str = "bash";
const FORMATS: [(&str, &str); 10] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
    ("application/javascript", "javascript"),
];

/// The body of a call, or of a new context.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: std::collections::BTreeMap<String, String>,
    cwd: Option<String>,
}

/// The SDKs' calls about contexts carry the traffic token, and not always the access token.
pub struct Manager(Visitor);

impl FromRequestParts<Door> for Manager {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let given = |name| text(&parts.headers, name);
        let tokens = [(Opens::Commands, given(ACCESS_HEADER)), (Opens::Ports, given(crate::preview::TRAFFIC_HEADER))];
        door.control.admit_visitor(given(SANDBOX_HEADER), &tokens).await.map(Self).map_err(Fault::inside)
    }
}

fn language(given: Option<&str>) -> Reply<&'static str> {
    match given.unwrap_or("python").trim().to_ascii_lowercase().as_str() {
        "python" | "" => Ok(Language::Python.as_str()),
        "javascript" | "js" => Ok(Language::Javascript.as_str()),
        BASH => Ok(BASH),
        other => Err(Fault::invalid(format!("Stockade runs python, javascript and bash, and not {other:.40}"))),
    }
}

fn language_of(context: &Name) -> &str {
    context.as_str().split('-').next().unwrap_or_default()
}

fn order(visitor: &Visitor, context: &Name, code: String, rest: ExecRequest) -> Order {
    let request = match language_of(context).parse() {
        Ok(lang) => ExecRequest { code: Some(code), lang: Some(lang), context: Some(context.clone()), ..rest },
        Err(_) => ExecRequest { command: Some(code), shell_name: Some(context.clone()), ..rest },
    };
    Order::Exec(visitor.sandbox.to_string(), request.into())
}

fn at(visitor: &Visitor, process: impl ToString) -> ProcessRef {
    ProcessRef { sandbox: visitor.sandbox.to_string(), process: process.to_string() }
}

/// One that was killed has been deleted. One that ended by itself starts anew.
fn is_there(process: &Process) -> bool {
    process.outcome.is_none_or(|outcome| outcome.signal != Some(9) || outcome.oom_killed || outcome.timed_out)
}

async fn find(visitor: &Visitor, id: &str) -> Reply<Name> {
    let missing = || Fault::missing(format!("context {id:.80} not found"));
    let context: Name = id.parse().map_err(|_| missing())?;
    language(Some(language_of(&context))).map_err(|_| missing())?;
    if id == language_of(&context) || language_of(&context) == BASH {
        return Ok(context);
    }
    match visitor.control.process(visitor.caller.clone(), at(visitor, id), None).await {
        Err(error) if error.code != Code::ProcessNotFound => Err(Fault::inside(error)),
        found => found.ok().filter(is_there).map(|_| context).ok_or_else(missing),
    }
}

fn result(RichResult { main, formats }: RichResult) -> Value {
    let mut line = json!({ "type": "result", "is_main_result": main });
    for (media, content) in formats {
        match FORMATS.iter().find(|(known, _)| *known == media).map(|(_, name)| *name) {
            Some("json") => line["json"] = serde_json::from_str(&content).unwrap_or(content.into()),
            Some("text") => {
                let unquoted =
                    ['\'', '"'].into_iter().find_map(|quote| content.strip_prefix(quote)?.strip_suffix(quote));
                line["text"] = unquoted.unwrap_or(&content).into();
            }
            Some(name) => line[name] = content.into(),
            None => line["extra"][media] = content.into(),
        }
    }
    line
}

/// A client that gives up interrupts its code, so that the context is free for the next call.
struct Running(Visitor, Option<ProcessRef>);

impl Drop for Running {
    fn drop(&mut self) {
        if let (Visitor { control, caller, .. }, Some(process)) = (self.0.clone(), self.1.take()) {
            tokio::spawn(async move { control.signal(caller, process, 2).await });
        }
    }
}

pub async fn execute(
    Inside { visitor, .. }: Inside,
    State(door): State<Door>,
    Object(wish): Object<Wish>,
) -> Reply<Response> {
    let context = match wish.context_id.as_deref().filter(|id| !id.is_empty()) {
        Some(id) => find(&visitor, id).await?,
        None => find(&visitor, language(wish.language.as_deref())?).await?,
    };
    let order =
        order(&visitor, &context, wish.code, ExecRequest { env: Some(wish.env_vars), ..ExecRequest::default() });
    let events = visitor.control.stream(visitor.caller.clone(), order).await.map_err(Fault::inside)?;
    let count = 1 + door.memo.get(&visitor.sandbox, format!("count {context}")).as_u64().unwrap_or(0);
    door.memo.set(&visitor.sandbox, format!("count {context}"), &count.into());
    let (is_bash, mut running) = (language_of(&context) == BASH, Running(visitor, None));
    let translate = move |event| {
        let running = &mut running;
        let output = |kind, text| json!({ "type": kind, "text": text, "timestamp": jiff::Timestamp::now().as_nanosecond() as i64 });
        let error = |name: &str, value: String, traceback: String| json!({ "type": "error", "name": name, "value": value, "traceback": traceback });
        match event {
            ExecEvent::Started { process, .. } => {
                running.1 = Some(at(&running.0, process));
                vec![json!({ "type": "number_of_executions", "execution_count": count })]
            }
            ExecEvent::Stdout(piece) => vec![output("stdout", piece.text)],
            ExecEvent::Stderr(piece) => vec![output("stderr", piece.text)],
            ExecEvent::Result(rich) => vec![result(rich)],
            ExecEvent::Exception(it) => vec![error(&it.name, it.message, it.traceback)],
            ExecEvent::Skipped(_) => {
                vec![error("OutputLost", "output was lost while nobody read it".into(), String::new())]
            }
            ExecEvent::Exit(outcome) => {
                running.1 = None;
                let failure = (is_bash && outcome.exit_code != 0)
                    .then(|| error("ExitStatus", outcome.exit_code.to_string(), String::new()));
                failure.into_iter().chain([json!({ "type": "end_of_execution" })]).collect()
            }
            ExecEvent::Error { error: why } => {
                running.1 = None;
                vec![error("UnexpectedEndOfExecution", why.to_string(), String::new())]
            }
            _ => Vec::new(),
        }
    };
    Ok(json_lines(as_text(events).map(translate).flat_map(stream::iter).map(|line| format!("{line}\n").into_bytes())))
}

fn shown(door: &Door, visitor: &Visitor, context: &Name) -> Value {
    let cwd = door.memo.get(&visitor.sandbox, format!("cwd {context}"));
    json!({ "id": context, "language": language_of(context), "cwd": cwd.as_str().unwrap_or("/home/user") })
}

async fn begin(door: &Door, visitor: &Visitor, context: &Name, cwd: Option<String>) -> Reply<()> {
    let rest = ExecRequest { cwd: cwd.as_deref().map(from_home), ..ExecRequest::default() };
    let begun = visitor
        .control
        .result(visitor.caller.clone(), order(visitor, context, "\n".into(), rest))
        .await
        .map_err(Fault::inside)?;
    if let Some(exception) = begun.exception {
        let _ = end(visitor, context).await;
        return Err(Fault::invalid(format!("cannot start the context: {} {}", exception.message, begun.stderr)));
    }
    door.memo.set(&visitor.sandbox, format!("cwd {context}"), &cwd.into());
    door.memo.set(&visitor.sandbox, format!("count {context}"), &0.into());
    Ok(())
}

async fn end(visitor: &Visitor, context: &Name) -> Result<()> {
    let Visitor { control, caller, .. } = visitor;
    if language_of(context) == BASH {
        return Err(Error::invalid("a bash context has no process to end", "make another"));
    }
    match control.signal(caller.clone(), at(visitor, context), 9).await {
        Ok(()) => control.process(caller.clone(), at(visitor, context), Some(10.0)).await.map(drop),
        Err(error) if matches!(error.code, Code::ProcessNotFound | Code::ProcessEnded) => Ok(()),
        failed => failed,
    }
}

pub async fn create(
    Manager(visitor): Manager,
    State(door): State<Door>,
    Object(wish): Object<Wish>,
) -> Reply<Json<Value>> {
    let context =
        format!("{}-{}", language(wish.language.as_deref())?, random_hex(8)?).parse().map_err(Error::internal)?;
    begin(&door, &visitor, &context, wish.cwd).await?;
    Ok(Json(shown(&door, &visitor, &context)))
}

pub async fn list(Manager(visitor): Manager, State(door): State<Door>) -> Reply<Json<Vec<Value>>> {
    let all =
        visitor.control.processes(visitor.caller.clone(), visitor.sandbox.to_string()).await.map_err(Fault::inside)?;
    let running =
        all.items.into_iter().filter(|it| it.outcome.is_none()).filter_map(|it| it.context?.parse::<Name>().ok());
    let mut contexts: Vec<Name> = Language::ALL.iter().filter_map(|language| language.as_str().parse().ok()).collect();
    contexts.extend(running.filter(|it| it.as_str().contains('-') && language_of(it).parse::<Language>().is_ok()));
    Ok(Json(contexts.iter().map(|context| shown(&door, &visitor, context)).collect()))
}

pub async fn delete(Manager(visitor): Manager, Path(id): Path<String>) -> Reply<StatusCode> {
    end(&visitor, &find(&visitor, &id).await?).await.map(|()| StatusCode::OK).map_err(Fault::inside)
}

pub async fn restart(Manager(visitor): Manager, State(door): State<Door>, Path(id): Path<String>) -> Reply<StatusCode> {
    let context = find(&visitor, &id).await?;
    end(&visitor, &context).await.map_err(Fault::inside)?;
    let cwd = door.memo.get(&visitor.sandbox, format!("cwd {context}")).as_str().map(String::from);
    begin(&door, &visitor, &context, cwd).await.map(|()| StatusCode::OK)
}
