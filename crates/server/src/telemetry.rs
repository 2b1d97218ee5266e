//! Sends spans to an OpenTelemetry collector, as OTLP over HTTP in JSON. One that is slow or away holds nothing up.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Request, Uri};
use serde_json::{Value, json};
use stockade_api::{Error, Result};
use stockade_control::Span;
use stockade_worker::Outside;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config;

/// Further spans are dropped.
const QUEUED: usize = 8192;
const BATCH: usize = 1024;
const GATHER_FOR: Duration = Duration::from_millis(500);
const PATH: &str = "/v1/traces";

pub struct Telemetry {
    ending: CancellationToken,
    task: JoinHandle<()>,
}

impl Telemetry {
    pub fn start(config: &config::Telemetry, outside: Arc<Outside>) -> Result<Option<(Self, mpsc::Sender<Span>)>> {
        let Some(endpoint) = &config.endpoint else { return Ok(None) };
        let base = endpoint.trim().trim_end_matches('/').trim_end_matches(PATH);
        let url = crate::webhook::web_url(&format!("{base}{PATH}"), "the `endpoint`", "telemetry")?;
        let headers = config.headers.iter().map(|(name, value)| name.parse().ok().zip(value.parse().ok()));
        let bad_header = || Error::invalid("one of the `headers` cannot be sent", "correct it under [telemetry]");
        let mut headers: HeaderMap = headers.collect::<Option<_>>().ok_or_else(bad_header)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let ((sender, spans), ending) = (mpsc::channel(QUEUED), CancellationToken::new());
        let task = tokio::spawn(export(spans, (url, headers), outside, ending.clone()));
        Ok(Some((Self { ending, task }, sender)))
    }

    pub async fn flush(self) {
        self.ending.cancel();
        let _ = self.task.await;
    }
}

async fn export(
    mut spans: mpsc::Receiver<Span>,
    (url, headers): (Uri, HeaderMap),
    outside: Arc<Outside>,
    ending: CancellationToken,
) {
    let mut was_failing = false;
    while !ending.is_cancelled() || !spans.is_empty() {
        if spans.len() < BATCH {
            ending.run_until_cancelled(tokio::time::sleep(GATHER_FOR)).await;
        }
        let batch: Vec<_> = std::iter::from_fn(|| spans.try_recv().ok()).take(BATCH).map(encode).collect();
        if batch.is_empty() {
            continue;
        }
        let resource =
            attributes([("service.name", Some("stockade")), ("service.version", Some(env!("CARGO_PKG_VERSION")))]);
        let scope = json!({ "scope": { "name": "stockade" }, "spans": batch });
        let body = json!({ "resourceSpans": [{ "resource": { "attributes": resource }, "scopeSpans": [scope] }] });
        let Ok(mut request) = Request::post(&url).body(body.to_string().into()) else { return };
        *request.headers_mut() = headers.clone();
        let sent = outside.request(request).await;
        if let (false, Err(error)) = (std::mem::replace(&mut was_failing, sent.is_err()), sent) {
            tracing::warn!(%error, "spans are dropped until the collector takes them");
        }
    }
}

fn attributes<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Value {
    pairs
        .into_iter()
        .filter_map(|(key, value)| Some(json!({ "key": key, "value": { "stringValue": value? } })))
        .collect()
}

fn encode(span: Span) -> Value {
    let (end, [internal, server], [unset, error]) = (span.ended_at.as_nanosecond(), [1, 2], [0, 2]);
    json!({
        "traceId": span.trace_id,
        "spanId": span.id,
        "parentSpanId": span.parent.unwrap_or_default(),
        "name": span.kind,
        "kind": if span.actor == "system" { internal } else { server },
        "startTimeUnixNano": (end - span.took.as_nanos() as i128).to_string(),
        "endTimeUnixNano": end.to_string(),
        "status": { "code": if span.is_error { error } else { unset } },
        "attributes": attributes([
            ("stockade.operation", Some(&span.operation)),
            ("stockade.project", Some(span.project.as_str())),
            ("stockade.actor", Some(&span.actor)),
            ("stockade.sandbox", span.sandbox.as_ref().map(|it| it.as_str())),
            ("stockade.outcome", Some(&span.outcome)),
        ]),
    })
}
