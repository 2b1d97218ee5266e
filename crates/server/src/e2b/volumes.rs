//! Volumes. A volume's id is its name.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::{CreateVolume, Name};

use super::extract::{Keyed, Object, Path};
use super::fault::Reply;

#[derive(Deserialize)]
pub struct NewVolume {
    name: Name,
}

pub async fn create(
    Keyed(control, caller): Keyed,
    Object(NewVolume { name }): Object<NewVolume>,
) -> Reply<(StatusCode, Json<Value>)> {
    let name = control.create_volume(caller.clone(), CreateVolume { name, size_mib: None }).await?.name;
    Ok((StatusCode::CREATED, get(Keyed(control, caller), Path(name)).await?))
}

pub async fn get(Keyed(control, caller): Keyed, Path(name): Path<Name>) -> Reply<Json<Value>> {
    Ok(Json(json!({ "volumeID": name, "name": name, "token": control.volume_token(&caller, name.clone()).await? })))
}

pub async fn list(Keyed(control, caller): Keyed) -> Reply<Json<Vec<Value>>> {
    let volumes = control.list_volumes(caller).await?.items;
    Ok(Json(volumes.iter().map(|volume| json!({ "volumeID": volume.name, "name": volume.name })).collect()))
}

pub async fn delete(Keyed(control, caller): Keyed, Path(name): Path<Name>) -> Reply<StatusCode> {
    Ok(control.delete_volume(caller, name).await.map(|()| StatusCode::NO_CONTENT)?)
}
