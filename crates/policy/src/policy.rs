//! A policy, and the limits on its size.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use stockade_api::{Action, Code, Error, Name, Result, Tier, nearest};

use crate::command::CommandRule;
use crate::limits::Caps;
use crate::pattern::Pattern;
use crate::ports::Ports;
use crate::rule::{Hosts, Rule};
use crate::signer::Signer;
use crate::sources::PACKAGE_GROUPS;
use crate::target::Target;

pub const MAX_POLICY_BYTES: usize = 1 << 20;
/// A rule for a group counts once for each of its hosts.
pub const MAX_RULES: usize = 10_000;

/// What a sandbox may do. The default allows no host, and restricts nothing else. It is stored and sent as TOML.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Policy {
    pub(crate) tiers: Option<Vec<Tier>>,
    pub(crate) templates: Option<Vec<String>>,
    /// A template needs the signature of one of these.
    pub(crate) signed_by: Option<Vec<Signer>>,
    pub(crate) limits: Caps,
    pub(crate) exposed_ports: Option<Ports>,
    pub(crate) public_ports: Option<Ports>,
    pub(crate) files: Files,
    /// By their names in lower case.
    pub(crate) groups: BTreeMap<Name, Vec<Target>>,
    pub(crate) network: Vec<Rule>,
    pub(crate) commands: Vec<CommandRule>,
    pub(crate) tools: BTreeMap<Name, Tier>,
    pub(crate) promotion: Promotion,
}

/// What must happen before a sandbox's changes are promoted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Promotion {
    pub approval: bool,
    /// Shell text that must succeed in a fresh sandbox with the changes.
    pub check: Option<String>,
}

/// Absolute paths in the sandbox, with no `.`, `..` or trailing slash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    pub read_only: BTreeSet<String>,
    pub hidden: BTreeSet<String>,
}

impl Policy {
    /// Reads a policy file. An error gives the line and the cause.
    pub fn parse(toml: &str) -> Result<Self> {
        if toml.len() > MAX_POLICY_BYTES {
            return Err(too_large("the policy is larger than the limit of 1 MiB"));
        }
        crate::file::parse(toml).and_then(Self::within_limits)
    }

    /// Adds the rule for each `--allow` value, with the secret that goes with it, unless the policy has it already.
    pub fn allowing<'a>(mut self, flags: impl IntoIterator<Item = (&'a str, Option<&'a Name>)>) -> Result<Self> {
        let plain = self.network.iter().filter(|it| it.action == Action::Allow && !it.is_narrow() && !it.inspect);
        let mut known: HashSet<_> = plain.map(|rule| (rule.hosts.clone(), rule.secret.clone())).collect();
        for (flag, secret) in flags {
            let hosts = self.hosts(flag, None, true);
            let hosts = hosts.map_err(|error| Error { message: format!("--allow: {}", error.message), ..error })?;
            let rule = Rule { secret: secret.cloned(), ..Rule::allowing(hosts) };
            if self.network.len() <= MAX_RULES && known.insert((rule.hosts.clone(), rule.secret.clone())) {
                self.network.push(rule);
            }
        }
        self.within_limits()
    }

    /// A file that parses back to an equal policy.
    pub fn to_toml(&self) -> String {
        crate::file::write::policy(self)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The same, with no network rule.
    pub fn closed(self) -> Self {
        Self { network: Vec::new(), ..self }
    }

    /// Whether its `templates` has a pattern for this name.
    pub fn lists_template(&self, name: &str) -> bool {
        self.templates.iter().flatten().any(|pattern| crate::grant::matches_template(pattern, name).is_some())
    }

    /// The same for one that has to be pulled. No wildcard stands for a registry, which the server would connect to.
    pub fn lists_image(&self, name: &str) -> bool {
        let registry = name
            .split_inclusive('/')
            .next()
            .filter(|it| it.ends_with('/') && (it.contains(['.', ':']) || *it == "localhost/"));
        let patterns =
            self.templates.iter().flatten().filter(|pattern| pattern.starts_with(registry.unwrap_or_default()));
        patterns.into_iter().any(|pattern| crate::grant::matches_template(pattern, name).is_some())
    }

    /// Whether it says what a sandbox's filesystem is to be.
    pub fn shapes_machines(&self) -> bool {
        self.templates.is_some() || self.signed_by.is_some() || self.files != Files::default()
    }

    /// Whether any rule lets something out.
    pub fn opens_network(&self) -> bool {
        self.network.iter().any(|rule| rule.action != Action::Deny)
    }

    pub fn secrets(&self) -> BTreeSet<&Name> {
        self.network.iter().filter_map(|rule| rule.secret.as_ref()).collect()
    }

    /// Those of [`PACKAGE_GROUPS`] that it has rules for.
    pub fn package_groups(&self) -> impl Iterator<Item = &'static str> {
        PACKAGE_GROUPS.into_iter().filter(|group| self.network.iter().any(|rule| rule.is_for_group(group)))
    }

    /// Whether it would allow more if the group had no hosts.
    pub fn restricts_group(&self, group: &str) -> bool {
        self.network.iter().any(|rule| rule.action != Action::Allow && rule.is_for_group(group))
    }

    /// Whether an `--allow` value is well formed, and names no group but one of this policy's.
    pub fn understands(&self, flag: &str) -> bool {
        match flag.trim().strip_prefix('@') {
            Some(group) => self.known_group(group).is_some(),
            None => Target::parse(flag).is_ok(),
        }
    }

    pub fn limits_spending(&self) -> bool {
        self.limits.spend_usd.is_some()
    }

    /// This policy for a sandbox that was made under `old`, whose parts that only apply at creation it keeps.
    pub fn succeeding(self, old: &Self) -> Self {
        let Self { tiers, templates, signed_by, files, tools, promotion, .. } = old.clone();
        Self {
            tiers,
            templates,
            signed_by,
            files,
            tools,
            promotion,
            limits: Caps { traffic: self.limits.traffic, ..old.limits },
            ..self
        }
    }

    /// Whether it has a part that only applies at creation, and that differs from `old`'s.
    pub fn conflicts_with(&self, old: &Self) -> bool {
        fn differs<T: PartialEq>(new: Option<T>, old: Option<T>) -> bool {
            new.is_some() && new != old
        }
        fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<BTreeSet<T>> {
            Some(BTreeSet::from_iter(items)).filter(|set| !set.is_empty())
        }
        let (new_caps, old_caps) = (self.limits.machine, old.limits.machine);
        let tiers = |policy: &Self| set(policy.tiers.iter().flatten().map(|tier| tier.as_str()));
        differs(tiers(self), tiers(old))
            || differs(set(self.templates.iter().flatten()), set(old.templates.iter().flatten()))
            || differs(set(self.signed_by.iter().flatten()), set(old.signed_by.iter().flatten()))
            || differs(set(&self.files.read_only), set(&old.files.read_only))
            || differs(set(&self.files.hidden), set(&old.files.hidden))
            || !self.tools.is_empty() && self.tools != old.tools
            || (self.promotion != Promotion::default() && self.promotion != old.promotion)
            || differs(new_caps.cpus, old_caps.cpus)
            || differs(new_caps.memory_mib, old_caps.memory_mib)
            || differs(new_caps.disk_mib, old_caps.disk_mib)
            || differs(new_caps.pids, old_caps.pids)
            || differs(self.limits.ttl_s, old.limits.ttl_s)
            || differs(self.limits.spend_usd, old.limits.spend_usd)
            || differs(self.limits.tokens, old.limits.tokens)
            || differs(self.limits.commands, old.limits.commands)
    }

    /// Reads `@GROUP` or `HOST[:PORT]`. With no port, only the flag's `*` has more than the web's.
    pub(crate) fn hosts(&self, text: &str, ports: Option<Ports>, is_flag: bool) -> Result<Hosts> {
        let twice = || {
            let hint = "keep one of `ports`, `port`, and the port, scheme or group in `host`";
            Error::invalid("the rule gives its ports twice", hint)
        };
        if let Some(group) = text.trim().strip_prefix('@') {
            return if ports.is_some() { Err(twice()) } else { self.group(group).map(Hosts::Group) };
        }
        match (Target::parse(text)?, ports) {
            (Target { ports: Some(_), .. }, Some(_)) => Err(twice()),
            (Target { host: Pattern::Any, ports: None }, _) if is_flag => {
                Ok(Hosts::Matching(Pattern::Any, Ports::every()))
            }
            (Target { host, ports: own }, ports) => Ok(Hosts::Matching(host, own.or(ports).unwrap_or_else(Ports::web))),
        }
    }

    fn known_group(&self, text: &str) -> Option<Name> {
        let name: Name = text.to_ascii_lowercase().parse().ok()?;
        (PACKAGE_GROUPS.contains(&name.as_str()) || self.groups.contains_key(&name)).then_some(name)
    }

    fn group(&self, text: &str) -> Result<Name> {
        let known = || PACKAGE_GROUPS.into_iter().chain(self.groups.keys().map(Name::as_str));
        self.known_group(text).ok_or_else(|| {
            let hint = format!("try `@{}`, or define it under [groups]", nearest(text, known()).unwrap_or_default());
            Error::invalid(format!("there is no group {}", crate::host::quoted(&format!("@{text}"))), hint)
        })
    }

    fn within_limits(self) -> Result<Self> {
        let size = |rule: &Rule| match &rule.hosts {
            Hosts::Group(name) => self.groups.get(name).map_or(1, Vec::len),
            Hosts::Matching(..) => 1,
        };
        if self.network.iter().map(size).sum::<usize>() + self.commands.len() > MAX_RULES {
            return Err(too_large(format!("the policy has more than the limit of {MAX_RULES} rules")));
        }
        // It has to fit the limit to be read back.
        if self.to_toml().len() > MAX_POLICY_BYTES {
            return Err(too_large("written out in full, the policy is larger than the limit of 1 MiB"));
        }
        Ok(self)
    }
}

impl TryFrom<String> for Policy {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.is_empty() { Ok(Self::default()) } else { crate::file::parse(&text) }
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        policy.to_toml()
    }
}

fn too_large(message: impl Into<String>) -> Error {
    Error::new(Code::TooLarge, message, "merge rules with wildcards, CIDR blocks or port ranges")
}
