//! The tools that run something.

use rmcp::model::ContentBlock;
use serde::Deserialize;
use stockade_api::{Error, ExecEvent, ExecRequest, ExecResult, Language, Reading, Result, UrlRequest};
use stockade_client::RemoteProcess;
use stockade_output::Gatherer;

use crate::{Answer, Session};

const DEFAULT_TIMEOUT_S: f64 = 120.0;
const MAX_PICTURES: usize = 8;
/// Long enough to show that a server has failed to start.
const FIRST_OUTPUT_S: f64 = 1.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    command: String,
    timeout_s: Option<f64>,
    background: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    code: String,
    language: Option<Language>,
    timeout_s: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    port: u16,
}

/// Sends its signal if it is dropped with a process: the client has cancelled the call.
struct Cancel(Option<RemoteProcess>, i32);

impl Drop for Cancel {
    fn drop(&mut self) {
        if let (Some(process), signal) = (self.0.take(), self.1) {
            tokio::spawn(async move { process.signal(signal).await });
        }
    }
}

async fn execute(session: &Session, request: ExecRequest, signal: i32) -> Result<ExecResult> {
    let sandbox = session.sandbox().await?;
    let (mut events, mut cancel) = (session.client.exec_stream(&sandbox, &request).await?, Cancel(None, signal));
    let mut gatherer = Gatherer::new(stockade_output::DEFAULT_BUDGET, false);
    loop {
        let event = events.next().await?;
        let is_last = matches!(event, ExecEvent::Exit(_));
        if let ExecEvent::Started { process, .. } = &event {
            cancel.0 = Some(session.client.process(&sandbox, process.as_str()));
        }
        gatherer.add(event);
        if is_last {
            cancel.0 = None;
            return Ok(gatherer.finish(false));
        }
    }
}

fn answer(mut result: ExecResult) -> Result<Answer> {
    let picture = |rich: stockade_api::RichResult| {
        rich.formats.into_iter().find(|(media, _)| ["image/png", "image/jpeg"].contains(&media.as_str()))
    };
    let pictures = std::mem::take(&mut result.results).into_iter().filter_map(picture).take(MAX_PICTURES);
    let text = ContentBlock::text(serde_json::to_string(&result).map_err(Error::internal)?);
    let content = [text].into_iter().chain(pictures.map(|(media, data)| ContentBlock::image(data, media))).collect();
    Ok(Answer { content, has_failed: result.outcome.exit_code != 0 })
}

pub async fn run(session: &Session, Run { command, timeout_s, background }: Run) -> Result<Answer> {
    let request =
        ExecRequest { command: Some(command), shell_name: "mcp".parse().ok(), timeout_s, ..ExecRequest::default() };
    if background != Some(true) {
        return answer(
            execute(session, ExecRequest { timeout_s: timeout_s.or(Some(DEFAULT_TIMEOUT_S)), ..request }, 9).await?,
        );
    }
    let sandbox = session.sandbox().await?;
    let started = session.client.exec_detached(&sandbox, &ExecRequest { detach: Some(true), ..request }).await?;
    let reading = Reading { wait_s: Some(FIRST_OUTPUT_S), ..Reading::default() };
    let output = session.client.process(&sandbox, started.process.as_str()).output(&reading).await?;
    let mut shown = serde_json::to_value(&output).map_err(Error::internal)?;
    shown["pid"] = started.pid.into();
    shown.as_object_mut().map(|fields| fields.remove("next"));
    Ok(Answer { has_failed: output.outcome.is_some_and(|it| it.exit_code != 0), ..shown.to_string().into() })
}

pub async fn run_code(session: &Session, RunCode { code, language, timeout_s }: RunCode) -> Result<Answer> {
    let timeout_s = timeout_s.or(Some(DEFAULT_TIMEOUT_S));
    // An interrupt keeps the interpreter's state.
    answer(
        execute(session, ExecRequest { code: Some(code), lang: language, timeout_s, ..ExecRequest::default() }, 2)
            .await?,
    )
}

pub async fn preview_url(session: &Session, Preview { port }: Preview) -> Result<Answer> {
    Ok(session.client.signed_url(&session.sandbox().await?, port, UrlRequest::default()).await?.url.into())
}
