//! Finds a name's addresses with the host's own resolver, and tells the host's addresses from others.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use stockade_policy::Host;
use tokio::sync::Semaphore;

/// A look-up holds a thread until it ends, even once nobody waits for it, and the server needs those for other work.
static ALL_LOOKUPS: Semaphore = Semaphore::const_new(128);
const LOOKUPS: usize = 4;

/// One sandbox's.
pub struct Resolver(Arc<Semaphore>);

impl Default for Resolver {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LOOKUPS)))
    }
}

impl Resolver {
    pub async fn addresses(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Name(name) => name,
            Host::Address(address) => return Ok(vec![*address]),
        };
        let (name, places) = (name.to_owned(), (self.0.clone().acquire_owned().await, ALL_LOOKUPS.acquire().await));
        let look_up = move || {
            let _places = places;
            Ok((name, 0).to_socket_addrs()?.map(|found| found.ip()).collect())
        };
        tokio::task::spawn_blocking(look_up).await?
    }
}

/// The kernel routes to one of its own addresses from that address. Nothing is sent.
pub fn is_this_host(address: IpAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    // If it cannot be told, it may be.
    source.map_or_else(|error| error.kind() != io::ErrorKind::NetworkUnreachable, |source| source.ip() == address)
}
