//! A sandbox's only way out: answers its DNS with stand-in addresses, and carries the TCP that its policy allows. Internal.
//!
//! No query is ever passed on. A name is looked up only when a connection to it has been allowed, and that connection
//! goes to the very address that was checked.
#![forbid(unsafe_code)]

mod connection;
mod denials;
mod dns;
mod names;
mod pump;
mod resolve;
mod tls;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use denials::Denials;
use names::Names;
use parking_lot::Mutex;
use resolve::Resolver;
use stockade_policy::{Host, Policy};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// For one sandbox. Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// A sandbox has this many whatever the others do.
const ASSURED_CONNECTIONS: usize = 2;
/// For all the rest, so that the server keeps descriptors for its other work.
static ALL_CONNECTIONS: Semaphore = Semaphore::const_new(4096);

/// Names that the operator has tied to addresses, and thereby trusts even if those are private.
pub type Pins = Arc<[(Host, IpAddr)]>;

/// Serves one sandbox. Dropping it ends every connection.
pub struct Gateway {
    _tasks: JoinSet<()>,
}

struct Shared {
    policy: Policy,
    pins: Pins,
    names: Mutex<Names>,
    resolver: Resolver,
    denials: Arc<Denials>,
}

impl Gateway {
    /// The sockets are inside the sandbox, and do not block.
    pub fn serve(
        tcp: std::net::TcpListener,
        dns: std::net::UdpSocket,
        policy: Policy,
        pins: Pins,
        denials: Arc<Denials>,
    ) -> io::Result<Self> {
        let (shared, mut tasks) = (
            Arc::new(Shared { policy, pins, names: Mutex::default(), resolver: Resolver::default(), denials }),
            JoinSet::new(),
        );
        tasks.spawn(dns::serve(UdpSocket::from_std(dns)?, shared.clone()));
        tasks.spawn(accept(TcpListener::from_std(tcp)?, shared));
        Ok(Self { _tasks: tasks })
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let (mut connections, assured) = (JoinSet::new(), Arc::new(Semaphore::new(ASSURED_CONNECTIONS)));
    loop {
        tokio::select! {
                   accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                       Ok((inside, _)) => {
                           let (assured, shared) = (assured.clone(), shared.clone());
        connections.spawn(async move {
        let place = tokio::select! {
                                   biased;
                                   place = assured.acquire() => place,
                                   place = ALL_CONNECTIONS.acquire() => place,
                               };
                               let _ = connection::carry(inside, &shared).await;
                               drop(place);
                           });
                       }
                       Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                   },
                   Some(_) = connections.join_next() => {}
               }
    }
}
