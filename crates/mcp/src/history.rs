//! The tools that look back: snapshots, and the workspace's changes.

use serde::Deserialize;
use stockade_api::{Code, Error, Result};

use crate::files::{MAX_TEXT_BYTES, start_of};
use crate::{Answer, Session};

const MAX_SNAPSHOTS: usize = 50;

/// By its number in this session, so that no other snapshot can be named.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    snapshot: usize,
}

pub async fn snapshot(session: &Session) -> Result<Answer> {
    let (sandbox, mut taken) = (session.sandbox().await?, session.snapshots.lock().await);
    if taken.len() >= MAX_SNAPSHOTS {
        return Err(Error::new(
            Code::TooLarge,
            format!("a session has up to {MAX_SNAPSHOTS} snapshots"),
            "use git instead",
        ));
    }
    taken.push(session.client.create_snapshot(&sandbox, None).await?.id);
    Ok(format!("snapshot {}", taken.len()).into())
}

pub async fn restore(session: &Session, Restore { snapshot }: Restore) -> Result<Answer> {
    let id = session.snapshots.lock().await.get(snapshot.wrapping_sub(1)).map(ToString::to_string);
    let missing = || {
        Error::new(
            Code::SnapshotNotFound,
            format!("there is no snapshot {snapshot}"),
            "give a number that `snapshot` returned",
        )
    };
    let id = id.ok_or_else(missing)?;
    session.client.restore(&session.sandbox().await?, id).await?;
    Ok("restored; all processes have ended".into())
}

pub async fn diff(session: &Session) -> Result<Answer> {
    let review = session.client.review(&session.sandbox().await?, None).await?;
    Ok(match start_of(session.client.patch(&review).await?, MAX_TEXT_BYTES).await? {
        (patch, _) if patch.is_empty() => "[no changes]".into(),
        (patch, false) => String::from_utf8_lossy(&patch).into(),
        (patch, true) => {
            format!("{}\n[cut; {} files have changed]", String::from_utf8_lossy(&patch), review.changes.len()).into()
        }
    })
}
