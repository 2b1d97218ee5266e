//! Sandboxes that run until a deadline which their client moves, and that have tokens of their own. E2B's are such.

mod network;
mod tokens;
mod usage;

use std::collections::BTreeMap;

use jiff::Timestamp;
pub use network::{HeaderRule, Reach};
use stockade_api::{CreateSandbox, Error, OnIdle, Result, Sandbox, State};
use stockade_store::{Change, Lease, SandboxRecord};
pub use tokens::{Door, Visitor};
pub(crate) use tokens::{Search, TOKEN_ACTOR, opens_port, require_awake};
pub use usage::Sample;
pub(crate) use usage::Samples;

use crate::lifecycle::{deadline, to};
use crate::operation::Operation;
use crate::sandboxes::view;
use crate::{Caller, Control, create, validate};

/// A sandbox that a request wakes runs at least this long.
const LEAST_WAKING_S: u64 = 300;

pub struct Terms {
    pub seconds: u64,
    /// `deleted`, `paused` or `stopped`.
    pub then: State,
    /// Whether a request with one of its tokens wakes it.
    pub wakes: bool,
    /// Its ports need no token.
    pub is_public: bool,
    /// For the identity tokens that its headers may hold, by name.
    pub audiences: BTreeMap<String, String>,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Renewal {
    /// For one that runs.
    Exactly,
    /// Wakes it, and never shortens its time.
    AtLeast,
}

pub struct Leased {
    pub sandbox: Sandbox,
    /// For one that does not run, when it ceased to.
    pub runs_until: Timestamp,
    pub then: State,
    pub wakes: bool,
    pub is_public: bool,
    /// Those of its [`Reach`].
    pub notes: serde_json::Value,
    pub access_token: String,
    pub traffic_token: String,
}

/// Nothing for one without a lease, or without files.
fn leased(record: SandboxRecord) -> Option<Leased> {
    let is_alive = matches!(record.state, State::Running | State::Paused | State::Stopped);
    let Lease { then, wakes, is_public, notes, .. } = record.settings.lease.clone().filter(|_| is_alive)?;
    let until = match record.state {
        State::Running => record.lapses_at.into_iter().chain(record.ends_at).min()?,
        _ => record.idle_at - record.idle_ms,
    };
    Some(Leased {
        access_token: Door::Commands.token(&record)?,
        traffic_token: Door::Ports.token(&record)?,
        runs_until: Timestamp::from_millisecond(until).unwrap_or_default(),
        sandbox: view(record),
        then,
        wakes,
        is_public,
        notes,
    })
}

fn require_lease(record: SandboxRecord) -> Result<Leased> {
    let missing = Error::sandbox_not_found(&record.id);
    leased(record).ok_or(missing)
}

/// 0 ends it at once.
fn check_seconds(field: &str, seconds: u64) -> Result<()> {
    validate::seconds(field, seconds.max(1) as f64)
}

impl Control {
    /// `request` has no policy: that comes from the key, and the terms.
    pub async fn create_leased(
        &self,
        caller: Caller,
        request: CreateSandbox,
        terms: Terms,
        idempotency_key: Option<String>,
    ) -> Result<Leased> {
        let Terms { seconds, then, wakes, is_public, audiences, reach } = terms;
        check_seconds("timeout", seconds).and(validate::labels(&audiences))?;
        let (policy, hosts, headers) = self.check_reach(&caller, &reach, &audiences).await?;
        let request = CreateSandbox { policy, on_idle: Some(OnIdle::Keep), ..request };
        // A repeat gets the sandbox's tokens, so only the same key may make one.
        let idempotency_key = idempotency_key.map(|key| format!("{} {key}", caller.actor));
        let replay = idempotency_key.map(|key| create::replay(key, &request)).transpose()?;
        let mut record = self.decide(&caller, request, false).await?;
        record.settings.grant.given_headers = hosts;
        record.settings.lease =
            Some(Lease { seconds, then, returns_to: None, wakes, is_public, headers, audiences, notes: reach.notes });
        let created = self.to_the_end(async move |control| control.get_or_create(&caller, record, replay, false).await);
        require_lease(created.await?).inspect(|leased| self.token_search.remember(&leased.sandbox.id))
    }

    /// By its whole id.
    pub async fn get_leased(&self, caller: &Caller, id: &str) -> Result<Leased> {
        let record = self.own_record(caller, id).await?;
        // Its token would run commands under its own rules alone.
        let foreign = caller.ceiling()?.into_iter().filter(|ceiling| !record.settings.grant.ceilings.contains(ceiling));
        if (stockade_policy::Grant { ceilings: foreign.collect(), ..Default::default() }).has_command_rules() {
            let message = "this key has command rules that the sandbox is not under";
            return Err(Error::new(stockade_api::Code::Forbidden, message, "use the key that made it"));
        }
        require_lease(record)
    }

    /// Oldest first.
    pub async fn list_leased(&self, caller: &Caller) -> Result<Vec<Leased>> {
        Ok(self
            .store
            .page(caller.project.clone(), (0, String::new()), u32::MAX)
            .await?
            .into_iter()
            .filter_map(leased)
            .collect())
    }

    /// Has it run for `seconds` from now.
    pub async fn renew(&self, caller: Caller, id: &str, seconds: u64, renewal: Renewal) -> Result<Leased> {
        check_seconds("timeout", seconds)?;
        let id = self.get_leased(&caller, id).await?.sandbox.id;
        self.token_search.remember(&id);
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "renew", seconds)?.on(&id)).await?;
            let renew = async {
                let held = control.locks.hold(&id).await;
                let old = control.current(&held).await?;
                let so_far = match (old.state, renewal) {
                    (State::Running, Renewal::AtLeast) => old.lapses_at,
                    (State::Running, _) | (_, Renewal::AtLeast) => None,
                    _ => return Err(tokens::not_awake(&id)),
                };
                let mut record = control.enter_state(&held, State::Running).await?;
                let was_returning = record.settings.lease.as_mut().and_then(|lease| lease.returns_to.take()).is_some();
                let lapses_at = so_far.max(deadline(Some(seconds)));
                let renewed =
                    control.change(&held, &record, Change { lapses_at, ..to(State::Running, &record) }).await?;
                if was_returning {
                    control.store.set_settings(id.clone(), &record.settings).await?;
                }
                Ok(SandboxRecord { settings: record.settings, ..renewed })
            };
            require_lease(control.conclude(operation, renew.await).await?)
        })
        .await
    }

    /// How long it is kept while it does not run. For one that does not, that time starts now.
    pub async fn set_retention(&self, caller: Caller, id: &str, seconds: Option<u64>) -> Result<()> {
        seconds.iter().try_for_each(|seconds| check_seconds("pausedRetentionSeconds", *seconds))?;
        let id = self.get_leased(&caller, id).await?.sandbox.id;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "set_retention", "")?.on(&id)).await?;
            let set = async {
                let held = control.locks.hold(&id).await;
                let mut record = control.current(&held).await?;
                record.settings.retention_s = seconds;
                control.store.set_settings(id.clone(), &record.settings).await?;
                if matches!(record.state, State::Paused | State::Stopped) {
                    control
                        .change(&held, &record, Change { lapses_at: deadline(seconds), ..to(record.state, &record) })
                        .await?;
                }
                control.store.flush().await
            };
            control.conclude(operation, set.await).await
        })
        .await
    }

    async fn own_record(&self, caller: &Caller, id: &str) -> Result<SandboxRecord> {
        let missing = || Error::sandbox_not_found(format_args!("{id:.80}"));
        let record = self.store.sandbox(id.parse().map_err(|_| missing())?).await?;
        self.within_reach(record.filter(|it| it.project == caller.project).ok_or_else(missing)?)
    }
}

/// How long a sandbox with this lease runs once it has come from `state`.
pub(crate) fn running_s(lease: &Lease, state: State) -> u64 {
    if state == State::Creating { lease.seconds } else { lease.seconds.max(LEAST_WAKING_S) }
}
