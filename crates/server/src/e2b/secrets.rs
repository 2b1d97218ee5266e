//! Secrets for network rules' headers. A secret's id is its name.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{InProject, Name};
use stockade_control::{Caller, Control, UnboundSecret};

use super::extract::{Keyed, Object, Path, Query};
use super::fault::{Fault, Reply};
use super::listing::Paging;

#[derive(Deserialize)]
pub struct Given {
    name: Option<Name>,
    value: String,
    metadata: Option<BTreeMap<String, String>>,
}

fn shown(secret: &UnboundSecret) -> Value {
    json!({
        "secretID": secret.name, "name": secret.name, "currentVersion": secret.version, "metadata": secret.labels,
        "createdAt": secret.created_at, "updatedAt": secret.updated_at,
    })
}

async fn find(control: &Control, caller: &Caller, name: &Name) -> Reply<UnboundSecret> {
    let found = control.unbound_secrets(caller).await?.into_iter().find(|secret| secret.name == *name);
    found.ok_or_else(|| Fault::missing(format!("there is no secret `{name}`")))
}

pub async fn create(Keyed(control, caller): Keyed, Object(given): Object<Given>) -> Reply<(StatusCode, Json<Value>)> {
    let name = given.name.ok_or_else(|| Fault::invalid("give `name`"))?;
    Ok((
        StatusCode::CREATED,
        Json(shown(&control.set_unbound_secret(caller, name, given.value, given.metadata, true).await?)),
    ))
}

pub async fn update(
    Keyed(control, caller): Keyed,
    Path(name): Path<Name>,
    Object(given): Object<Given>,
) -> Reply<Json<Value>> {
    Ok(Json(shown(&control.set_unbound_secret(caller, name, given.value, given.metadata, false).await?)))
}

pub async fn get(Keyed(control, caller): Keyed, Path(name): Path<Name>) -> Reply<Json<Value>> {
    Ok(Json(shown(&find(&control, &caller, &name).await?)))
}

pub async fn list(Keyed(control, caller): Keyed, Query(paging): Query<Paging>) -> Reply<Response> {
    Ok(paging
        .page(control.unbound_secrets(&caller).await?.iter().map(|it| (it.created_at, it.name.to_string(), shown(it)))))
}

pub async fn delete(Keyed(control, caller): Keyed, Path(name): Path<Name>) -> Reply<StatusCode> {
    find(&control, &caller, &name).await?;
    Ok(control.delete_secret(caller, InProject::default(), name).await.map(|()| StatusCode::NO_CONTENT)?)
}
