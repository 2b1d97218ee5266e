//! Signs a browser in to the dashboard. A link holds a ticket, which is good once, so one that is seen later is worthless.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use stockade_api::{Code, DashboardSession, Error, Result, random_hex};

use crate::operation::Operation;
use crate::{Caller, Control, time_now};

pub const SESSION_PREFIX: &str = "dash_";
/// In a token, in place of the hash of a key.
const ADMIN: &str = "admin";
const TICKET_LASTS: Duration = Duration::from_secs(60);
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);

/// With whose each is, and when it expires.
#[derive(Default)]
pub struct Tickets(Mutex<HashMap<String, (Caller, Timestamp)>>);

fn refusal() -> Error {
    Error::new(
        Code::Unauthenticated,
        "this sign-in is used, has expired or is not valid",
        "run `stockade dashboard` again",
    )
}

impl Control {
    /// Also gives when it expires.
    pub async fn dashboard_ticket(&self, caller: Caller) -> Result<(String, Timestamp)> {
        let (ticket, expires_at) = (random_hex(32)?, time_now() + TICKET_LASTS);
        self.underway(self.begin(Operation::new(&caller, "sign_in", "dashboard")?).await?).conclude(Ok(())).await?;
        let mut tickets = self.tickets.0.lock();
        tickets.retain(|_, (_, expires_at)| *expires_at > time_now());
        tickets.insert(ticket.clone(), (caller, expires_at));
        Ok((ticket, expires_at))
    }

    /// Its token is sealed, so it outlasts a restart.
    pub async fn dashboard_session(&self, ticket: &str) -> Result<DashboardSession> {
        let (Caller { actor, key_hash, is_admin, .. }, _) =
            self.tickets.0.lock().remove(ticket).filter(|(_, until)| *until > time_now()).ok_or_else(refusal)?;
        let (expires_at, hash) =
            (time_now() + SESSION_LASTS, key_hash.or(is_admin.then(|| ADMIN.into())).ok_or_else(refusal)?);
        let token = SESSION_PREFIX.to_owned()
            + &self.vault.seal(&self.session_context(), format!("{hash} {expires_at}").as_bytes())?;
        let Caller { project, may_approve, .. } = self.authenticate_session(&token).await?;
        Ok(DashboardSession { token, project, actor, may_approve, expires_at })
    }

    /// A session ends when its key is revoked or rotated, or its grace is over. The front door must keep it to what the dashboard does.
    pub async fn authenticate_session(&self, token: &str) -> Result<Caller> {
        let sealed = token.strip_prefix(SESSION_PREFIX).and_then(|it| self.vault.open(&self.session_context(), it));
        let text = sealed.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let (hash, until) = text.split_once(' ').unwrap_or_default();
        let until = until.parse().ok().filter(|it: &Timestamp| *it > time_now()).ok_or_else(refusal)?;
        if hash == ADMIN {
            return Ok(Caller::admin());
        }
        let began = (until - SESSION_LASTS).as_millisecond();
        self.store.key_as_of(hash.into(), began).await?.map(|key| Caller::of_key(key, hash.into())).ok_or_else(refusal)
    }

    pub(crate) fn void_tickets(&self, key: &str) {
        self.tickets.0.lock().retain(|_, (caller, _)| caller.actor != key);
    }

    fn session_context(&self) -> String {
        format!("dashboard session {}", self.admin_hash.as_deref().unwrap_or_default())
    }
}
