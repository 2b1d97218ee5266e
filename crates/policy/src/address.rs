//! Tells the public internet from every other address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const RESERVED_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // "this network"; Linux reads 0.0.0.0 as loopback
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT, and Alibaba's metadata
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's host agent
    v4([169, 254, 0, 0], 16),   // link-local, and most clouds' metadata
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments, and Oracle's older metadata
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

/// Loopback, unique-local, link-local, site-local and multicast addresses all lie outside this.
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
const RESERVED_GLOBAL_UNICAST: [Ipv6Net; 3] = [
    v6(0x2001, 0, 23),     // protocol assignments and benchmarking
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x3fff, 0, 20),     // documentation
];

const COMPATIBLE: Ipv6Net = v6(0, 0, 96);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);
const TEREDO: Ipv6Net = v6(0x2001, 0, 32);
const SIX_TO_FOUR: Ipv6Net = v6(0x2002, 0, 16);

/// Whether an address belongs to the public internet. One that stands for IPv4 addresses is judged by them.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !RESERVED_V4.iter().any(|block| block.contains(&address)),
        IpAddr::V6(v6) if embedded(address).next().is_none() => {
            GLOBAL_UNICAST.contains(&v6) && !RESERVED_GLOBAL_UNICAST.iter().any(|block| block.contains(&v6))
        }
        IpAddr::V6(_) => embedded(address).all(is_public),
    }
}

/// Whether a name can only belong to a private network.
pub fn is_private_name(name: &str) -> bool {
    let endings = ["internal", "local", "localhost", "localdomain", "lan", "corp", "home", "intranet", "arpa", "svc"];
    let name = name.strip_suffix('.').unwrap_or(name);
    name.rsplit_once('.').is_none_or(|(_, ending)| endings.iter().any(|it| it.eq_ignore_ascii_case(ending)))
}

/// Whether a block lies within non-public space. One that merely includes some, such as `0.0.0.0/1`, does not.
pub(crate) fn is_non_public_block(block: IpNet) -> bool {
    match block {
        _ if block.prefix_len() == block.max_prefix_len() => !is_public(block.addr()),
        IpNet::V4(block) => RESERVED_V4.iter().any(|reserved| reserved.contains(&block)),
        IpNet::V6(block) => {
            let overlaps = |other: Ipv6Net| other.contains(&block) || block.contains(&other);
            let is_reserved = RESERVED_GLOBAL_UNICAST.iter().any(|reserved| reserved.contains(&block));
            (is_reserved || !overlaps(GLOBAL_UNICAST)) && ![COMPATIBLE, NAT64, TEREDO].into_iter().any(overlaps)
        }
    }
}

/// The IPv4 addresses to which a gateway or tunnel would carry traffic for `address`.
pub(crate) fn embedded(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let words = match address {
        IpAddr::V4(_) => [None, None],
        IpAddr::V6(address) => match address.to_bits() {
            bits if COMPATIBLE.contains(&address) && bits > 1 => [Some(bits), None],
            bits if NAT64.contains(&address) => [Some(bits), None],
            bits if SIX_TO_FOUR.contains(&address) => [Some(bits >> 80), None],
            // The server, then the client, whose bits Teredo inverts.
            bits if TEREDO.contains(&address) => [Some(bits >> 64), Some(!bits)],
            _ => [None, None],
        },
    };
    words.into_iter().flatten().map(|word| Ipv4Addr::from_bits(word as u32).into())
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}
