//! A sandbox's only way out: answers its DNS with stand-in addresses, and carries the TCP that its rules allow. Internal.
//!
//! No query is ever passed on. A name is looked up only when a connection to it has been allowed, and that connection
//! goes to the very address that was checked. Approvals, secrets and records are the business of an [`Overseer`].
#![forbid(unsafe_code)]

mod authority;
mod connection;
mod denials;
mod dial;
mod dns;
mod fetch;
mod identity;
mod inspect;
mod journal;
mod meter;
mod names;
mod outside;
mod overseer;
mod proxy;
mod pump;
mod relay;
mod resolve;
mod tls;
mod visits;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use authority::Authority;
pub use denials::Denials;
use journal::Journal;
use meter::Meter;
use names::Names;
pub use outside::{Outside, Pins};
pub use overseer::{Credential, Header, NetworkEvent, Overseer, Owner, Question, Traffic};
use parking_lot::Mutex;
pub use proxy::Proxies;
use resolve::Resolver;
use stockade_policy::Rules;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use visits::Visits;

/// For one sandbox. Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// A sandbox has this many whatever the others do.
const ASSURED_CONNECTIONS: usize = 2;
/// HTTP/2 streams that go on as HTTP/1.1 take a connection each.
const SPARE_CONNECTIONS: usize = 64;
/// Inspected ones, under way at once.
const MAX_REQUESTS: usize = 512;
/// Of the bodies that wait for approval.
const MAX_HELD_BYTES: usize = 32 << 20;
const TURN: Duration = Duration::from_millis(50);
/// For all the rest, so that the server keeps descriptors for its other work.
static ALL_CONNECTIONS: Semaphore = Semaphore::const_new(4096);

/// What a sandbox has from its host.
pub struct Surroundings {
    pub outside: Arc<Outside>,
    pub authority: Mutex<Arc<Authority>>,
    pub overseer: Arc<dyn Overseer>,
}

/// One sandbox's way out, for as long as the sandbox exists.
pub struct Egress {
    pub denials: Arc<Denials>,
    owner: Owner,
    around: Surroundings,
    rules: watch::Sender<Arc<Rules>>,
    names: Mutex<Names>,
    resolver: Resolver,
    meter: Meter,
    visits: Visits,
    journal: Journal,
    spare: Arc<Semaphore>,
    /// See [`Self::take_turn`].
    turn: tokio::sync::Mutex<()>,
    requests: Arc<Semaphore>,
    held_bytes: Semaphore,
}

/// Serves one run of a sandbox. Dropping it ends every connection.
pub struct Gateway {
    _tasks: JoinSet<()>,
}

impl Egress {
    /// `traffic` is what the sandbox has used so far.
    pub fn new(owner: Owner, rules: Rules, traffic: Traffic, around: Surroundings) -> Arc<Self> {
        let (denials, names, resolver, visits, journal, turn) = Default::default();
        let (rules, meter, spare) =
            (watch::Sender::new(rules.into()), Meter::new(traffic), Semaphore::new(SPARE_CONNECTIONS).into());
        let (requests, held_bytes) = (Semaphore::new(MAX_REQUESTS).into(), Semaphore::new(MAX_HELD_BYTES));
        Arc::new(Self {
            denials,
            owner,
            around,
            rules,
            names,
            resolver,
            meter,
            visits,
            journal,
            spare,
            turn,
            requests,
            held_bytes,
        })
    }

    /// The sockets are inside the sandbox, and do not block.
    pub fn serve(self: &Arc<Self>, tcp: std::net::TcpListener, dns: std::net::UdpSocket) -> io::Result<Gateway> {
        let mut tasks = JoinSet::new();
        tasks.spawn(dns::serve(UdpSocket::from_std(dns)?, self.clone()));
        tasks.spawn(accept(TcpListener::from_std(tcp)?, self.clone()));
        Ok(Gateway { _tasks: tasks })
    }

    /// For a sandbox that trusts another one than it did.
    pub fn set_authority(&self, authority: Arc<Authority>) {
        *self.around.authority.lock() = authority;
    }

    /// Also cuts the connections that these would not have allowed.
    pub fn set_rules(&self, rules: Rules) {
        self.rules.send_replace(rules.into());
    }

    /// Spaces out what costs the server or a person much more than it costs the sandbox.
    async fn take_turn(&self) {
        let _turn = self.turn.lock().await;
        tokio::time::sleep(TURN.max(self.journal.wait_for_operation())).await;
    }

    fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone()
    }
}

async fn accept(listener: TcpListener, egress: Arc<Egress>) {
    let (mut connections, assured) = (JoinSet::new(), Arc::new(Semaphore::new(ASSURED_CONNECTIONS)));
    let carry = |inside| {
        let (assured, egress) = (assured.clone(), egress.clone());
        async move {
            let _place = tokio::select! {
                biased;
                place = assured.acquire() => place,
                place = ALL_CONNECTIONS.acquire() => place,
            };
            let _ = connection::carry(inside, egress).await;
        }
    };
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((inside, _)) => drop(connections.spawn(carry(inside))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
