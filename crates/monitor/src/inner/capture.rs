//! In gVisor, hands the workload's connections and DNS queries to the outer part.
//!
//! ```text
//! iptables -t nat -A OUTPUT -p tcp ! -d 127.0.0.0/8 -j REDIRECT --to-port 53
//! ```
//!
//! The layouts are those of `linux/netfilter_ipv4/ip_tables.h`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketType, ipproto, sockopt};

use crate::trunk::{Channels, Kind, Outbox, RESOLVER, frame, pack};
use crate::{Context, check};

const PORT: u16 = 53;
const SET_REPLACE: i32 = 64;
const ENTRY: usize = 112;
const ACCEPT: i32 = -2;
const INVERT_DESTINATION: u8 = 0x10;

/// Gives the socket by which to answer queries.
pub fn start(outbox: Outbox, channels: Arc<Channels>) -> io::Result<UdpSocket> {
    let (listener, queries) = (TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))?, UdpSocket::bind(RESOLVER)?);
    let answers = queries.try_clone()?;
    rustix::net::listen(&listener, 1024)?;
    crate::spawn(move || {
        for connection in listener.incoming().flatten() {
            if let Ok(dialled) = sockopt::ip_original_dst(&connection) {
                channels.open(connection.into(), pack(dialled));
            }
        }
    })?;
    crate::spawn(move || {
        loop {
            let mut query = [0; 512];
            if let Ok((length, SocketAddr::V4(asker))) = queries.recv_from(&mut query) {
                outbox.send(frame(Kind::Dns, 0, &[&pack(asker), &query[..length]].concat()));
            }
        }
    })?;
    redirect().map(|()| answers)
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(length, 0);
    bytes
}

fn words(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|number| (*number as u32).to_ne_bytes()).collect()
}

/// `matching` is an `ipt_ip`, or the start of one.
fn entry(matching: &[u8], target: &str, argument: &[u8]) -> Vec<u8> {
    let size = 32 + argument.len().next_multiple_of(8);
    let head = [padded(matching, 88), [ENTRY, ENTRY + size].map(|it| (it as u16).to_ne_bytes()).concat()].concat();
    [
        padded(&head, ENTRY),
        (size as u16).to_ne_bytes().into(),
        padded(target.as_bytes(), 30),
        padded(argument, size - 32),
    ]
    .concat()
}

/// A restore may have dropped the rule.
pub fn redirect() -> io::Result<()> {
    let protocol = [&(libc::IPPROTO_TCP as u16).to_ne_bytes()[..], &[0, INVERT_DESTINATION]].concat();
    let outside = [padded(&[0, 0, 0, 0, 127, 0, 0, 0, 0, 0, 0, 0, 255], 80), protocol].concat();
    let rule = entry(&outside, "REDIRECT", &[words(&[1, 2, 0, 0]), PORT.to_be_bytes().repeat(2)].concat());
    let (accept, end) = (entry(&[], "", &ACCEPT.to_ne_bytes()), entry(&[], "ERROR", &padded(b"ERROR", 30)));
    let (entries, one) = ([&accept[..], &accept, &rule, &accept, &accept, &end].concat(), accept.len());
    // Of the five hooks, `nat` has all but the third. For each, where its rules begin, and where its default is.
    let (starts, defaults) =
        ([0, one, 0, 2 * one, 3 * one + rule.len()], [0, one, 0, 2 * one + rule.len(), 3 * one + rule.len()]);
    let table = [
        padded(b"nat", 32),
        words(&[0b11011, 6, entries.len()]),
        words(&starts),
        words(&defaults),
        vec![0; 12],
        entries,
    ]
    .concat();
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::ICMP))?;
    // SAFETY: the pointer is valid for that many bytes during the call.
    let set = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_IP, SET_REPLACE, table.as_ptr().cast(), table.len() as u32)
    };
    check(set).map(drop).context("redirect connections")
}
