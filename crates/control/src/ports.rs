//! Who may reach a sandbox's ports, and the connections to them.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::Sha256;
use stockade_api::{Code, Error, Result, SandboxId, UrlRequest};
use stockade_store::{SandboxRecord, now};
use stockade_worker::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::operation::{Operation, outcome_of};
use crate::{Caller, Control, leases, validate};

const PUBLIC: &str = "public";
const DEFAULT_URL_TTL_S: u64 = 3600;
/// A page makes many connections, and anyone can to a public port. So of one caller's to one port, one a minute is recorded.
const RECORD_EVERY: Duration = Duration::from_secs(60);

/// Leave to connect to one port of one sandbox, and nothing else.
#[derive(Clone)]
pub struct Pass {
    caller: Caller,
    record: SandboxRecord,
    port: u16,
}

impl Pass {
    /// By the sandbox's policy as `record` has it.
    fn check(&self, record: &SandboxRecord) -> Result<()> {
        record.settings.grant.port(self.port, self.caller.actor == PUBLIC)
    }

    pub fn place(&self) -> (&SandboxId, u16) {
        (&self.record.id, self.port)
    }
}

/// What goes into a signed URL.
pub struct Token {
    pub sandbox: SandboxId,
    pub text: String,
    pub expires_at: Timestamp,
}

#[derive(Default)]
pub(crate) struct RecentVisits(Mutex<HashMap<(SandboxId, u16, String), Instant>>);

impl RecentVisits {
    fn is_new(&self, pass: &Pass) -> bool {
        let (mut visits, key) = (self.0.lock(), (pass.record.id.clone(), pass.port, pass.caller.actor.clone()));
        if visits.get(&key).is_some_and(|at| at.elapsed() < RECORD_EVERY) {
            return false;
        }
        visits.retain(|_, at| at.elapsed() < RECORD_EVERY);
        visits.insert(key, Instant::now());
        true
    }

    fn forget(&self, pass: &Pass) {
        self.0.lock().remove(&(pass.record.id.clone(), pass.port, pass.caller.actor.clone()));
    }
}

fn signature(secret: &str, port: u16, expires_s: i64) -> Option<Hmac<Sha256>> {
    Some(Hmac::new_from_slice(secret.as_bytes()).ok()?.chain_update(format!("preview 1 {port} {expires_s}")))
}

/// A token is `EXPIRY.SIGNATURE`. Gives its expiry, in seconds since 1970, if it is genuine.
fn verify(secret: &str, port: u16, token: &str) -> Option<i64> {
    let (expires_s, tag) = token.split_once('.')?;
    let (expires_s, tag) = (expires_s.parse().ok()?, hex::decode(tag).ok()?);
    signature(secret, port, expires_s)?.verify_slice(&tag).ok().map(|()| expires_s)
}

fn sign(secret: &str, port: u16, expires_s: i64) -> Option<String> {
    Some(format!("{expires_s}.{}", hex::encode(signature(secret, port, expires_s)?.finalize().into_bytes())))
}

impl Control {
    pub async fn sign_url(&self, caller: Caller, reference: String, port: u16, request: UrlRequest) -> Result<Token> {
        let ttl_s = request.ttl_s.unwrap_or(DEFAULT_URL_TTL_S);
        validate::port(port).and(validate::seconds("ttl_s", ttl_s as f64))?;
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, "sign_url", port)?).await?;
            let expires_at = Timestamp::from_second((now() + 999) / 1000 + ttl_s as i64).unwrap_or_default();
            let text = record.settings.url_secret.and_then(|secret| sign(&secret, port, expires_at.as_second()));
            let text =
                text.ok_or_else(|| Error::new(Code::Unsupported, "this sandbox cannot sign URLs", "create a new one"));
            let text = record.settings.grant.port(port, false).and(text);
            control.conclude(operation, text.map(|text| Token { sandbox: record.id, text, expires_at })).await
        })
        .await
    }

    pub async fn pass_for_key(&self, caller: Caller, reference: String, port: u16) -> Result<Pass> {
        validate::port(port)?;
        Ok(Pass { record: self.reach(&caller, reference).await?, caller, port })
    }

    /// Also says which of the tokens was good, and until when, unless the port is public. A stranger does not learn
    /// whether the sandbox exists.
    pub async fn pass_for_tokens(
        &self,
        id: &str,
        port: u16,
        tokens: &[String],
    ) -> Result<(Pass, Option<(usize, i64)>)> {
        let refuse = |message| {
            let hint =
                "get a link with `stockade url ID PORT`, or send a key in `Stockade-Key`; the sandbox may also be gone";
            Error::new(Code::Unauthenticated, message, hint)
        };
        let private = || refuse("this preview needs a signed URL or a key");
        let record = self.store.sandbox(id.parse().map_err(|_| private())?).await?.ok_or_else(private)?;
        let genuine = |(index, token): (usize, &String)| {
            Some((index, verify(record.settings.url_secret.as_ref()?, port, token)?))
        };
        let best = tokens.iter().enumerate().filter_map(genuine).max_by_key(|(_, expires_s)| *expires_s);
        let (actor, used) = match best {
            Some((_, expires_s)) if now() / 1000 < expires_s => ("signed_url", best),
            _ if leases::opens_port(&record, port, tokens) => {
                leases::require_awake(&record)?;
                (if leases::opens_port(&record, port, &[]) { PUBLIC } else { "traffic_token" }, None)
            }
            _ if record.settings.public_ports.contains(&port) && record.settings.grant.port(port, true).is_ok() => {
                (PUBLIC, None)
            }
            Some(_) => return Err(refuse("this preview's URL has expired")),
            None => return Err(private()),
        };
        let record = self.within_reach(record)?;
        Ok((Pass { caller: Caller::visitor(record.project.clone(), actor), record, port }, used))
    }

    /// Waits briefly for something to listen. The sandbox is in use while the connection is open.
    pub async fn connect(&self, pass: Pass) -> Result<Box<dyn Connection>> {
        let (control, id, port) = (self.clone(), pass.record.id.clone(), pass.port);
        pass.check(&pass.record)?;
        let mut revoked = Box::pin(self.clone().until_revoked(pass.clone()));
        let wake = async move {
            if !control.recent_visits.is_new(&pass) {
                control.store.touch(pass.record.id.clone()).await?;
                return control.ensure_running(pass.record).await.map(drop);
            }
            let begun =
                control.begin_on(pass.record.id.to_string(), Operation::new(&pass.caller, "connect", port)?).await;
            let (operation, record) = begun.inspect_err(|_| control.recent_visits.forget(&pass))?;
            let woken = control.ensure_running(record).await.map(drop);
            control.finish(operation, outcome_of(&woken)).await;
            woken
        };
        Self::detached_from_client(wake).await?;
        let connection = tokio::select! {
            biased;
            error = &mut revoked => return Err(error),
            connection = self.worker.connect(&id, port, self.settings.port_wait) => connection?,
        };
        Ok(Box::new(InUse { connection, revoked: Some(revoked), control: self.clone(), id }))
    }

    async fn until_revoked(self, pass: Pass) -> Error {
        let mut changes = self.policy_changes.subscribe();
        loop {
            match self.store.sandbox(pass.record.id.clone()).await.map(|record| record.map(|it| pass.check(&it))) {
                Err(error) | Ok(Some(Err(error))) => return error,
                Ok(_) => drop(changes.changed().await),
            }
        }
    }
}

/// The sandbox's idle time starts when the connection ends.
struct InUse {
    connection: Box<dyn Connection>,
    /// Gone once the policy has closed the port.
    revoked: Option<BoxFuture<'static, Error>>,
    control: Control,
    id: SandboxId,
}

impl InUse {
    fn require_allowed(&mut self, context: &mut Context) -> io::Result<()> {
        self.revoked.take_if(|revoked| revoked.as_mut().poll(context).is_ready());
        self.revoked.as_ref().map(drop).ok_or_else(|| io::ErrorKind::ConnectionReset.into())
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let (control, id) = (self.control.clone(), self.id.clone());
        tokio::spawn(async move { control.store.touch(id).await });
    }
}

impl AsyncRead for InUse {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.require_allowed(context)?;
        Pin::new(&mut self.connection).poll_read(context, buffer)
    }
}

impl AsyncWrite for InUse {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.require_allowed(context)?;
        Pin::new(&mut self.connection).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_for_its_own_sandbox_port_and_time_only() {
        let token = sign("secret", 8000, 1234).unwrap();
        assert_eq!(
            [verify("secret", 8000, &token), verify("other", 8000, &token), verify("secret", 800, &token)],
            [Some(1234), None, None]
        );
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut changed: Vec<char> = token.chars().collect();
            changed[rng.usize(..token.len())] = rng.choice(['0', '1', '9', 'a', 'f', '.', '-', 'é']).unwrap();
            let changed: String = changed.into_iter().take(rng.usize(1..=2 * token.len())).collect();
            assert!(changed == token || verify("secret", 8000, &changed).is_none(), "{changed}");
        }
    }
}
