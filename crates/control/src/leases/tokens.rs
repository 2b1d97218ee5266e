//! A leased sandbox's own tokens, each of which opens that sandbox and nothing else.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;
use stockade_api::{Code, Error, Result, SandboxId, State};
use stockade_store::SandboxRecord;

use crate::{Caller, Control, Files};

pub(crate) const TOKEN_ACTOR: &str = "access_token";
const REMEMBERED: usize = 16;
/// Searches of all sandboxes that find none: one for each such time, after a burst.
const MISS_COSTS: Duration = Duration::from_millis(200);
const BURST: u32 = 25;

/// What a token opens.
#[derive(Clone, Copy)]
pub enum Door {
    /// And files.
    Commands,
    Ports,
}

impl Door {
    pub(super) fn token(self, record: &SandboxRecord) -> Option<String> {
        let secret = record.settings.url_secret.as_ref().filter(|_| record.settings.lease.is_some())?;
        let purpose = if matches!(self, Self::Commands) { "access 1" } else { "traffic 1" };
        Some(hex::encode(
            Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?.chain_update(purpose).finalize().into_bytes(),
        ))
    }

    fn is_opened(self, record: &SandboxRecord, given: &str) -> bool {
        self.token(record).is_some_and(|token| verify_slices_are_equal(token.as_bytes(), given.as_bytes()).is_ok())
    }
}

/// Someone who has shown a sandbox's token. Its caller is for that sandbox only.
#[derive(Clone)]
pub struct Visitor {
    pub control: Control,
    pub caller: Caller,
    pub sandbox: SandboxId,
}

impl Visitor {
    pub fn files(&self) -> Files {
        self.control.files(self.caller.clone(), self.sandbox.to_string())
    }
}

/// Bounds the work that strangers can cause with signatures that name no sandbox.
#[derive(Default)]
pub(crate) struct Search {
    /// These are tried at no cost, so a flood does not shut out the sandboxes that are in use.
    recent: Mutex<VecDeque<SandboxId>>,
    paid_until: Mutex<Option<Instant>>,
}

impl Search {
    pub fn remember(&self, id: &SandboxId) {
        let mut recent = self.recent.lock();
        recent.retain(|other| other != id);
        recent.push_front(id.clone());
        recent.truncate(REMEMBERED);
    }

    fn charge(&self) -> Result<()> {
        let (mut paid_until, now) = (self.paid_until.lock(), Instant::now());
        let next = paid_until.map_or(now, |until| until.max(now)) + MISS_COSTS;
        if next > now + MISS_COSTS * BURST {
            return Err(Error::new(
                Code::TooManyConnections,
                "too many signatures were wrong lately",
                "try again in a second",
            ));
        }
        *paid_until = Some(next);
        Ok(())
    }

    fn refund(&self) {
        let mut paid_until = self.paid_until.lock();
        *paid_until = paid_until.and_then(|until| until.checked_sub(MISS_COSTS));
    }
}

pub(super) fn not_awake(id: impl std::fmt::Display) -> Error {
    Error::new(
        Code::SandboxNotFound,
        format!("the running sandbox {id:.80} was not found"),
        "connect to it, if it is paused",
    )
}

pub(crate) fn require_awake(record: &SandboxRecord) -> Result<()> {
    match (record.state, &record.settings.lease) {
        (State::Running, Some(_)) => Ok(()),
        (State::Paused | State::Stopped, Some(lease)) if lease.wakes => Ok(()),
        _ => Err(not_awake(&record.id)),
    }
}

pub(crate) fn opens_port(record: &SandboxRecord, port: u16, tokens: &[String]) -> bool {
    let is_public = record.settings.lease.as_ref().is_some_and(|lease| lease.is_public);
    is_public && record.settings.grant.port(port, true).is_ok()
        || tokens.iter().any(|it| Door::Ports.is_opened(record, it))
}

impl Control {
    /// Whether a request with its token would be served. Whoever knows the id may ask.
    pub async fn is_awake(&self, id: &str) -> Result<()> {
        self.awake_record(id).await.map(drop)
    }

    /// One of `tokens` must open its door.
    pub async fn admit_visitor(&self, id: &str, tokens: &[(Door, &str)]) -> Result<Visitor> {
        let record = self.awake_record(id).await?;
        if !tokens.iter().any(|(door, token)| door.is_opened(&record, token)) {
            return Err(Error::new(
                Code::Unauthenticated,
                "the access token is missing or wrong",
                "connect to the sandbox again",
            ));
        }
        self.visitor(record)
    }

    /// Finds the sandbox whose access token `fits`.
    pub async fn find_visitor(&self, fits: impl Fn(&str) -> bool) -> Result<Visitor> {
        let is_it = |record: &SandboxRecord| Door::Commands.token(record).is_some_and(|token| fits(&token));
        let admit = |record: SandboxRecord| {
            self.token_search.remember(&record.id);
            require_awake(&record).and_then(|()| self.visitor(record))
        };
        let recent = self.token_search.recent.lock().clone();
        for id in recent {
            if let Some(record) = self.store.sandbox(id).await?.filter(is_it) {
                return admit(record);
            }
        }
        self.token_search.charge()?;
        for state in [State::Running, State::Paused, State::Stopped] {
            if let Some(record) = self.store.leased(state, false).await?.into_iter().find(is_it) {
                self.token_search.refund();
                return admit(record);
            }
        }
        Err(Error::new(Code::Unauthenticated, "the signature is wrong", "make the URL again; its sandbox may be gone"))
    }

    async fn awake_record(&self, id: &str) -> Result<SandboxRecord> {
        let record = self.store.sandbox(id.parse().map_err(|_| not_awake(id))?).await?.ok_or_else(|| not_awake(id))?;
        require_awake(&record).map(|()| record)
    }

    fn visitor(&self, record: SandboxRecord) -> Result<Visitor> {
        let record = self.within_reach(record)?;
        Ok(Visitor { control: self.clone(), caller: Caller::visitor(record.project, TOKEN_ACTOR), sandbox: record.id })
    }
}
