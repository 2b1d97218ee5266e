//! The calls about a sandbox's files, apart from their content.

use std::collections::BTreeMap;

use axum::Json;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::files::{AtPath, Move, Tree};
use stockade_api::{Code, Error};
use stockade_control::{Details, mode_text};

use super::extract::Inside;
use super::rpc::{Answer, Message};

/// A file's metadata is in the extended attributes that start so.
pub const METADATA: &str = "user.e2b.";

/// The request of each call. Each reads the fields that it has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(path)
}

/// Within the years that the SDKs can read.
pub fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds.max(0)).unwrap_or_default()
}

pub fn metadata(details: &Details) -> BTreeMap<&str, &str> {
    details.attributes.iter().filter_map(|(name, value)| Some((name.strip_prefix(METADATA)?, value.as_str()))).collect()
}

/// A symlink has the type and mode of what it leads to.
pub fn entry(details: &Details) -> Value {
    let (entry, path) = (&details.entry, lossy(details.entry.path.as_bytes()));
    let mode = details.leads_to.as_ref().map_or(entry.mode, |(_, mode)| *mode);
    let kind = match mode >> 12 {
        0o04 => "FILE_TYPE_DIRECTORY",
        0o12 => "FILE_TYPE_SYMLINK",
        _ => "FILE_TYPE_FILE",
    };
    let mut shown = json!({
        "name": base_name(&path), "path": path, "type": kind, "size": entry.size.to_string(), "mode": mode & 0o777,
        "permissions": mode_text(entry.mode), "owner": details.owner, "group": details.group,
        "modifiedTime": time(entry.modified_ms), "metadata": metadata(details),
    });
    if let Some(target) = details.leads_to.as_ref().map(|(path, _)| path).or(entry.target.as_ref()) {
        (shown["symlinkTarget"], shown["isSymlink"]) = (lossy(target.as_bytes()).into(), true.into());
    }
    shown
}

pub fn is_folder(details: &Details) -> bool {
    details.leads_to.as_ref().map_or(details.entry.mode, |(_, mode)| *mode) >> 12 == 0o04
}

async fn describe(inside: &Inside, path: &str) -> Answer {
    Ok(Json(json!({ "entry": entry(&inside.files().details(inside.at(path)).await?) })))
}

pub async fn stat(inside: Inside, Message(wish): Message<Wish>) -> Answer {
    describe(&inside, &wish.path).await
}

pub async fn make_folder(inside: Inside, Message(Wish { path, .. }): Message<Wish>) -> Answer {
    match inside.files().details(inside.at(&path)).await {
        Ok(found) => {
            let code = if is_folder(&found) { Code::PathExists } else { Code::NotAFolder };
            return Err(Error::new(code, format!("{path:.400} is there already"), "use it, or remove it").into());
        }
        Err(error) if error.code == Code::PathNotFound => inside.files().make_folder(inside.at(&path)).await?,
        Err(error) => return Err(error.into()),
    }
    describe(&inside, &path).await
}

pub async fn rename(inside: Inside, Message(wish): Message<Wish>) -> Answer {
    let AtPath { path, user } = inside.at(&wish.path);
    inside.files().rename(Move { path, user, to: inside.at(&wish.destination).path, overwrite: Some(true) }).await?;
    describe(&inside, &wish.destination).await
}

pub async fn list(inside: Inside, Message(wish): Message<Wish>) -> Answer {
    let (_, below) = inside.files().inspect(inside.at(&wish.path), wish.depth.max(1)).await?;
    Ok(Json(json!({ "entries": below.iter().map(entry).collect::<Vec<_>>() })))
}

pub async fn remove(inside: Inside, Message(wish): Message<Wish>) -> Answer {
    let AtPath { path, user } = inside.at(&wish.path);
    match inside.files().remove(Tree { path, user, recursive: Some(true) }).await {
        Err(error) if error.code != Code::PathNotFound => Err(error.into()),
        _ => Ok(Json(json!({}))),
    }
}
