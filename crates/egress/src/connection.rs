//! One connection from a sandbox: deciding on it, dialling, and carrying its bytes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use stockade_policy::Host;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Shared;
use crate::denials::Reason;
use crate::names::is_stand_in;
use crate::pump::pump;
use crate::tls::{self, Opening};

/// For each address of a name.
const DIAL_WITHIN: Duration = Duration::from_secs(10);

/// The program's `connect` has succeeded already, so a refusal or a failure reaches it as a reset.
pub async fn carry(mut inside: TcpStream, shared: &Shared) {
    let carried = async {
        let (host, port) = destination(inside.local_addr()?, shared)?;
        let mut outside = dial(&host, port, shared).await?;
        relay(&mut inside, &mut outside, &host, port, shared).await.inspect_err(|_| drop(outside.set_zero_linger()))
    };
    if carried.await.is_err() {
        let _ = inside.set_zero_linger();
    }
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
        Host::Name(name) => tokio::net::lookup_host((name.as_str(), port)).await?.map(|found| found.ip()).collect(),
    };
    let (admitted, barred): (Vec<IpAddr>, Vec<IpAddr>) =
        addresses.into_iter().partition(|address| shared.policy.admits_address(host, *address, port, is_pinned));
    if let ([], [address, ..]) = (&admitted[..], &barred[..]) {
        shared.denials.record(host, Some(port), Reason::Address(*address));
    }
    for address in admitted {
        if let Ok(Ok(outside)) = timeout(DIAL_WITHIN, TcpStream::connect((address, port))).await {
            return outside.set_nodelay(true).map(|()| outside);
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
        if let Host::Name(name) = host {
            let (opening, bytes) = tls::opening(&mut from_inside).await?;
            if matches!(opening, Opening::Tls(asked) if asked.as_ref() != Some(name)) {
                shared.denials.record(host, Some(port), Reason::TlsName);
                return Err(refused());
            }
            to_outside.write_all(&bytes).await?;
        }
        pump(from_inside, to_outside, None).await.map(|()| has_sent_all.notify_one())
    };
    tokio::try_join!(up, pump(from_outside, to_inside, Some(&has_sent_all))).map(drop)
}
