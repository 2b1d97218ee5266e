//! The rules in a sandbox's own network namespace. The numbers are those of `linux/netfilter/nf_tables.h`.
//!
//! ```text
//! table ip stockade { chain capture { type filter hook prerouting priority -150
//!     ip daddr != 127.0.0.0/8 ip protocol tcp tproxy to GATEWAY
//!     ip daddr != 127.0.0.0/8 ip protocol icmp drop
//! } }
//! ```
//!
//! Unlike a redirect, `tproxy` tracks no connections, so a sandbox takes no room in the host's table of them. ICMP is
//! dropped because the sandbox would otherwise answer its own pings to any address.

use std::io;
use std::net::SocketAddrV4;

use super::netlink::{CREATE, attribute, nested, request, send};

const SUBSYSTEM: u8 = libc::NFNL_SUBSYS_NFTABLES as u8;
const IPV4: u8 = libc::NFPROTO_IPV4 as u8;
const TABLE: &[u8] = b"stockade\0";
const CHAIN: &[u8] = b"capture\0";

/// Offsets in an IPv4 header.
const PROTOCOL: i32 = 9;
const DESTINATION: i32 = 16;

pub fn capture_tcp(gateway: SocketAddrV4) -> io::Result<()> {
    let marker = |kind: i32| request(kind as u16, 0, &[vec![0, 0, 0, SUBSYSTEM]]);
    let create = |kind: i32, attributes: &[Vec<u8>]| {
        request(u16::from_be_bytes([SUBSYSTEM, kind as u8]), CREATE, &[vec![IPV4, 0, 0, 0], attributes.concat()])
    };
    let rule = |protocol: i32, action: &[Vec<u8>]| {
        let matches =
            [byte_at(DESTINATION, libc::NFT_CMP_NEQ, 127), byte_at(PROTOCOL, libc::NFT_CMP_EQ, protocol as u8)];
        create(
            libc::NFT_MSG_NEWRULE,
            &[attribute(1, TABLE), attribute(2, CHAIN), nested(4, &[matches.concat(), action.concat()])],
        )
    };
    let hook = nested(4, &[number(1, libc::NF_INET_PRE_ROUTING), number(2, -150)]);
    let proxy = [
        load(libc::NFT_REG_1, attribute(1, &gateway.ip().octets())),
        load(libc::NFT_REG_2, attribute(1, &gateway.port().to_be_bytes())),
        expression(b"tproxy\0", &[number(1, IPV4.into()), number(2, libc::NFT_REG_1), number(3, libc::NFT_REG_2)]),
    ];
    let batch = [
        marker(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, &[attribute(1, TABLE)]),
        create(libc::NFT_MSG_NEWCHAIN, &[attribute(1, TABLE), attribute(3, CHAIN), hook, attribute(7, b"filter\0")]),
        rule(libc::IPPROTO_TCP, &proxy),
        rule(libc::IPPROTO_ICMP, &[load(libc::NFT_REG_VERDICT, nested(2, &[number(1, libc::NF_DROP)]))]),
        marker(libc::NFNL_MSG_BATCH_END),
    ];
    send(Some(rustix::net::netlink::NETFILTER), &batch)
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}

fn load(register: i32, data: Vec<u8>) -> Vec<u8> {
    expression(b"immediate\0", &[number(1, register), nested(2, &[data])])
}

/// Goes on only if this byte of the header compares so with `value`.
fn byte_at(offset: i32, comparison: i32, value: u8) -> Vec<u8> {
    let place =
        [number(1, libc::NFT_REG_1), number(2, libc::NFT_PAYLOAD_NETWORK_HEADER), number(3, offset), number(4, 1)];
    let compare = [number(1, libc::NFT_REG_1), number(2, comparison), nested(3, &[attribute(1, &[value])])];
    [expression(b"payload\0", &place), expression(b"cmp\0", &compare)].concat()
}
