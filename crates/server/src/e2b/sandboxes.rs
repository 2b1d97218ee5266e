//! Creating sandboxes, and their lives from then on.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State as Shared;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{CreateSandbox, ForkRequest, LimitsRequest, State, VolumeMount};
use stockade_control::{Leased, Renewal, Terms};

use super::extract::{Keyed, Object, Path, text};
use super::fault::{Fault, Reply};
use super::network::Network;
use super::{DAEMON_VERSION, Door, SANDBOX_HEADER, templates};

const DEFAULT_TIMEOUT_S: u64 = 300;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    metadata: BTreeMap<String, String>,
    env_vars: BTreeMap<String, String>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    auto_pause: bool,
    auto_pause_memory: Option<bool>,
    auto_resume: Switch,
    paused_retention_seconds: Option<u64>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u64>,
    network: Network,
    volume_mounts: Vec<VolumeMount>,
    iam: Identities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Switch {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identities {
    tokens: BTreeMap<String, Identity>,
}

#[derive(Deserialize)]
struct Identity {
    audience: String,
}

/// The body of the routes that change a sandbox. Each reads the fields that it has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wish {
    timeout: Option<u64>,
    memory: Option<bool>,
    count: Option<u32>,
    paused_retention_seconds: Option<u64>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u64>,
}

/// What a client needs to reach it.
pub fn handle(door: &Door, leased: &Leased) -> Reply<Value> {
    Ok(json!({
        "sandboxID": leased.sandbox.id, "templateID": leased.sandbox.template, "alias": leased.sandbox.template,
        "clientID": "stockade", "envdVersion": DAEMON_VERSION, "domain": door.previews.address()?.domain,
        "envdAccessToken": leased.access_token, "trafficAccessToken": leased.traffic_token,
    }))
}

pub async fn create(
    Keyed(control, caller): Keyed,
    Shared(door): Shared<Door>,
    headers: HeaderMap,
    Object(new): Object<NewSandbox>,
) -> Reply<(StatusCode, Json<Value>)> {
    let request = CreateSandbox {
        template: Some(templates::resolve(&door, &caller, new.template.as_deref().unwrap_or("base")).await?),
        env: Some(new.env_vars),
        labels: Some(new.metadata),
        limits: Some(LimitsRequest { cpus: new.cpu_count, memory_mib: new.memory_mib, ..LimitsRequest::default() }),
        retention_s: new.paused_retention_seconds,
        volumes: Some(new.volume_mounts),
        ..CreateSandbox::default()
    };
    let terms = Terms {
        seconds: new.timeout.unwrap_or(DEFAULT_TIMEOUT_S),
        then: match (new.auto_pause, new.auto_pause_memory) {
            (false, _) => State::Deleted,
            (true, Some(false)) => State::Stopped,
            (true, _) => State::Paused,
        },
        wakes: new.auto_resume.enabled,
        is_public: new.network.allow_public_traffic != Some(false),
        audiences: new.iam.tokens.into_iter().map(|(name, token)| (name, token.audience)).collect(),
        reach: Network { allow_internet_access: new.allow_internet_access, ..new.network }.reach()?,
    };
    let key = Some(text(&headers, "idempotency-key").to_owned()).filter(|key| !key.is_empty());
    Ok((StatusCode::CREATED, Json(handle(&door, &control.create_leased(caller, request, terms, key).await?)?)))
}

/// This is also how a paused one is resumed.
pub async fn connect(
    Keyed(control, caller): Keyed,
    Shared(door): Shared<Door>,
    Path(id): Path<String>,
    Object(wish): Object<Wish>,
) -> Reply<(StatusCode, Json<Value>)> {
    let before = control.get_leased(&caller, &id).await?.sandbox;
    if wish.cpu_count.is_some_and(|it| it != before.limits.cpus)
        || wish.memory_mib.is_some_and(|it| it != before.limits.memory_mib)
    {
        return Err(Fault::invalid("a sandbox keeps its CPUs and memory; make another from a snapshot of it"));
    }
    if wish.memory == Some(false) && before.state == State::Paused {
        control.set_state(caller.clone(), id.clone(), State::Stopped).await?;
    }
    let leased = control.renew(caller, &id, wish.timeout.unwrap_or(DEFAULT_TIMEOUT_S), Renewal::AtLeast).await?;
    let status = if before.state == State::Running { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(handle(&door, &leased)?)))
}

pub async fn delete(Keyed(control, caller): Keyed, Path(id): Path<String>) -> Reply<StatusCode> {
    control.get_leased(&caller, &id).await?;
    Ok(control.delete(caller, id).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn set_timeout(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Object(wish): Object<Wish>,
) -> Reply<StatusCode> {
    let seconds = wish.timeout.ok_or_else(|| Fault::invalid("give `timeout`"))?;
    Ok(control.renew(caller, &id, seconds, Renewal::Exactly).await.map(|_| StatusCode::NO_CONTENT)?)
}

pub async fn pause(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Object(wish): Object<Wish>,
) -> Reply<StatusCode> {
    if control.get_leased(&caller, &id).await?.sandbox.state != State::Running {
        return Err(Fault::new(StatusCode::CONFLICT, format!("sandbox {id} is paused already")));
    }
    let state = if wish.memory == Some(false) { State::Stopped } else { State::Paused };
    Ok(control.set_state(caller, id, state).await.map(|_| StatusCode::NO_CONTENT)?)
}

pub async fn set_retention(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Object(wish): Object<Wish>,
) -> Reply<StatusCode> {
    Ok(control.set_retention(caller, &id, wish.paused_retention_seconds).await.map(|()| StatusCode::NO_CONTENT)?)
}

pub async fn fork(
    Keyed(control, caller): Keyed,
    Shared(door): Shared<Door>,
    Path(id): Path<String>,
    Object(wish): Object<Wish>,
) -> Reply<(StatusCode, Json<Vec<Value>>)> {
    control.get_leased(&caller, &id).await?;
    let (request, mut forks) = (ForkRequest { count: wish.count, ..ForkRequest::default() }, Vec::new());
    for fork in control.fork(caller.clone(), id, request).await?.items {
        let seconds = wish.timeout.unwrap_or(DEFAULT_TIMEOUT_S);
        forks.push(match control.renew(caller.clone(), fork.id.as_str(), seconds, Renewal::Exactly).await {
            Ok(leased) => json!({ "sandbox": handle(&door, &leased)? }),
            Err(error) => {
                let _ = control.delete(caller.clone(), fork.id.to_string()).await;
                json!({ "error": { "code": error.code.http_status(), "message": error.to_string() } })
            }
        });
    }
    Ok((StatusCode::CREATED, Json(forks)))
}

pub async fn health(Shared(door): Shared<Door>, headers: HeaderMap) -> Reply<StatusCode> {
    door.control.is_awake(text(&headers, SANDBOX_HEADER)).await.map(|()| StatusCode::NO_CONTENT).map_err(Fault::inside)
}
