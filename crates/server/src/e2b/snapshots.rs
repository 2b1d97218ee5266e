//! Snapshots. They are deleted as templates are.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{CreateSnapshot, Name, Snapshot};

use super::extract::{Keyed, Object, Path, Query};
use super::fault::Reply;
use super::listing::Paging;

#[derive(Deserialize)]
pub struct NewSnapshot {
    name: Option<Name>,
}

#[derive(Deserialize)]
pub struct Filter {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

fn shown(snapshot: &Snapshot) -> Value {
    json!({ "snapshotID": snapshot.id, "names": snapshot.name.as_slice() })
}

pub async fn create(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Object(NewSnapshot { name }): Object<NewSnapshot>,
) -> Reply<(StatusCode, Json<Value>)> {
    control.get_leased(&caller, &id).await?;
    Ok((StatusCode::CREATED, Json(shown(&control.create_snapshot(caller, id, CreateSnapshot { name }).await?))))
}

pub async fn list(
    Keyed(control, caller): Keyed,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Response> {
    let matches = |snapshot: &&Snapshot| {
        let is_named = |name: &String| {
            snapshot.id.as_str() == name || snapshot.name.as_ref().is_some_and(|it| it.as_str() == name)
        };
        filter.sandbox.as_ref().is_none_or(|id| snapshot.sandbox.as_str() == id)
            && filter.name.as_ref().is_none_or(is_named)
    };
    let all = control.list_snapshots(caller).await?.items;
    Ok(paging.page(all.iter().filter(matches).map(|it| (it.created_at, it.id.to_string(), shown(it)))))
}
