//! A volume's files, by its token.

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::files::{AtPath, RawPath, Read, Tree};
use stockade_api::{Code, Error, Result};
use stockade_control::{Details, OpenVolume};

use super::Door;
use super::extract::{Path, Query, text};
use super::fault::{Fault, Reply};
use super::filesystem::{base_name, lossy, time};
use super::transfers::bytes_reply;
use crate::rest::extract::upload;

#[derive(Deserialize)]
struct Wish {
    path: String,
    depth: Option<u32>,
    #[serde(default)]
    force: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Access {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

pub struct Content {
    volume: OpenVolume,
    /// In the volume's sandbox.
    path: std::path::PathBuf,
    wish: Wish,
}

impl FromRequestParts<Door> for Content {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Reply<Self> {
        let Path(name) = Path::from_request_parts(parts, door).await?;
        let Query(wish) = Query::<Wish>::from_request_parts(parts, door).await?;
        let mut names = Vec::new();
        for part in wish.path.split('/').filter(|part| !["", "."].contains(part)) {
            if part == ".." { names.truncate(names.len().saturating_sub(1)) } else { names.push(part) }
        }
        let path = [OpenVolume::PATH].into_iter().chain(names).collect();
        let token = text(&parts.headers, "authorization").strip_prefix("Bearer ").unwrap_or_default();
        Ok(Self { volume: door.control.open_volume(name, token).await?, path, wish })
    }
}

fn at(path: &std::path::Path) -> AtPath {
    AtPath { path: RawPath(path.as_os_str().as_encoded_bytes().into()), user: None }
}

fn shown(details: &Details) -> Value {
    let (entry, path) = (&details.entry, lossy(details.entry.path.as_bytes()));
    let path = path.strip_prefix(OpenVolume::PATH).filter(|rest| !rest.is_empty()).unwrap_or("/");
    let kind = match entry.mode >> 12 {
        0o10 => "file",
        0o04 => "directory",
        0o12 => "symlink",
        _ => "unknown",
    };
    let mut shown = json!({
        "name": base_name(path), "path": path, "type": kind, "size": entry.size, "mode": entry.mode & 0o7777, "uid": entry.uid,
        "gid": entry.gid, "atime": time(details.accessed_ms), "mtime": time(entry.modified_ms), "ctime": time(details.changed_ms),
    });
    if let Some(target) = &entry.target {
        shown["target"] = lossy(target.as_bytes()).into();
    }
    shown
}

impl Content {
    async fn close<T>(self, result: Result<T>) -> Reply<T> {
        self.volume.close().await;
        Ok(result?)
    }

    async fn set(&self, Access { uid, gid, mode }: Access) -> Result<Json<Value>> {
        if uid.or(gid).or(mode).is_some() {
            self.volume.files().set_access(at(&self.path), uid, gid, mode).await?;
        }
        Ok(Json(shown(&self.volume.files().details(at(&self.path)).await?)))
    }

    /// Without `force`, its folder must be there and it must not.
    async fn require_room(&self) -> Result<()> {
        if self.wish.force {
            return Ok(());
        }
        self.volume.files().details(at(self.path.parent().unwrap_or(&self.path))).await?;
        match self.volume.files().details(at(&self.path)).await {
            Err(error) if error.code == Code::PathNotFound => Ok(()),
            found => found.and(Err(Error::new(
                Code::PathExists,
                format!("{:.400} is there already", self.wish.path),
                "set `force`",
            ))),
        }
    }
}

pub async fn read(content: Content) -> Reply<Response> {
    let bytes = match content.volume.files().read(Read { path: at(&content.path).path, ..Read::default() }).await {
        Ok(file) => file.bytes,
        Err(error) => return content.close(Err(error)).await,
    };
    Ok(bytes_reply(bytes.chain(stream::once(content.volume.close()).filter_map(async |()| None)).boxed()))
}

pub async fn write(Query(access): Query<Access>, content: Content, body: Body) -> Reply<(StatusCode, Json<Value>)> {
    let write = async {
        content.require_room().await?;
        content.volume.files().write_with(at(&content.path), Default::default(), upload(body)).await?;
        Ok((StatusCode::CREATED, content.set(access).await?))
    };
    let written = write.await;
    content.close(written).await
}

pub async fn make_folder(Query(access): Query<Access>, content: Content) -> Reply<(StatusCode, Json<Value>)> {
    let make = async {
        content.require_room().await?;
        content.volume.files().make_folder(at(&content.path)).await?;
        Ok((StatusCode::CREATED, content.set(access).await?))
    };
    let made = make.await;
    content.close(made).await
}

pub async fn list(content: Content) -> Reply<Json<Vec<Value>>> {
    let listed = content.volume.files().inspect(at(&content.path), content.wish.depth.unwrap_or(1).max(1)).await;
    content.close(listed.map(|(_, below)| Json(below.iter().map(shown).collect()))).await
}

pub async fn stat(content: Content) -> Reply<Json<Value>> {
    change(content, super::extract::Object(Access { uid: None, gid: None, mode: None })).await
}

pub async fn change(content: Content, access: super::extract::Object<Access>) -> Reply<Json<Value>> {
    let changed = content.set(access.0).await;
    content.close(changed).await
}

pub async fn remove(content: Content) -> Reply<StatusCode> {
    let removed = match content.path == std::path::Path::new(OpenVolume::PATH) {
        true => Err(Error::invalid("a volume's top folder cannot be removed", "destroy the volume")),
        false => {
            content
                .volume
                .files()
                .remove(Tree { path: at(&content.path).path, user: None, recursive: Some(true) })
                .await
        }
    };
    content.close(removed.map(|()| StatusCode::NO_CONTENT)).await
}
