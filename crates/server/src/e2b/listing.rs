//! Looking at sandboxes.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State as Shared;
use axum::http::HeaderValue;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::State;
use stockade_control::{Leased, Sample};

use super::extract::{Keyed, Path, Query};
use super::fault::{Fault, Reply};
use super::{DAEMON_VERSION, Door, sandboxes, templates};

const MAX_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Paging {
    limit: Option<usize>,
    next_token: Option<String>,
    order: Option<String>,
}

impl Paging {
    /// Each item comes with when it was made, and its id. The newest is first unless the request says otherwise.
    pub fn page(self, items: impl Iterator<Item = (Timestamp, String, Value)>) -> Response {
        let keyed = items.map(|(time, id, item)| (format!("{:016}-{id}", time.as_millisecond()), item));
        let mut items: Vec<(String, Value)> = keyed.collect::<BTreeMap<_, _>>().into_iter().collect();
        let is_rising = self.order.as_deref() == Some("asc");
        if !is_rising {
            items.reverse();
        }
        if let Some(last) = self.next_token.filter(|token| !token.is_empty()) {
            items.retain(|(key, _)| if is_rising { *key > last } else { *key < last });
        }
        let limit = self.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        let next =
            items.get(limit - 1).filter(|_| items.len() > limit).and_then(|(key, _)| HeaderValue::try_from(key).ok());
        let mut response =
            Json(items.into_iter().take(limit).map(|(_, item)| item).collect::<Vec<_>>()).into_response();
        if let Some(next) = next {
            response.headers_mut().insert("x-next-token", next);
        }
        response
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    metadata: Option<String>,
    state: Option<String>,
    started_after: Option<String>,
    template: Option<String>,
}

#[derive(Deserialize)]
pub struct Period {
    start: Option<i64>,
    end: Option<i64>,
}

/// A stopped one is paused too, without its memory.
fn state(leased: &Leased) -> &'static str {
    if leased.sandbox.state == State::Running { "running" } else { "paused" }
}

fn listed(leased: &Leased) -> Value {
    let (sandbox, limits) = (&leased.sandbox, leased.sandbox.limits);
    let mounts: Vec<Value> = sandbox.volumes.iter().map(|it| json!({ "name": it.name, "path": it.path })).collect();
    json!({
        "sandboxID": sandbox.id, "templateID": sandbox.template, "alias": sandbox.template, "clientID": "stockade",
        "envdVersion": DAEMON_VERSION, "state": state(leased), "startedAt": sandbox.created_at, "endAt": leased.runs_until,
        "cpuCount": limits.cpus.ceil() as u64, "memoryMB": limits.memory_mib, "diskSizeMB": limits.disk_mib,
        "metadata": sandbox.labels, "volumeMounts": mounts, "pausedRetentionSeconds": sandbox.retention_s,
        "expiresAt": sandbox.expires_at.filter(|_| sandbox.state != State::Running),
    })
}

/// The SDKs escape each key and value, and then the whole as a query.
fn labels(filter: &str) -> Reply<Vec<(String, String)>> {
    let pairs: Vec<(String, String)> =
        serde_urlencoded::from_str(filter).map_err(|_| Fault::invalid("`metadata` is no query"))?;
    let decode = |text: String| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    Ok(pairs.into_iter().map(|(key, value)| (decode(key), decode(value))).collect())
}

pub async fn list(
    Keyed(control, caller): Keyed,
    Shared(door): Shared<Door>,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Response> {
    let labels = labels(filter.metadata.as_deref().unwrap_or_default())?;
    let after = filter.started_after.map(|text| text.parse::<Timestamp>()).transpose();
    let after = after.map_err(|_| Fault::invalid("`startedAfter` is not a time"))?;
    let template = filter.template.map(|name| templates::local_name(&door, &name));
    let matches = |leased: &&Leased| {
        labels.iter().all(|(key, value)| leased.sandbox.labels.get(key) == Some(value))
            && filter.state.as_ref().is_none_or(|states| states.split(',').any(|it| it == state(leased)))
            && after.is_none_or(|after| leased.sandbox.created_at >= after)
            && template.as_ref().is_none_or(|name| *name == leased.sandbox.template)
    };
    let all = control.list_leased(&caller).await?;
    Ok(paging.page(all.iter().filter(matches).map(|it| (it.sandbox.created_at, it.sandbox.id.to_string(), listed(it)))))
}

pub async fn get(
    Keyed(control, caller): Keyed,
    Shared(door): Shared<Door>,
    Path(id): Path<String>,
) -> Reply<Json<Value>> {
    let leased = control.get_leased(&caller, &id).await?;
    let (mut detail, handle) = (listed(&leased), sandboxes::handle(&door, &leased)?);
    let mut network = leased.notes.as_object().cloned().unwrap_or_default();
    detail["allowInternetAccess"] = network.remove("allow_internet_access").into();
    network.insert("allowPublicTraffic".into(), leased.is_public.into());
    detail["network"] = network.into();
    let on_timeout = if leased.then == State::Deleted { "kill" } else { "pause" };
    detail["lifecycle"] = json!({ "autoResume": leased.wakes, "onTimeout": on_timeout });
    for field in ["envdAccessToken", "domain"] {
        detail[field] = handle[field].clone();
    }
    Ok(Json(detail))
}

pub async fn metrics(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Query(period): Query<Period>,
) -> Reply<Json<Vec<Value>>> {
    let (limits, samples) = control.samples(&caller, &id).await?;
    let period = period.start.unwrap_or(i64::MIN)..=period.end.unwrap_or(i64::MAX);
    let metric = |Sample { at, cpus, usage }: Sample| {
        json!({
            "timestamp": at, "timestampUnix": at.as_second(), "cpuCount": limits.cpus.ceil() as u64,
            "cpuUsedPct": (100.0 * cpus / limits.cpus).min(100.0), "memCache": 0,
            "memUsed": usage.memory_bytes.min(limits.memory_mib << 20), "memTotal": limits.memory_mib << 20,
            "diskUsed": usage.disk_bytes, "diskTotal": limits.disk_mib << 20,
        })
    };
    Ok(Json(samples.into_iter().filter(|sample| period.contains(&sample.at.as_second())).map(metric).collect()))
}
