//! One connection from a sandbox: deciding on it, dialling, and carrying its bytes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustix::net::sockopt;
use stockade_policy::{Host, is_public};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Shared;
use crate::denials::Reason;
use crate::names::is_stand_in;
use crate::pump::pump;
use crate::resolve::is_this_host;
use crate::tls::{self, Opening};

/// For each address of a name.
const DIAL_WITHIN: Duration = Duration::from_secs(10);
/// A connection is given up when the far end has taken nothing, or has not been heard of, for this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// The program's `connect` has succeeded already, so a refusal or a failure reaches it as a reset.
///
/// Until both ends have closed, dropping either socket resets it, so that nobody takes a part for the whole: not after a
/// failure, and not when the sandbox is deleted or the server killed.
pub async fn carry(mut inside: TcpStream, shared: &Shared) -> io::Result<()> {
    inside.set_zero_linger()?;
    let (host, port) = destination(inside.local_addr()?, shared)?;
    let mut outside = dial(&host, port, shared).await?;
    outside.set_zero_linger().and(outside.set_nodelay(true))?;
    sockopt::set_socket_keepalive(&outside, true).and(sockopt::set_tcp_keepidle(&outside, PATIENCE / 5))?;
    sockopt::set_tcp_user_timeout(&outside, PATIENCE.as_millis() as u32)?;
    relay(&mut inside, &mut outside, &host, port, shared).await?;
    Ok(sockopt::set_socket_linger(&inside, None).and(sockopt::set_socket_linger(&outside, None))?)
}

fn refused() -> io::Error {
    io::ErrorKind::PermissionDenied.into()
}

fn destination(dialled: SocketAddr, shared: &Shared) -> io::Result<(Host, u16)> {
    let host = match dialled.ip() {
        // The gateway's own port: the sandbox's loopback never means the host's.
        address if address.is_loopback() => return Err(refused()),
        IpAddr::V4(address) if is_stand_in(address) => shared.names.lock().name(address).ok_or_else(refused)?,
        address => Host::Address(address),
    };
    let decision = shared.policy.decide(&host, dialled.port());
    if !decision.is_allowed {
        shared.denials.record(
            &host,
            Some(dialled.port()),
            if decision.rule.is_some() { Reason::Rule } else { Reason::NoRule },
        );
        return Err(refused());
    }
    Ok((host, dialled.port()))
}

async fn dial(host: &Host, port: u16, shared: &Shared) -> io::Result<TcpStream> {
    let pinned: Vec<IpAddr> =
        shared.pins.iter().filter(|(name, _)| name == host).map(|(_, address)| *address).collect();
    let is_pinned = !pinned.is_empty();
    let addresses = match host {
        _ if is_pinned => pinned,
        Host::Address(address) => vec![*address],
        Host::Name(name) => shared.resolver.addresses(name).await?,
    };
    // The host's own public address leads past its firewall, as loopback does.
    let leads_here = |address: IpAddr| !is_pinned && is_public(address) && is_this_host(address.to_canonical());
    let (admitted, barred): (Vec<IpAddr>, Vec<IpAddr>) = addresses
        .into_iter()
        .partition(|address| shared.policy.admits_address(*address, port, is_pinned) && !leads_here(*address));
    if let ([], [address, ..]) = (&admitted[..], &barred[..]) {
        shared.denials.record(host, Some(port), Reason::Address(*address));
    }
    for address in admitted {
        if let Ok(Ok(outside)) = timeout(DIAL_WITHIN, TcpStream::connect((address, port))).await {
            return Ok(outside);
        }
    }
    Err(io::ErrorKind::HostUnreachable.into())
}

/// The server may speak first, as in SSH, so its bytes flow while the program's first ones are awaited.
async fn relay(
    inside: &mut TcpStream,
    outside: &mut TcpStream,
    host: &Host,
    port: u16,
    shared: &Shared,
) -> io::Result<()> {
    let ((mut from_inside, to_inside), (from_outside, mut to_outside)) = (inside.split(), outside.split());
    let has_sent_all = Notify::new();
    let up = async {
        let (opening, bytes) = tls::opening(&mut from_inside).await?;
        let is_denied = |name: String| {
            let decision = shared.policy.decide(&Host::Name(name), port);
            decision.rule.is_some() && !decision.is_allowed
        };
        let refusal = match (opening, host) {
            (Opening::Tls(asked), Host::Name(name)) if asked.as_ref() != Some(name) => Some(Reason::TlsName),
            (Opening::Tls(Some(asked)), Host::Address(_)) => is_denied(asked).then_some(Reason::Rule),
            _ => None,
        };
        if let Some(reason) = refusal {
            shared.denials.record(host, Some(port), reason);
            return Err(refused());
        }
        to_outside.write_all(&bytes).await?;
        pump(from_inside, to_outside, None).await.map(|()| has_sent_all.notify_one())
    };
    tokio::try_join!(up, pump(from_outside, to_inside, Some(&has_sent_all))).map(drop)
}
