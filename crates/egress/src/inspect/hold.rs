//! Holds a request, whole, until it is approved.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::http::request::Parts;
use stockade_api::{Name, Subject};
use stockade_policy::allow_flag;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Body;
use crate::connection::Decided;
use crate::{Egress, Question};

const MAX_BODY: usize = 16 << 20;
/// For the held bodies of all sandboxes. Each has a share of its own too.
static ROOM: Semaphore = Semaphore::const_new(1 << 30);
const GATHER_WITHIN: Duration = Duration::from_secs(60);

/// Gives the very bytes that were approved, without trailers. The error is the reason.
pub async fn hold(
    egress: &Egress,
    Decided { request, permit, .. }: &Decided,
    head: &Parts,
    body: Body,
    secrets: Vec<Name>,
) -> Result<Body, String> {
    let place = allow_flag(&request.host, request.port);
    let covers = match permit.is_narrow {
        true => format!("every {} of {place}{}", request.methods.join(" as "), head.uri.path()),
        false => format!("every request to {place} that a rule asks about only for its host"),
    };
    if egress.around.overseer.is_approved(&egress.owner, &covers).await {
        return Ok(body);
    }
    let gathered = tokio::time::timeout(GATHER_WITHIN, gather(egress, body)).await;
    let (bytes, _room) = gathered.map_err(|_| "a rule asks about it, and its body did not end within a minute")??;
    egress.take_turn().await;
    // A header's bytes that are not ASCII are shown as Latin-1, which loses nothing.
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().iter().map(|&it| char::from(it)).collect()));
    let (method, url, headers) = (head.method.to_string(), head.uri.to_string(), headers.collect());
    let subject = Subject::Request { method, url, headers, body: bytes.clone().into(), secrets };
    let question = Question { rule: permit.verdict.reason(), subject, covers };
    egress.around.overseer.ask(&egress.owner, question).await.map_err(|error| error.message)?;
    Ok(Full::new(bytes).map_err(|never| match never {}).boxed_unsync())
}

async fn gather(egress: &Egress, mut body: Body) -> Result<(Bytes, Option<[SemaphorePermit<'_>; 2]>), &'static str> {
    let (mut bytes, mut room) = (Vec::new(), None::<[SemaphorePermit; 2]>);
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| "its body was cut off")?.into_data() else { continue };
        if bytes.len() + data.len() > MAX_BODY {
            return Err("a rule asks about it, and its body is over the 16 MiB that can be held");
        }
        let [Ok(own), Ok(shared)] = [&egress.held_bytes, &ROOM].map(|room| room.try_acquire_many(data.len() as u32))
        else {
            return Err("a rule asks about it, and too much is held already");
        };
        match &mut room {
            None => room = Some([own, shared]),
            Some(held) => held.iter_mut().zip([own, shared]).for_each(|(held, more)| held.merge(more)),
        }
        bytes.extend_from_slice(&data);
    }
    Ok((bytes.into(), room))
}
