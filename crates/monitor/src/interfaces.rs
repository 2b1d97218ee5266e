//! Sets up network interfaces. Nothing here allocates, so it may run between a fork and an exec.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

use crate::check;

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as _));
    libc::sockaddr { sa_family: libc::AF_INET as _, sa_data }
}

/// `argument` must be what the request reads.
unsafe fn request<T>(number: libc::c_ulong, argument: &T) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the caller's promise.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), number as _, argument) }).map(drop)
}

fn set(name: &str, number: libc::c_ulong, ifr_ifru: libc::__c_anonymous_ifr_ifru) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
    // SAFETY: each request here reads one `ifreq`.
    unsafe { request(number, &libc::ifreq { ifr_name, ifr_ifru }) }
}

pub fn bring_up(name: &str) -> io::Result<()> {
    set(name, libc::SIOCSIFFLAGS, libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ })
}

/// A name such as `lo:1` adds an address.
pub fn set_address(name: &str, address: Ipv4Addr, prefix: u32) -> io::Result<()> {
    let mask = Ipv4Addr::from(u32::MAX << (32 - prefix));
    [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)]
        .into_iter()
        .try_for_each(|(number, it)| set(name, number, libc::__c_anonymous_ifr_ifru { ifru_addr: socket_address(it) }))
}

pub fn set_default_route(gateway: Ipv4Addr) -> io::Result<()> {
    // SAFETY: `rtentry` is plain data, for which zero is valid, and it is what this request reads.
    unsafe {
        let mut route: libc::rtentry = std::mem::zeroed();
        [route.rt_dst, route.rt_genmask, route.rt_gateway] =
            [Ipv4Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED, gateway].map(socket_address);
        route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
        request(libc::SIOCADDRT, &route)
    }
}
