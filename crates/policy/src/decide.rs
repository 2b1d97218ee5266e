//! Decides whether a connection may be made.

use std::cmp::Reverse;
use std::net::IpAddr;

use crate::address::{embedded, is_non_public_block, is_public};
use crate::host::{Host, parse_name};
use crate::pattern::Pattern;
use crate::policy::Policy;
use crate::rule::{Action, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub is_allowed: bool,
    /// The deciding rule, such as `rule 2: deny *.a.test:80,443`, or `None` if no rule matched.
    pub rule: Option<String>,
}

impl Policy {
    /// Judges what the sandbox asked for: a name, or an address that it dialled. Deny beats allow.
    ///
    /// Each address that an allowed name resolves to must also pass [`Policy::admits_address`].
    pub fn decide(&self, host: &Host, port: u16) -> Decision {
        let found = match host {
            // Anyone can build a `Host::Name`, and another spelling must not slip past a deny rule.
            Host::Name(name) => {
                parse_name(name).ok().and_then(|name| self.strictest(port, |rule| rule.host.matches_name(&name)))
            }
            Host::Address(address) => {
                let address = address.to_canonical();
                let is_public = is_public(address);
                self.strictest(port, |rule| match rule.action {
                    Action::Deny => shuts(&rule.host, address),
                    Action::Allow if is_public => rule.host.matches_address(address),
                    Action::Allow => opens_non_public(&rule.host, address),
                })
            }
        };
        Decision {
            is_allowed: found.is_some_and(|(_, rule)| rule.action == Action::Allow),
            rule: found.map(|(index, rule)| format!("rule {}: {rule}", index + 1)),
        }
    }

    /// Whether any rule allows this name on some port. It grants nothing: each connection is decided by itself.
    pub fn may_allow(&self, host: &Host) -> bool {
        let Host::Name(name) = host else { return false };
        self.rules().iter().any(|rule| rule.action == Action::Allow && rule.host.matches_name(name))
    }

    /// Whether a connection that `decide` allowed may go to this resolved address.
    ///
    /// A deny rule for the address always wins. A non-public address needs an allow rule that names it, unless the
    /// operator pinned the name to it.
    pub fn admits_address(&self, address: IpAddr, port: u16, is_pinned: bool) -> bool {
        let address = address.to_canonical();
        let found = self.strictest(port, |rule| match (rule.action, &rule.host) {
            (Action::Deny, pattern) => shuts(pattern, address),
            (Action::Allow, pattern) => opens_non_public(pattern, address),
        });
        found.map_or(is_pinned || is_public(address), |(_, rule)| rule.action == Action::Allow)
    }

    /// The first of the strictest rules that apply, with its index.
    fn strictest(&self, port: u16, applies: impl Fn(&Rule) -> bool) -> Option<(usize, &Rule)> {
        let matching = self.rules().iter().enumerate().filter(|(_, rule)| applies(rule) && rule.ports.contains(port));
        matching.min_by_key(|(_, rule)| Reverse(rule.action))
    }
}

/// A denied IPv4 address stays denied behind NAT64 or a tunnel.
fn shuts(pattern: &Pattern, address: IpAddr) -> bool {
    pattern.matches_address(address) || embedded(address).any(|inner| pattern.matches_address(inner))
}

fn opens_non_public(pattern: &Pattern, address: IpAddr) -> bool {
    matches!(pattern, Pattern::Block(block) if block.contains(&address) && is_non_public_block(*block))
}
