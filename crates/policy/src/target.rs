//! `HOST[:PORT]` as people type it, in a rule's `host` or after `--allow`.

use std::fmt;
use std::net::Ipv6Addr;

use stockade_api::{Error, Result};

use crate::host::{Host, quoted};
use crate::pattern::Pattern;
use crate::ports::Ports;

/// The tightest `--allow` value that lets a sandbox reach `port` on `host`.
pub fn allow_flag(host: &Host, port: u16) -> String {
    format!("{}:{port}", Pattern::from(host.clone()).bracketed())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub(crate) host: Pattern,
    pub(crate) ports: Option<Ports>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.starts_with('@') {
            return Err(Error::invalid(format!("the group {} cannot stand here", quoted(text)), "name its hosts"));
        }
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        // Neither refusal quotes the text, which may hold a password or a token.
        if rest.contains('@') && scheme.is_none() || rest.split('/').next().is_some_and(|first| first.contains('@')) {
            return Err(Error::invalid(
                "the host comes with credentials, which a rule cannot hold",
                "give only the host",
            ));
        }
        if has_path(rest, scheme.is_some()) {
            return Err(Error::invalid(
                "the host is followed by a path or query, and ignoring that would cover more than was meant",
                "give only the host, and put the path in the rule's `paths`",
            ));
        }
        let (host, ports) = split_ports(rest);
        let ports = match (ports, scheme) {
            (None, Some(scheme)) => Some(port_of(scheme)?),
            _ => ports,
        };
        Ok(Self {
            host: host.parse().map_err(malformed)?,
            ports: ports.map(str::parse).transpose().map_err(malformed)?,
        })
    }

    /// With no ports, it covers all.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        let is_host = match host {
            Host::Name(name) => self.host.matches_name(name),
            Host::Address(address) => self.host.matches_address(address.to_canonical()),
        };
        is_host && self.ports.as_ref().is_none_or(|ports| ports.contains(port))
    }

    /// Whether a secret may be bound to it: one host, or the names below one that is no top-level domain.
    pub fn is_specific(&self) -> bool {
        self.is_one_host() || matches!(&self.host, Pattern::Below(parent) if parent.contains('.'))
    }

    /// What `--secret` allows of a secret's host: its own ports, or else 443 and those that the `flags` give that
    /// very host. Lower ones belong to other protocols, which inspection would refuse.
    pub fn for_secret(&self, flags: &[String]) -> String {
        if self.ports.is_some() {
            return self.to_string();
        }
        let given = flags.iter().filter_map(|flag| Self::parse(flag).ok()).filter(|flag| flag.host == self.host);
        let given: Vec<Ports> = given.filter_map(|flag| flag.ports).collect();
        format!("{self}:{}", Ports::https_and_high(&given))
    }

    pub(crate) fn is_one_host(&self) -> bool {
        self.one_host().is_some()
    }

    pub(crate) fn one_place(&self, default_port: u16) -> Option<(Host, u16)> {
        self.one_host().zip(self.ports.as_ref().map_or(Some(default_port), Ports::only))
    }

    pub(crate) fn with_ports(self) -> (Pattern, Ports) {
        (self.host, self.ports.unwrap_or_else(Ports::web))
    }

    fn one_host(&self) -> Option<Host> {
        self.host.to_string().parse().ok()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host.bracketed())?;
        self.ports.iter().try_for_each(|ports| write!(f, ":{ports}"))
    }
}

/// Outside a URL, a slash after an address starts a prefix length.
fn has_path(text: &str, is_url: bool) -> bool {
    let is_block = |address: &str| !is_url && matches!(address.trim_start_matches('[').parse(), Ok(Host::Address(_)));
    text.contains(['?', '#']) || text.split_once('/').is_some_and(|(before, _)| !is_block(before))
}

fn split_ports(text: &str) -> (&str, Option<&str>) {
    if let Some((inner, after)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let is_v6 = inner.split('/').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
        let ports = after.strip_prefix(':');
        return if is_v6 && (ports.is_some() || after.is_empty()) { (inner, ports) } else { (text, None) };
    }
    match text.rsplit_once(':') {
        // Without brackets, every colon of an IPv6 address is its own, until a prefix length ends it.
        Some((host, ports)) if !host.contains(':') || host.contains('/') => (host, Some(ports)),
        _ => (text, None),
    }
}

fn port_of(scheme: &str) -> Result<&'static str> {
    match scheme.to_ascii_lowercase().as_str() {
        "http" | "ws" => Ok("80"),
        "https" | "wss" => Ok("443"),
        "ssh" => Ok("22"),
        _ => Err(Error::invalid(format!("the scheme {} has no known port", quoted(scheme)), "write HOST:PORT")),
    }
}

fn malformed(why: String) -> Error {
    Error::invalid(why, "write it like example.com, *.example.com, example.com:22, 10.0.0.0/8 or [::1]:8000-8999")
}
