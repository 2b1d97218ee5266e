//! Carries a connection untouched.

use std::io;

use stockade_policy::Host;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::connection::{Connection, end_cleanly};
use crate::meter::Way;
use crate::pump::pump;
use crate::tls::{self, OTHER_NAME, Opening};

/// The server may speak first, as in SSH, so its bytes flow while the program's first ones are awaited.
pub async fn relay(mut inside: TcpStream, connection: &Connection) -> io::Result<()> {
    let (mut outside, _) = connection.dial(true, false).await?;
    connection.egress.note(connection.attempt().visit(false)).await;
    let ((mut from_inside, to_inside), (from_outside, mut to_outside)) = (inside.split(), outside.split());
    let has_sent_all = Notify::new();
    let up = async {
        let (opening, bytes) = tls::opening(&mut from_inside).await?;
        check(opening, connection)?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let part = rest.split_off(..rest.len().min(connection.allowance(Way::Sent)?)).unwrap_or_default();
            if let Some(until) = connection.charge(Way::Sent, part.len()) {
                tokio::time::sleep_until(until).await;
            }
            to_outside.write_all(part).await?;
        }
        pump(from_inside, to_outside, (connection, Way::Sent), None).await.map(|()| has_sent_all.notify_one())
    };
    tokio::try_join!(up, pump(from_outside, to_inside, (connection, Way::Received), Some(&has_sent_all)))?;
    end_cleanly(&inside).and(end_cleanly(&outside))
}

fn check(opening: Opening, connection: &Connection) -> io::Result<()> {
    match (opening, &connection.host) {
        (Opening::Tls(asked), Host::Name(name)) if asked.as_ref() != Some(name) => Err(connection.refuse(OTHER_NAME)),
        (Opening::Tls(Some(asked)), Host::Address(_)) => {
            let mut uses = connection.uses.lock();
            match connection.egress.rules().restricts(uses.tls_name.insert(Host::Name(asked)), connection.port) {
                true => Err(connection.refuse("a rule restricts the name in the TLS handshake, so dial that name")),
                false => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
