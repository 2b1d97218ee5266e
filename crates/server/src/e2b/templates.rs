//! Templates and their tags. A template's id is its name, and `NAME:TAG` is a template of its own.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{BUILT_IN_TEMPLATES, BuildRequest, Error, InProject, Limits, Result, Template, TemplateEvent};
use stockade_api::{TemplateSettings, names_an_image};
use stockade_control::{Caller, Control};

use super::extract::{Keyed, Object, Path};
use super::fault::{Fault, Reply};
use super::{DAEMON_VERSION, Door};

/// The tag of a name that has none.
pub const DEFAULT_TAG: &str = "default";

#[derive(Deserialize)]
pub struct Tagging {
    #[serde(alias = "name")]
    target: String,
    tags: Vec<String>,
}

pub fn split(name: &str) -> (&str, &str) {
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, DEFAULT_TAG))
}

pub fn tagged(name: &str, tag: &str) -> String {
    if tag == DEFAULT_TAG { name.into() } else { format!("{name}:{tag}") }
}

/// What this server calls the template that a client names.
pub fn local_name(door: &Door, name: &str) -> String {
    let (name, tag) = split(name);
    let name = tagged(name, tag);
    door.previews.e2b_templates.get(&name).cloned().unwrap_or(name)
}

/// To E2B, `team/app` and `app:v2` are templates. One that is missing must not be pulled from a stranger.
pub async fn resolve(door: &Door, caller: &Caller, name: &str) -> Reply<String> {
    let local = local_name(door, name);
    if names_an_image(&local) && !door.previews.e2b_templates.values().any(|chosen| *chosen == local) {
        named(&door.control, caller, &local).await?;
    }
    Ok(local)
}

/// 32 hex digits, in the form of a UUID.
pub fn uuid(digits: &str) -> String {
    let part = |range| digits.get::<std::ops::Range<usize>>(range).unwrap_or_default();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(part).join("-")
}

fn build_id(template: &Template) -> String {
    uuid(template.digest.rsplit(':').next().unwrap_or_default())
}

async fn all(control: &Control, caller: &Caller) -> Result<Vec<Template>> {
    Ok(control.list_templates(caller.clone(), InProject::default()).await?.items)
}

fn missing(name: &str) -> Fault {
    Fault::missing(format!("template '{name:.255}' not found"))
}

pub async fn named(control: &Control, caller: &Caller, name: &str) -> Reply<Template> {
    all(control, caller).await?.into_iter().find(|template| template.name == name).ok_or_else(|| missing(name))
}

/// Each of its tags.
async fn family(control: &Control, caller: &Caller, name: &str) -> Reply<Vec<Template>> {
    let mut family = all(control, caller).await?;
    family.retain(|template| template.name == name || split(&template.name).0 == name);
    if family.is_empty() { Err(missing(name)) } else { Ok(family) }
}

/// Gives a template another name, which shares its files.
pub async fn copy(control: &Control, caller: &Caller, template: &Template, name: String) -> Result<()> {
    let TemplateSettings { start, ready, ready_timeout_s, .. } = template.settings.clone();
    let (start, ready) = (Some(start.unwrap_or_default()), Some(ready.unwrap_or_default()));
    let settings = Some(TemplateSettings { start, ready, ready_timeout_s, pool: None });
    let request =
        BuildRequest { name, dockerfile: format!("FROM {}", template.name), settings, ..BuildRequest::default() };
    let mut events = control.build_template(caller.clone(), InProject::default(), request).await?;
    loop {
        match events.next().await.ok_or_else(|| Error::internal("the build's end was lost"))? {
            TemplateEvent::Done(_) => return Ok(()),
            TemplateEvent::Error { error } => return Err(error),
            _ => {}
        }
    }
}

pub async fn list(Keyed(control, caller): Keyed) -> Reply<Json<Vec<Value>>> {
    let limits = Limits::default();
    let shown = |it: &Template| {
        json!({
            "templateID": it.name, "buildID": build_id(it), "names": [it.name], "aliases": [it.name], "public": false,
            "cpuCount": limits.cpus as u64, "memoryMB": limits.memory_mib, "diskSizeMB": it.size_bytes >> 20,
            "createdAt": it.created_at, "updatedAt": it.created_at, "lastSpawnedAt": it.used_at, "createdBy": null,
            "spawnCount": 0, "buildCount": 1, "envdVersion": DAEMON_VERSION, "buildStatus": "ready",
        })
    };
    Ok(Json(all(&control, &caller).await?.iter().map(shown).collect()))
}

pub async fn find(
    Keyed(control, caller): Keyed,
    State(door): State<Door>,
    Path(name): Path<String>,
) -> Reply<Json<Value>> {
    let local = local_name(&door, &name);
    if !BUILT_IN_TEMPLATES.contains(&&*local) && !door.previews.e2b_templates.contains_key(&name) {
        family(&control, &caller, &local).await?;
    }
    Ok(Json(json!({ "templateID": split(&name).0, "public": false })))
}

/// A snapshot, or a template with all its tags.
pub async fn delete(Keyed(control, caller): Keyed, Path(name): Path<String>) -> Reply<StatusCode> {
    let name = name.strip_suffix(":default").unwrap_or(&name);
    let snapshots = control.list_snapshots(caller.clone()).await?.items;
    match snapshots.iter().find(|it| it.id.as_str() == name || it.name.as_ref().is_some_and(|it| it.as_str() == name)) {
        Some(snapshot) => control.delete_snapshot(caller, snapshot.id.to_string()).await?,
        None => {
            for template in family(&control, &caller, name).await? {
                control.delete_template(caller.clone(), InProject::default(), template.name).await?;
            }
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn tags(Keyed(control, caller): Keyed, Path(name): Path<String>) -> Reply<Json<Vec<Value>>> {
    let shown =
        |it: &Template| json!({ "tag": split(&it.name).1, "buildID": build_id(it), "createdAt": it.created_at });
    Ok(Json(family(&control, &caller, split(&name).0).await?.iter().map(shown).collect()))
}

/// A tag may come with its template's name before it.
fn bare(tag: &str) -> &str {
    tag.rsplit(':').next().unwrap_or(tag)
}

pub async fn assign_tags(
    Keyed(control, caller): Keyed,
    Object(request): Object<Tagging>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (name, tag) = split(&request.target);
    let template = named(&control, &caller, &tagged(name, tag)).await?;
    let tags: Vec<&str> = request.tags.iter().map(|tag| bare(tag)).collect();
    for new in tags.iter().filter(|new| **new != tag).map(|new| tagged(name, new)).collect::<Vec<_>>() {
        copy(&control, &caller, &template, new).await?;
    }
    Ok((StatusCode::CREATED, Json(json!({ "tags": tags, "buildID": build_id(&template) }))))
}

pub async fn remove_tags(Keyed(control, caller): Keyed, Object(request): Object<Tagging>) -> Reply<StatusCode> {
    for template in family(&control, &caller, &request.target).await? {
        if request.tags.iter().any(|tag| bare(tag) == split(&template.name).1) {
            control.delete_template(caller.clone(), InProject::default(), template.name).await?;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}
