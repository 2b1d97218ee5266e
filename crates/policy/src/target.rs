//! `HOST[:PORT]` as people type it, in a rule's `host` or after `--allow`.

use std::net::Ipv6Addr;

use stockade_api::{Code, Error, Result};

use crate::host::{Host, quoted};
use crate::pattern::Pattern;
use crate::ports::Ports;

/// The tightest `--allow` value that lets a sandbox reach `port` on `host`.
pub fn allow_flag(host: &Host, port: u16) -> String {
    format!("{}:{port}", Pattern::from(host.clone()).bracketed())
}

pub(crate) struct Target {
    pub host: Pattern,
    pub ports: Option<Ports>,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.starts_with('@') {
            return Err(not_enforced(&format!("the group {}", quoted(text))));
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
                "give only the host, if the rule should cover all of it",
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
}

/// The refusal of a restriction that would otherwise be silently ignored.
pub(crate) fn not_enforced(what: &str) -> Error {
    Error::new(
        Code::Unsupported,
        format!("{what} is not enforced by this version, so the policy is refused"),
        "remove it; a policy can allow or deny by host and port",
    )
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
