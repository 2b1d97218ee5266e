//! Template builds, which a client asks for, sends files to, starts and then polls. They are kept in memory for an hour.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{BUILT_IN_TEMPLATES, random_hex};
use stockade_api::{
    BuildRequest, Error, InProject, LimitsRequest, Result, TemplateEvent, TemplateSettings, WorkspaceId,
};
use stockade_control::{Caller, Control};

use super::extract::{Keyed, Object, Path, Query, text};
use super::fault::{Fault, Reply};
use super::recipe::{Dockerfile, Recipe};
use super::templates::{self, DEFAULT_TAG};
use super::{Door, gzip};

/// The SDKs send files here with no key.
pub const UPLOADS: &str = "/template-files/";
const KEPT: Duration = Duration::from_secs(3600);
const MAX_UNFINISHED: usize = 256;
const MAX_KEPT: usize = 1024;
const MAX_LOG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Builds(Mutex<HashMap<String, Arc<Build>>>);

struct Build {
    caller: Caller,
    name: String,
    tags: Vec<String>,
    limits: LimitsRequest,
    /// The SDKs send files by the template's name alone, so its waiting builds share them.
    files: Arc<Files>,
    progress: Mutex<Progress>,
}

struct Files {
    token: String,
    /// Each upload is laid over those before.
    context: tokio::sync::Mutex<Option<WorkspaceId>>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Waiting,
    Building,
    Ready,
    Error,
}

struct Progress {
    status: Status,
    since: Instant,
    step: usize,
    log: Vec<(jiff::Timestamp, String)>,
    log_bytes: usize,
    failure: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewBuild {
    #[serde(alias = "alias")]
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    logs_offset: Option<usize>,
    limit: Option<usize>,
}

impl Builds {
    fn waiting(&self, is_it: impl Fn(&Build) -> bool) -> Option<Arc<Build>> {
        let is_open = |progress: &Progress| progress.status == Status::Waiting && progress.since.elapsed() < KEPT;
        self.0.lock().values().find(|build| is_it(build) && is_open(&build.progress.lock())).cloned()
    }

    fn get(&self, caller: &Caller, id: &str) -> Reply<Arc<Build>> {
        let found = self.0.lock().get(id).filter(|build| build.caller.project() == caller.project()).cloned();
        found.ok_or_else(|| Fault::missing("there is no such build; a restart of the server ends and forgets builds"))
    }

    fn add(&self, id: String, build: Build) -> Reply<()> {
        let mut all = self.0.lock();
        let is_finished = |build: &Build| matches!(build.progress.lock().status, Status::Ready | Status::Error);
        let kept = if all.len() < MAX_KEPT { KEPT } else { Duration::from_secs(10) };
        all.retain(|_, it| {
            let progress = it.progress.lock();
            progress.status == Status::Building
                || progress.since.elapsed() < if progress.status == Status::Waiting { KEPT } else { kept }
        });
        if all.values().filter(|it| it.caller.project() == build.caller.project() && !is_finished(it)).count()
            >= MAX_UNFINISHED
        {
            return Err(Fault::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_UNFINISHED} builds are unfinished, which is the limit"),
            ));
        }
        all.insert(id, Arc::new(build));
        Ok(())
    }
}

impl Build {
    fn is_of(&self, caller: &Caller, name: &str) -> bool {
        self.caller.actor() == caller.actor() && self.name == name
    }

    fn note(&self, text: &str) {
        let mut progress = self.progress.lock();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            if progress.log_bytes < MAX_LOG_BYTES {
                progress.log_bytes += line.len() + 64;
                progress.log.push((jiff::Timestamp::now(), line.into()));
            }
        }
    }

    async fn carry_out(&self, control: &Control, request: BuildRequest, file: Dockerfile) -> Result<()> {
        let mut events = control.build_template(self.caller.clone(), InProject::default(), request).await?;
        let template = loop {
            match events.next().await.ok_or_else(|| Error::internal("the build's end was lost"))? {
                TemplateEvent::Step { line, text, cached } => {
                    self.progress.lock().step = file.lines.get(line.saturating_sub(1)).map_or(0, |(step, _)| *step);
                    self.note(&format!("{}{text:.200}", if cached { "CACHED " } else { "" }));
                }
                TemplateEvent::Log { text } => self.note(&text),
                TemplateEvent::Denied(denial) => self.note(&format!("the network refused {denial}")),
                TemplateEvent::Progress { .. } => {}
                TemplateEvent::Done(template) => break template,
                TemplateEvent::Error { error } => return Err(error),
            }
        };
        for tag in self.tags.iter().skip(1) {
            templates::copy(control, &self.caller, &template, templates::tagged(&self.name, tag)).await?;
        }
        Ok(())
    }
}

pub async fn request(
    Keyed(_, caller): Keyed,
    State(door): State<Door>,
    Object(new): Object<NewBuild>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (caller, (name, tag)) = (caller.setting_templates(InProject::default())?, templates::split(&new.name));
    let mut tags = new.tags;
    if !tags.iter().any(|it| it == tag) && (tag != DEFAULT_TAG || tags.is_empty()) {
        tags.insert(0, tag.into());
    }
    if tags.len() > 32 || tags.iter().any(|tag| name.len() + tag.len() > 254) {
        return Err(Fault::invalid("give up to 32 tags, each of up to 255 characters with the name"));
    }
    let files = match door.builds.waiting(|other| other.is_of(&caller, name)) {
        Some(other) => other.files.clone(),
        None => Arc::new(Files { token: random_hex(24)?, context: Default::default() }),
    };
    let id = templates::uuid(&random_hex(16)?);
    let reply =
        json!({ "templateID": name, "buildID": id, "public": false, "names": [name], "aliases": [name], "tags": tags });
    let progress = Progress {
        status: Status::Waiting,
        since: Instant::now(),
        step: 0,
        log: Vec::new(),
        log_bytes: 0,
        failure: None,
    };
    let limits = LimitsRequest { cpus: new.cpu_count, memory_mib: new.memory_mib, ..LimitsRequest::default() };
    door.builds.add(id, Build { caller, name: name.into(), tags, limits, files, progress: Mutex::new(progress) })?;
    Ok((StatusCode::ACCEPTED, Json(reply)))
}

/// Files are always asked for: a step is cached by their content, not by the client's word for it.
pub async fn upload_url(
    Keyed(_, caller): Keyed,
    State(door): State<Door>,
    Path((name, _)): Path<(String, String)>,
    headers: HeaderMap,
) -> Reply<(StatusCode, Json<Value>)> {
    let build = door
        .builds
        .waiting(|build| build.is_of(&caller, &name))
        .ok_or_else(|| Fault::missing("no build of it waits"))?;
    let is_tls = door.previews.domain.is_tls().unwrap_or(door.previews.port.is_tls());
    let url =
        format!("http{}://{}{UPLOADS}{}", if is_tls { "s" } else { "" }, text(&headers, "host"), build.files.token);
    // It comes with no key, and a gateway must find the build.
    let url = door.control.worker_name().map_or(url.clone(), |name| format!("{url}?worker={name}"));
    Ok((StatusCode::CREATED, Json(json!({ "present": false, "url": url }))))
}

pub async fn upload(State(door): State<Door>, Path(token): Path<String>, body: Body) -> Reply<StatusCode> {
    let fits = |build: &Build| {
        aws_lc_rs::constant_time::verify_slices_are_equal(build.files.token.as_bytes(), token.as_bytes()).is_ok()
    };
    let build = door
        .builds
        .waiting(fits)
        .ok_or_else(|| Fault::new(StatusCode::UNAUTHORIZED, "no build waits for these files"))?;
    let mut context = build.files.context.lock().await;
    let archive = gzip::decode_if_marked(crate::rest::extract::upload(body)).await?;
    *context = Some(
        door.control
            .add_workspace(build.caller.clone(), InProject::default(), context.clone(), None, archive)
            .await?
            .id,
    );
    Ok(StatusCode::OK)
}

/// E2B's own images stand for the built-in templates.
async fn base_of(door: &Door, caller: &Caller, recipe: &Recipe) -> Reply<String> {
    match (&recipe.from_image, &recipe.from_template) {
        (Some(image), None) => Ok(match image.strip_suffix(":latest").unwrap_or(image) {
            "e2bdev/base" => BUILT_IN_TEMPLATES[0].into(),
            "e2bdev/code-interpreter" => BUILT_IN_TEMPLATES[1].into(),
            _ => image.clone(),
        }),
        (None, Some(template)) => templates::resolve(door, caller, template).await,
        _ => Err(Fault::invalid("give one of `fromImage` and `fromTemplate`")),
    }
}

pub async fn start(
    Keyed(control, caller): Keyed,
    State(door): State<Door>,
    Path((_, id)): Path<(String, String)>,
    Object(recipe): Object<Recipe>,
) -> Reply<StatusCode> {
    let build = door.builds.get(&caller, &id)?;
    if build.caller.actor() != caller.actor() {
        return Err(Fault::new(StatusCode::FORBIDDEN, "another key asked for this build"));
    }
    let base = base_of(&door, &caller, &recipe).await?;
    let file = recipe.dockerfile(&base)?;
    let inherited = templates::named(&control, &caller, &base).await.map(|it| it.settings).unwrap_or_default();
    let settings = TemplateSettings {
        start: Some(recipe.start_cmd.or(inherited.start).unwrap_or_default()),
        ready: Some(recipe.ready_cmd.or(inherited.ready).unwrap_or_default()),
        ..TemplateSettings::default()
    };
    let request = BuildRequest {
        name: templates::tagged(&build.name, build.tags.first().map_or(DEFAULT_TAG, String::as_str)),
        dockerfile: file.text(),
        context: build.files.context.lock().await.clone(),
        args: file.args.clone(),
        no_cache: recipe.force || recipe.steps.iter().any(|step| step.force),
        limits: Some(control.enforceable(build.limits)),
        settings: Some(settings),
        ..BuildRequest::default()
    };
    match &mut build.progress.lock().status {
        status @ Status::Waiting => *status = Status::Building,
        _ => return Err(Fault::invalid("the build has started already")),
    }
    tokio::spawn(async move {
        let built = build.carry_out(&control, request, file).await;
        let mut progress = build.progress.lock();
        (progress.status, progress.since) = (if built.is_ok() { Status::Ready } else { Status::Error }, Instant::now());
        progress.failure = built.err().map(|error| error.to_string());
    });
    Ok(StatusCode::ACCEPTED)
}

pub async fn status(
    Keyed(_, caller): Keyed,
    State(door): State<Door>,
    Path((_, id)): Path<(String, String)>,
    Query(reading): Query<Reading>,
) -> Reply<Json<Value>> {
    let build = door.builds.get(&caller, &id)?;
    let progress = build.progress.lock();
    let page = || progress.log.iter().skip(reading.logs_offset.unwrap_or(0)).take(reading.limit.unwrap_or(100));
    let entries: Vec<Value> =
        page().map(|(at, line)| json!({ "timestamp": at, "level": "info", "message": line })).collect();
    let mut reply = json!({
        "templateID": build.name, "buildID": id, "status": progress.status, "logEntries": entries,
        "logs": page().map(|(_, line)| line).collect::<Vec<_>>(),
    });
    if let Some(message) = &progress.failure {
        let step = if progress.step == 0 { "base".into() } else { progress.step.to_string() };
        reply["reason"] = json!({ "message": message, "step": step });
    }
    Ok(Json(reply))
}
