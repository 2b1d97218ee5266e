//! Decides look-ups, connections and requests.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use stockade_api::{Action, Name};

use crate::address::{embedded, is_non_public_block, is_public};
use crate::glob::Effort;
use crate::grant::Grant;
use crate::host::{Host, parse_name};
use crate::limits::TrafficCaps;
use crate::path::RequestPath;
use crate::pattern::Pattern;
use crate::policy::Policy;
use crate::ports::Ports;
use crate::rule::{Hosts, Rule};
use crate::sources::Packages;
use crate::target::Target;
use crate::verdict::Verdict;

/// They are always inspected, so that their tokens are counted.
const MODEL_HOSTS: [&str; 2] = ["api.openai.com", "api.anthropic.com"];

/// For one request in one layer.
const MAX_STEPS: usize = 1 << 24;
const STEPS_PER_ENTRY: usize = 16;

/// A grant's network rules, with their groups spelt out. Each layer decides by itself, and the strictest wins.
#[derive(Debug)]
pub struct Rules {
    /// The policy, then the ceilings.
    layers: Vec<Layer>,
    given_headers: Vec<crate::Target>,
    pub caps: TrafficCaps,
}

#[derive(Debug)]
struct Layer {
    entries: Vec<Entry>,
    is_ceiling: bool,
}

#[derive(Debug)]
struct Entry {
    host: Pattern,
    ports: Ports,
    rule: Arc<Rule>,
    number: usize,
    /// It comes from the machine's package settings: for downloads only, but trusted at a private address.
    is_mirror: bool,
}

/// The verdict on a connection. If it is inspected, each of its requests has one too.
#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    pub verdict: Verdict,
    pub is_inspected: bool,
    /// Some rule for it is about paths, so they are sent as they were matched.
    pub has_paths: bool,
    /// It is to a package mirror.
    pub has_mirror: bool,
    /// Its requests get headers on their way out.
    pub gets_headers: bool,
    /// Those that any of its requests may use.
    pub secrets: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub host: Host,
    pub port: u16,
    /// Its own, and any that a header asks the server to take in its place.
    pub methods: Vec<String>,
    pub path: RequestPath,
    /// It has a body, or asks to change protocol.
    pub sends_data: bool,
}

impl Request {
    pub fn is_download(&self) -> bool {
        !self.sends_data && self.methods.iter().all(|method| ["GET", "HEAD"].contains(&method.as_str()))
    }
}

/// What speaks for an address that is not public.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    None,
    /// The connection is only for downloads, so it is enough that the host is a package mirror.
    Mirror,
    /// The operator has tied the name to it.
    Pin,
}

/// The verdict on a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    pub verdict: Verdict,
    pub secrets: BTreeSet<Name>,
    /// It is asked about for its method or path, not just for its host.
    pub is_narrow: bool,
}

impl Permit {
    fn refusing(verdict: Verdict) -> Self {
        Self { verdict, secrets: BTreeSet::new(), is_narrow: false }
    }
}

impl Rules {
    pub fn new(grant: &Grant) -> Self {
        let layer = |(index, policy)| Layer { entries: entries(policy, &grant.packages), is_ceiling: index > 0 };
        let given_headers = grant.given_headers.iter().filter_map(|host| crate::Target::parse(host).ok()).collect();
        Self { layers: grant.policies().enumerate().map(layer).collect(), given_headers, caps: grant.traffic_caps() }
    }

    /// Whether the name may be allowed on some port. That grants nothing: each connection is decided by itself.
    pub fn look_up(&self, host: &Host) -> Verdict {
        self.strictest(|layer| match layer.entries.iter().any(|entry| entry.opens(host)) {
            true => Verdict::unmatched(Action::Allow, layer.is_ceiling),
            false => layer.verdict(host, layer.entries.iter().filter(|it| it.applies(host) && !it.rule.is_narrow())),
        })
    }

    /// Judges what the sandbox asked for: a name, or an address that it dialled.
    ///
    /// Each address that a name resolves to must also pass [`Rules::admits_address`].
    pub fn connection(&self, host: &Host, port: u16) -> Passage {
        let verdict = self.strictest(|layer| {
            layer.verdict(
                host,
                layer.about(host, port).filter(|it| it.rule.action != Action::Deny || !it.rule.is_narrow()),
            )
        });
        let entries = || self.layers.iter().flat_map(|layer| layer.about(host, port));
        let secrets = self.layers.iter().map(|layer| secrets(layer.about(host, port))).reduce(|a, b| &a & &b);
        let secrets = secrets.unwrap_or_default();
        let gets_headers = self.given_headers.iter().any(|target| target.covers(host, port));
        let is_inspected = gets_headers
            || port == 443 && matches!(host, Host::Name(name) if MODEL_HOSTS.contains(&name.as_str()))
            || !secrets.is_empty()
            || entries().any(|it| it.is_mirror || it.rule.inspect || it.rule.is_narrow());
        let has_mirror = entries().any(|entry| entry.is_mirror);
        Passage {
            verdict,
            is_inspected,
            has_mirror,
            gets_headers,
            has_paths: entries().any(|entry| !entry.rule.paths.is_empty()),
            secrets,
        }
    }

    /// It must be allowed however a server may read it.
    pub fn request(&self, request: &Request) -> Permit {
        let both = |a: Permit, b: Permit| Permit {
            verdict: a.verdict.stricter(b.verdict),
            secrets: &a.secrets & &b.secrets,
            is_narrow: a.is_narrow || b.is_narrow,
        };
        let permits = self.layers.iter().map(|layer| layer.permit(request));
        permits.reduce(both).unwrap_or_else(|| Permit::refusing(Verdict::unmatched(Action::Deny, false)))
    }

    /// Whether an allowed connection to `host` may go to this address of it.
    ///
    /// A rule that restricts the address wins, since the name's rules would not hold the connection to it. A non-public
    /// address needs a rule that names it and allows all, or else `trust`.
    pub fn admits_address(&self, host: &Host, address: IpAddr, port: u16, trust: Trust) -> bool {
        let address = address.to_canonical();
        let resolved = Host::Address(address);
        *host == resolved
            || self.layers.iter().all(|layer| {
                let blocks = || layer.about(&resolved, port).filter(|entry| entry.host != Pattern::Any);
                let is_named = || blocks().any(|it| it.opens(&resolved) && !it.is_mirror && !it.rule.is_narrow());
                let is_mirror = || layer.about(host, port).any(|entry| entry.is_mirror);
                blocks().all(|entry| entry.rule.action == Action::Allow)
                    && (trust == Trust::Pin
                        || is_public(address)
                        || is_named()
                        || trust == Trust::Mirror && is_mirror())
            })
    }

    /// Whether every layer allows the name by more than `*`.
    pub fn names(&self, host: &Host, port: u16) -> bool {
        self.layers.iter().all(|layer| layer.about(host, port).any(|it| it.host != Pattern::Any && it.opens(host)))
    }

    /// Whether a rule for the name would be evaded by dialling its address.
    pub fn restricts(&self, name: &Host, port: u16) -> bool {
        let mut entries = self.layers.iter().flat_map(|layer| layer.about(name, port));
        entries.any(|entry| entry.host != Pattern::Any && entry.rule.action != Action::Allow)
    }

    fn strictest(&self, judge: impl Fn(&Layer) -> Verdict) -> Verdict {
        self.layers.iter().map(judge).reduce(Verdict::stricter).unwrap_or(Verdict::unmatched(Action::Deny, false))
    }
}

fn secrets<'a>(entries: impl Iterator<Item = &'a Entry>) -> BTreeSet<Name> {
    entries.filter_map(|entry| entry.rule.secret.clone()).collect()
}

fn entries(policy: &Policy, packages: &Packages) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (rule, number) in policy.network.iter().cloned().map(Arc::new).zip(1..) {
        let (places, is_mirror): (Vec<(Pattern, Ports)>, bool) = match &rule.hosts {
            Hosts::Matching(host, ports) => (vec![(host.clone(), ports.clone())], false),
            Hosts::Group(name) => match policy.groups.get(name) {
                Some(members) => (members.iter().cloned().map(Target::with_ports).collect(), false),
                None => {
                    let origins = packages.get(name.as_str()).into_iter().flat_map(|sources| &sources.origins);
                    let targets = origins.filter_map(|origin| Target::parse(origin).ok()).filter(Target::is_one_host);
                    (targets.map(Target::with_ports).collect(), rule.action != Action::Deny)
                }
            },
        };
        entries.extend(places.into_iter().map(|(host, ports)| Entry {
            host,
            ports,
            rule: rule.clone(),
            number,
            is_mirror,
        }));
    }
    entries
}

impl Layer {
    fn about<'a>(&'a self, host: &'a Host, port: u16) -> impl Iterator<Item = &'a Entry> + Clone {
        self.entries.iter().filter(move |entry| entry.ports.contains(port) && entry.applies(host))
    }

    fn permit(&self, request: &Request) -> Permit {
        let about: Vec<&Entry> = self.about(&request.host, request.port).collect();
        let effort = Effort::new(MAX_STEPS);
        let (mut deciding, mut secrets, mut is_narrow) = (Vec::new(), None::<BTreeSet<&Name>>, false);
        for path in request.path.readings().iter().map(|reading| reading.segments()) {
            for method in &request.methods {
                let matching: Vec<&Entry> =
                    about.iter().copied().filter(|it| it.covers(method, &path, &effort)).collect();
                if effort.is_spent() {
                    return Permit::refusing(Verdict::too_costly(self.is_ceiling));
                }
                // A mirror's rule opens only downloads, but asks about all that another rule opens.
                let is_download = !request.sends_data && ["GET", "HEAD"].contains(&method.as_str());
                let granting = || matching.iter().copied().filter(|entry| is_download || !entry.is_mirror);
                let is_opened = granting().any(|entry| entry.opens(&request.host));
                let restricting = matching.iter().copied().filter(|entry| entry.rule.action != Action::Allow);
                deciding.push(strictest_entry(restricting.chain(granting()), is_opened));
                is_narrow |= matching.iter().any(|it| it.rule.action == Action::Ask && it.rule.is_narrow());
                let named = granting().filter_map(|entry| entry.rule.secret.as_ref());
                secrets = Some(named.filter(|name| secrets.as_ref().is_none_or(|all| all.contains(name))).collect());
            }
        }
        let rank = |it: &Option<&Entry>| Reverse((it.map_or(Action::Deny, |it| it.rule.action), it.is_some()));
        let verdict = self.verdict_by(deciding.into_iter().min_by_key(rank).flatten());
        Permit { verdict, secrets: secrets.into_iter().flatten().cloned().collect(), is_narrow }
    }

    fn verdict<'a>(&self, host: &Host, matching: impl Iterator<Item = &'a Entry> + Clone) -> Verdict {
        let is_opened = matching.clone().any(|entry| entry.opens(host));
        self.verdict_by(strictest_entry(matching, is_opened))
    }

    fn verdict_by(&self, entry: Option<&Entry>) -> Verdict {
        match entry {
            Some(Entry { rule, number, .. }) => Verdict {
                action: rule.action,
                rule: Some(format!("rule {number}: {rule}")),
                is_by_ceiling: self.is_ceiling,
            },
            None => Verdict::unmatched(Action::Deny, self.is_ceiling),
        }
    }
}

/// The first of the strictest. An `ask` for `*` does not open what an `allow` for it would not.
fn strictest_entry<'a>(matching: impl Iterator<Item = &'a Entry>, is_opened: bool) -> Option<&'a Entry> {
    matching.filter(|entry| is_opened || entry.rule.action == Action::Deny).min_by_key(|it| Reverse(it.rule.action))
}

impl Entry {
    /// A restricted IPv4 address stays so behind NAT64 or a tunnel.
    fn applies(&self, host: &Host) -> bool {
        match host {
            _ if self.rule.action == Action::Allow => self.opens(host),
            Host::Name(name) => self.host.matches_name(name),
            Host::Address(address) => {
                let address = address.to_canonical();
                [address].into_iter().chain(embedded(address)).any(|address| self.host.matches_address(address))
            }
        }
    }

    fn opens(&self, host: &Host) -> bool {
        match host {
            _ if self.rule.action == Action::Deny => false,
            Host::Name(name) => self.host.matches_name(name) && parse_name(name).is_ok(),
            Host::Address(address) => {
                let is_named = matches!(self.host, Pattern::Block(block) if is_non_public_block(block));
                self.host.matches_address(address.to_canonical()) && (is_named || is_public(*address))
            }
        }
    }

    /// Some servers ignore the case of a path, so a rule that restricts does too.
    fn covers(&self, method: &str, path: &[Vec<u8>], effort: &Effort) -> bool {
        let Rule { methods, paths, action, .. } = &*self.rule;
        effort.spend(STEPS_PER_ENTRY + methods.len())
            && (methods.is_empty() || methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)))
            && (paths.is_empty() || paths.iter().any(|it| it.matches(path, *action != Action::Allow, effort)))
    }
}
