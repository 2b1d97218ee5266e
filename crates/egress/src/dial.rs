//! Opens the far side of an allowed connection, to an address that the rules admit.

use std::io;
use std::net::IpAddr;

use stockade_policy::{Host, Trust, is_private_name, is_public};
use tokio::net::TcpStream;

use crate::connection::Connection;
use crate::outside::connect;

use crate::resolve::is_this_host;

impl Connection {
    /// Also says whether it leads to a proxy that is to forward plain HTTP, as it may without `is_tunnel`.
    pub async fn dial(&self, is_tunnel: bool, is_download: bool) -> io::Result<(TcpStream, bool)> {
        let (outside, host, port) = (&self.egress.around.outside, &self.host, self.port);
        let proxy = outside.proxies.find(host, is_tunnel).map_err(|error| self.refuse(error.to_string()))?;
        let pinned = outside.pinned(host);
        let is_pinned = !pinned.is_empty();
        let trust = if is_pinned {
            Trust::Pin
        } else if is_download {
            Trust::Mirror
        } else {
            Trust::None
        };
        let found = if is_pinned { Ok(pinned) } else { self.egress.resolver.addresses(host).await };
        let Some(proxy) = proxy else {
            return connect(&self.admit(found?, trust, false)?, port).await.map(|stream| (stream, false));
        };
        // Behind a proxy, often only that can resolve outside names.
        let is_inside = matches!(host, Host::Name(name) if is_private_name(name));
        if found.is_err() && is_inside && !self.egress.rules().names(host, port) {
            return Err(self.refuse("the name is of a private network, and `*` means the public internet"));
        }
        self.admit(found.unwrap_or_default(), trust, true)?;
        let opened = outside.through(&proxy, is_tunnel.then_some((host, port))).await;
        Ok((opened.map_err(|error| self.refuse(error.to_string()))?, !is_tunnel))
    }

    /// A proxy may choose any of the addresses, so it `needs_all`.
    fn admit(&self, addresses: Vec<IpAddr>, trust: Trust, needs_all: bool) -> io::Result<Vec<IpAddr>> {
        let mut uses = self.uses.lock();
        let rules = self.egress.rules();
        // The host's own public address leads past its firewall, as loopback does.
        let leads_here =
            |address: IpAddr| trust != Trust::Pin && is_public(address) && is_this_host(address.to_canonical());
        let (admitted, barred): (Vec<IpAddr>, Vec<IpAddr>) = addresses
            .into_iter()
            .partition(|it| rules.admits_address(&self.host, *it, self.port, trust) && !leads_here(*it));
        if let Some(address) = barred.first().filter(|_| needs_all || admitted.is_empty()) {
            let why = "is restricted by a rule, is the server's own, or is not public and no rule names it";
            return Err(self.refuse(format!("its address {address} {why}")));
        }
        uses.addresses =
            admitted.iter().map(|it| (*it, trust)).chain(uses.addresses.iter().copied()).take(256).collect();
        Ok(admitted)
    }
}
