//! Writes netlink requests, and sends them to the kernel.

use std::io;

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// Make the object, after any others of its kind.
pub const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// Every part of the body must be a multiple of four bytes long.
pub fn request(kind: u16, flags: u16, body: &[Vec<u8>]) -> Vec<u8> {
    let (body, flags) = (body.concat(), flags | libc::NLM_F_REQUEST as u16);
    [&((HEADER + body.len()) as u32).to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body]
        .concat()
}

/// The kernel handles requests within the call that sends them, and replies only to one that fails.
pub fn send(protocol: Option<Protocol>, requests: &[Vec<u8>]) -> io::Result<()> {
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, &requests.concat(), SendFlags::empty())?;
    let mut reply = [0; HEADER + 4];
    match rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT) {
        Err(rustix::io::Errno::AGAIN) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => {
            let [.., a, b, c, d] = reply;
            Err(io::Error::from_raw_os_error(i32::from_ne_bytes([a, b, c, d]).saturating_neg()))
        }
    }
}
