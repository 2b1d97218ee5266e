//! A destination as a sandbox names it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// Lower-case ASCII, with no trailing dot.
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse::<Ipv6Addr>().map(IpAddr::V6),
            None => text.parse(),
        };
        match address {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => parse_name(text).map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let why = if name.is_empty() {
        return Err("the host is empty".to_owned());
    } else if !name.is_ascii() {
        "it is not ASCII, and an international name must be given in its punycode (xn--) form"
    } else if name.contains([':', '[', ']']) {
        "it is neither a name nor a valid IPv6 address"
    } else if name.contains('*') {
        "`*` stands only alone or as the whole first label"
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        "a name has only letters, digits, `-`, `_` and dots"
    } else if name.split('.').any(str::is_empty) {
        "it has an empty label"
    } else if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
        "a name has at most 253 characters, and 63 between dots"
    } else if name.rsplit('.').next().is_some_and(is_number) {
        "resolvers read a name that ends in a number as an address, and an IPv4 address is four plain decimal numbers"
    } else {
        return Ok(name);
    };
    Err(format!("{} is not a host: {why}", quoted(text)))
}

/// Outside text made short and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", text.chars().take(100).flat_map(char::escape_debug).collect::<String>())
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}
