//! Watches on folders: as a stream, or kept here for a client that polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_api::files::{RawPath, Tree};
use stockade_api::{Code, Error, SandboxId, random_hex};
use stockade_control::{ChangeKind, DetailedChange};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::Door;
use super::extract::Inside;
use super::filesystem::{entry, is_folder, lossy};
use super::rpc::{Answer, Call, Message, Messages, Refusal};

const MAX_PER_SANDBOX: usize = 64;
const MAX_WAITING: usize = 1024;
/// A watcher that has not been polled for this long is removed.
const ABANDONED: Duration = Duration::from_secs(3600);
/// A client expects a change that it has just made, which may still be on its way.
const FIRST_WITHIN: Duration = Duration::from_millis(100);
const NEXT_WITHIN: Duration = Duration::from_millis(20);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wish {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

#[derive(Default)]
pub struct Watchers(Mutex<HashMap<(SandboxId, String), Arc<Watcher>>>);

/// Dropping it ends the watch.
struct Watcher {
    events: tokio::sync::Mutex<mpsc::Receiver<Result<Value, Refusal>>>,
    polled_at: Mutex<Instant>,
}

async fn open(inside: &Inside, wish: Wish) -> Result<Messages, Refusal> {
    let folder = inside.files().details(inside.at(&wish.path)).await?;
    if !is_folder(&folder) {
        return Err(
            Error::new(Code::NotAFolder, format!("{:.400} is not a folder", wish.path), "watch its folder").into()
        );
    }
    let (path, user) = (RawPath(folder.entry.path.as_bytes().into()), inside.user.clone());
    let top = lossy(&path.0);
    let translate = move |change: DetailedChange| {
        let event = |kind: &str, path: &[u8]| {
            let path = lossy(path);
            json!({ "name": path.strip_prefix(&top).unwrap_or(&path).trim_start_matches('/'), "type": format!("EVENT_TYPE_{kind}") })
        };
        let kind = match change.kind {
            // A rename is of the old name, and makes the new.
            ChangeKind::Create | ChangeKind::Rename => "CREATE",
            ChangeKind::Write => "WRITE",
            ChangeKind::Remove => "REMOVE",
            ChangeKind::Attributes => "CHMOD",
            ChangeKind::Overflow => {
                return vec![Err(Error::new(
                    Code::TooLarge,
                    "changes came too fast, and some are lost",
                    "watch again",
                )
                .into())];
            }
        };
        let mut last = event(kind, change.path.as_bytes());
        if let Some(details) = change.details.filter(|_| wish.include_entry) {
            last["entry"] = entry(&details);
        }
        change.from.map(|from| event("RENAME", from.as_bytes())).into_iter().chain([last]).map(Ok).collect()
    };
    let changes = inside.files().watch_in_detail(Tree { path, user, recursive: Some(wish.recursive) }).await?;
    Ok(changes.map_err(Refusal::from).map_ok(move |change| stream::iter(translate(change))).try_flatten().boxed())
}

pub async fn watch(inside: Inside, mut call: Call) -> Response {
    let watch = async {
        let events = open(&inside, call.only().await?).await?.map_ok(|event| json!({ "filesystem": event }));
        Ok(call.limited(stream::iter([Ok(json!({ "start": {} }))]).chain(events).boxed()))
    };
    let watching = watch.await;
    call.reply(watching, json!({ "keepalive": {} }))
}

pub async fn create(inside: Inside, State(door): State<Door>, Message(wish): Message<Wish>) -> Answer {
    let (mut events, (sender, receiver)) = (open(&inside, wish).await?, mpsc::channel(MAX_WAITING));
    let (sandbox, id, mut all) = (inside.visitor.sandbox, random_hex(8)?, door.watchers.0.lock());
    all.retain(|_, watcher| watcher.polled_at.lock().elapsed() < ABANDONED);
    if all.keys().filter(|(owner, _)| *owner == sandbox).count() >= MAX_PER_SANDBOX {
        return Err(Error::new(
            Code::TooLarge,
            format!("the sandbox has {MAX_PER_SANDBOX} watchers, which is the limit"),
            "stop some",
        )
        .into());
    }
    all.insert((sandbox, id.clone()), Arc::new(Watcher { events: receiver.into(), polled_at: Instant::now().into() }));
    tokio::spawn(async move {
        let pass_on = async {
            while let Some(event) = events.next().await
                && sender.send(event).await.is_ok()
            {}
        };
        tokio::select! {
            () = pass_on => {}
            () = sender.closed() => {}
        }
    });
    Ok(Json(json!({ "watcherId": id })))
}

fn missing() -> Error {
    Error::new(Code::NotFound, "the watcher was not found", "watch again: a restart of the server ends watchers")
}

pub async fn events(inside: Inside, State(door): State<Door>, Message(wish): Message<Wish>) -> Answer {
    let watcher =
        door.watchers.0.lock().get(&(inside.visitor.sandbox, wish.watcher_id)).cloned().ok_or_else(missing)?;
    *watcher.polled_at.lock() = Instant::now();
    let (mut waiting, mut events, began) = (watcher.events.lock().await, Vec::new(), Instant::now());
    while began.elapsed() < 3 * FIRST_WITHIN
        && let Ok(Some(event)) =
            timeout(if events.is_empty() { FIRST_WITHIN } else { NEXT_WITHIN }, waiting.recv()).await
    {
        events.push(event?);
    }
    Ok(Json(json!({ "events": events })))
}

pub async fn remove(inside: Inside, State(door): State<Door>, Message(wish): Message<Wish>) -> Answer {
    door.watchers.0.lock().remove(&(inside.visitor.sandbox, wish.watcher_id)).ok_or_else(missing)?;
    Ok(Json(json!({})))
}
