//! Does what the inner part asks. Its connections and queries are made anew in the jail, where the server takes them as
//! it does a container's.

use std::io::{self, BufReader, Read, Write};
use std::net::UdpSocket;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::give_up;
use crate::files::Files;
use crate::trunk::{Channels, Frame, Kind, MAX_PAYLOAD, Outbox, RESOLVER, Signal, frame, unpack};

/// An emulated kernel on a busy host is slow to boot.
const PATIENCE: Duration = Duration::from_secs(120);
const QUEUED: usize = 256;
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

pub struct Relay {
    pub outbox: Outbox,
    pub channels: Arc<Channels>,
    pub files: Arc<Mutex<Option<Files>>>,
    signals: mpsc::Receiver<Signal>,
}

impl Relay {
    pub fn start(
        from: impl Read + Send + 'static,
        to: impl Write + Send + 'static,
        files: Option<Files>,
    ) -> io::Result<Self> {
        let (outbox, (signal, signals), (ask, queries)) =
            (Outbox::start(to)?, mpsc::sync_channel(QUEUED), mpsc::sync_channel(QUEUED));
        // Frames for an earlier jail's channels may still come.
        let channels = Channels::new(outbox.clone(), u32::from_le_bytes(crate::random()?) & !1);
        let relay = Self { outbox: outbox.clone(), channels: channels.clone(), files: Arc::new(files.into()), signals };
        let (files, answers, mut from) =
            (relay.files.clone(), outbox.clone(), BufReader::with_capacity(MAX_PAYLOAD, from));
        crate::spawn(move || queries.iter().for_each(|query: Vec<u8>| drop(look_up(&query, &answers))))?;
        crate::spawn(move || {
            loop {
                let arrived = Frame::read(&mut from)
                    .unwrap_or_else(|error| give_up(&format_args!("the sandbox's kernel is gone: {error}")));
                match arrived.kind {
                    Kind::Signal => drop(serde_json::from_slice(&arrived.payload).map(|it| signal.try_send(it))),
                    Kind::Open => {
                        let socket = rustix::net::socket_with(
                            AddressFamily::INET,
                            SocketType::STREAM,
                            SocketFlags::CLOEXEC,
                            None,
                        );
                        match socket
                            .ok()
                            .zip(unpack(&arrived.payload).map(|(to, _)| to))
                            .filter(|_| arrived.channel % 2 == 1)
                        {
                            Some((socket, to)) => {
                                channels.add(arrived.channel, socket, move |it| Ok(rustix::net::connect(it, &to)?))
                            }
                            None => outbox.send(frame(Kind::Reset, arrived.channel, &[])),
                        }
                    }
                    Kind::Dns => drop(ask.try_send(arrived.payload)),
                    Kind::File => {
                        let reply = files.lock().as_mut().and_then(|files| files.serve(&arrived.payload));
                        reply.iter().for_each(|reply| outbox.send(frame(Kind::File, 0, reply)));
                    }
                    Kind::Data | Kind::Credit | Kind::End | Kind::Reset => channels.deliver(arrived),
                }
            }
        })?;
        Ok(relay)
    }

    pub fn expect<T>(&self, take: impl FnOnce(Signal) -> Option<T>) -> io::Result<T> {
        let signal = self.signals.recv_timeout(PATIENCE).ok();
        signal.and_then(take).ok_or_else(|| io::Error::other("the sandbox's kernel does not answer as it should"))
    }
}

fn look_up(payload: &[u8], outbox: &Outbox) -> io::Result<()> {
    let ((asker, query), socket, mut answer) =
        (payload.split_at(payload.len().min(6)), UdpSocket::bind("127.0.0.1:0")?, [0; 4096]);
    socket.set_read_timeout(Some(ANSWER_WITHIN)).and(socket.send_to(query, RESOLVER))?;
    let length = socket.recv(&mut answer)?;
    outbox.send(frame(Kind::Dns, 0, &[asker, &answer[..length]].concat()));
    Ok(())
}
