//! The hosts that a rule is about.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::host::{Host, parse_name, quoted};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Any,
    Name(String),
    /// Every name below this one, at any depth, but not the name itself.
    Below(String),
    /// A single address is a block of one.
    Block(IpNet),
}

impl Pattern {
    /// Anyone can build a `Host::Name`, and another spelling must not slip past a deny rule.
    pub fn matches_name(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name);
        match self {
            Self::Any => true,
            Self::Name(own) => own.eq_ignore_ascii_case(name),
            Self::Below(parent) => name
                .split_at_checked(name.len().saturating_sub(parent.len()))
                .is_some_and(|(rest, ending)| rest.ends_with('.') && ending.eq_ignore_ascii_case(parent)),
            Self::Block(_) => false,
        }
    }

    pub fn matches_address(&self, address: IpAddr) -> bool {
        match self {
            Self::Any => true,
            Self::Name(_) | Self::Below(_) => false,
            Self::Block(block) => block.contains(&address),
        }
    }

    /// The form that a `:PORT` can follow.
    pub fn bracketed(&self) -> String {
        match self {
            Self::Block(IpNet::V6(_)) => format!("[{self}]"),
            _ => self.to_string(),
        }
    }
}

impl From<Host> for Pattern {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) => Self::Name(name),
            Host::Address(address) => Self::Block(address.to_canonical().into()),
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            Ok(Self::Any)
        } else if let Some((address, prefix)) = text.split_once('/') {
            parse_block(address, prefix).map(Self::Block)
        } else if let Some(parent) = text.strip_prefix("*.") {
            parse_name(parent).map(Self::Below)
        } else {
            text.parse::<Host>().map(Self::from)
        }
    }
}

fn parse_block(address: &str, prefix: &str) -> Result<IpNet, String> {
    let bad = || format!("{} is not a CIDR block such as 10.0.0.0/8", quoted(&format!("{address}/{prefix}")));
    let (address, prefix): (IpAddr, u8) = (address.parse().map_err(|_| bad())?, prefix.parse().map_err(|_| bad())?);
    let block = IpNet::new(address, prefix).map_err(|_| bad())?;
    if block != block.trunc() {
        return Err(format!("`{block}` has host bits set, so it could mean `{}` or only `{address}`", block.trunc()));
    }
    match address.to_canonical() {
        // Requests for IPv4-mapped addresses are matched as IPv4, so rules for them must be too.
        mapped if mapped != address => IpNet::new(mapped, prefix.saturating_sub(96)).map_err(|_| bad()),
        _ => Ok(block),
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Name(name) => f.write_str(name),
            Self::Below(parent) => write!(f, "*.{parent}"),
            Self::Block(block) if block.prefix_len() == block.max_prefix_len() => block.addr().fmt(f),
            Self::Block(block) => block.fmt(f),
        }
    }
}
