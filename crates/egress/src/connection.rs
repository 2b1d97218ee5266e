//! One connection from a sandbox: deciding how it is carried, and cutting it once the rules no longer allow that.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use stockade_api::{Action, IDENTITY_HOST, Subject};
use stockade_policy::{Host, Passage, Permit, Request, Rules, Trust, allow_flag};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::denials::Attempt;
use crate::inspect::{self, Protocol};
use crate::meter::Way;
use crate::names::is_stand_in;
use crate::{Egress, Question, identity, relay};

/// A program that has said nothing by then is waiting for the server to speak, as no HTTP client does.
const SPEAKS_WITHIN: Duration = Duration::from_secs(2);
/// Where only HTTP can pass, nothing but the program's own time is lost by waiting longer.
const MUST_SPEAK_WITHIN: Duration = Duration::from_secs(10);

pub struct Connection {
    pub egress: Arc<Egress>,
    pub host: Host,
    pub port: u16,
    /// Whoever adds to it reads the rules while holding it, so that no change of them is missed.
    pub uses: Mutex<Uses>,
}

/// What a connection has been allowed.
#[derive(Default)]
pub struct Uses {
    /// The verdict on it, if it is not inspected.
    pub untouched: Option<Action>,
    /// The name in its TLS handshake, if it dialled an address.
    pub tls_name: Option<Host>,
    pub addresses: Vec<(IpAddr, Trust)>,
    pub requests: Vec<Weak<Decided>>,
}

/// A request, with the verdict under which it began.
pub struct Decided {
    pub request: Request,
    pub permit: Permit,
    pub _place: OwnedSemaphorePermit,
}

/// The program's `connect` has succeeded already, so a refusal or a failure reaches it as a reset.
///
/// Until both ends have closed, dropping either socket resets it, so that nobody takes a part for the whole: not after a
/// failure, and not when the sandbox is deleted or the server killed.
pub async fn carry(inside: TcpStream, egress: Arc<Egress>) -> io::Result<()> {
    inside.set_zero_linger().and(inside.set_nodelay(true))?;
    let (host, port) = destination(inside.local_addr()?, &egress).ok_or(io::ErrorKind::PermissionDenied)?;
    if matches!(&host, Host::Name(name) if name == IDENTITY_HOST) {
        end_cleanly(&inside)?;
        return identity::serve(inside, &egress, true).await;
    }
    let connection = Connection::new(egress, host, port);
    connection.unless_revoked(connection.carry(inside)).await
}

/// Lets the socket close without a reset.
pub fn end_cleanly(socket: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(socket, None)?)
}

fn destination(dialled: SocketAddr, egress: &Egress) -> Option<(Host, u16)> {
    let host = match dialled.ip() {
        // The gateway's own port: the sandbox's loopback never means the host's.
        address if address.is_loopback() => return None,
        IpAddr::V4(address) if is_stand_in(address) => egress.names.lock().name(address)?,
        address => Host::Address(address),
    };
    Some((host, dialled.port()))
}

impl Connection {
    pub fn new(egress: Arc<Egress>, host: Host, port: u16) -> Arc<Self> {
        Arc::new(Self { egress, host, port, uses: Mutex::default() })
    }

    /// `work` must not have read the rules yet.
    pub async fn unless_revoked(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let mut changes = self.egress.rules.subscribe();
        let revoked = async {
            while changes.changed().await.is_ok() && self.is_allowed() {}
            self.refuse("the policy has changed, so its connection was cut")
        };
        tokio::select! {
            biased;
            error = revoked => Err(error),
            done = work => done,
        }
    }

    /// Fails if nothing at all may go to this host and port.
    pub async fn passage(&self) -> io::Result<Passage> {
        let passage = self.egress.rules().connection(&self.host, self.port);
        if passage.verdict.action == Action::Deny {
            let denial = self.egress.deny(self.attempt(), &passage.verdict).await;
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("the network refused {denial}")));
        }
        self.allowance(Way::Sent).and_then(|_| self.allowance(Way::Received)).map(|_| passage)
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt { host: &self.host, port: Some(self.port), request: None }
    }

    pub fn refuse(&self, reason: impl Into<String>) -> io::Error {
        io::Error::new(io::ErrorKind::PermissionDenied, self.egress.refuse(self.attempt(), reason).reason)
    }

    async fn carry(self: &Arc<Self>, inside: TcpStream) -> io::Result<()> {
        let passage = self.passage().await?;
        let verdict = passage.verdict;
        // Few proxies open a tunnel to port 80.
        let is_forwarded = self.port == 80 && self.egress.around.outside.proxies.is_used(&self.host, false);
        // Or a program could wait, have its connection approved, and then make any requests unseen.
        let must_inspect = passage.is_inspected || verdict.action == Action::Ask && [80, 443].contains(&self.port);
        if must_inspect || verdict.action == Action::Ask || is_forwarded {
            let patience = if must_inspect { MUST_SPEAK_WITHIN } else { SPEAKS_WITHIN };
            match timeout(patience, Protocol::of(&inside)).await.unwrap_or(Ok(None))? {
                Some(Protocol::Tls) if !passage.is_inspected && verdict.action == Action::Allow => {}
                Some(protocol) => return inspect::serve(inside, protocol, self.clone()).await,
                None if must_inspect => return Err(self.refuse(inspect::NOT_HTTP)),
                None => {}
            }
        }
        self.uses.lock().untouched = Some(verdict.action);
        if !self.is_allowed() {
            return Err(self.refuse("the policy has just changed"));
        }
        self.egress.count_request().map_err(|reason| self.refuse(reason))?;
        let (overseer, owner) = (&self.egress.around.overseer, &self.egress.owner);
        let covers = || format!("every connection to {}", allow_flag(&self.host, self.port));
        if verdict.action == Action::Ask && !overseer.is_approved(owner, &covers()).await {
            self.egress.take_turn().await;
            let subject = Subject::Connection { host: self.host.to_string(), port: self.port };
            let answer = overseer.ask(owner, Question { rule: verdict.reason(), subject, covers: covers() });
            tokio::select! {
                answer = answer => answer.map_err(|error| self.refuse(error.message))?,
                () = until_closed(&inside) => return Ok(()),
            }
        }
        self.egress.attest(self.attempt(), &verdict, Vec::new()).await.map_err(|reason| self.refuse(reason))?;
        relay::relay(inside, self).await
    }

    fn is_allowed(&self) -> bool {
        let (uses, host, port) = (self.uses.lock(), &self.host, self.port);
        let rules: &Rules = &self.egress.rules();
        let passage = rules.connection(host, port);
        let holds = |Decided { request, permit: before, .. }: &Decided| {
            let now = rules.request(request);
            now.verdict.action <= before.verdict.action && now.secrets.is_superset(&before.secrets)
        };
        passage.verdict.action != Action::Deny
            && uses.untouched.is_none_or(|before| !passage.is_inspected && passage.verdict.action <= before)
            && uses.tls_name.as_ref().is_none_or(|name| !rules.restricts(name, port))
            && uses.addresses.iter().all(|(address, trust)| rules.admits_address(host, *address, port, *trust))
            && uses.requests.iter().filter_map(Weak::upgrade).all(|request| holds(&request))
    }
}

/// Returns if the program leaves without having sent anything.
async fn until_closed(inside: &TcpStream) {
    if matches!(inside.peek(&mut [0]).await, Ok(1..)) {
        std::future::pending().await
    }
}
