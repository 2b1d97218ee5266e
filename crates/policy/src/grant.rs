//! A sandbox's policy with the ceilings above it, and what they decide beside the network.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Limit, Limits, LimitsRequest, Name, Result, Tier};

use crate::command::Submitted;
use crate::glob::Effort;
use crate::limits::{Caps, TrafficCaps};
use crate::policy::{Files, Policy};
use crate::sources::Packages;
use crate::verdict::Verdict;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    pub policy: Policy,
    /// Of each key that made the sandbox or changed its policy. One is never taken away.
    pub ceilings: Vec<Policy>,
    /// For the package groups that any of them names.
    pub packages: Packages,
    /// Hosts whose requests get headers on their way out. That allows none of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub given_headers: Vec<String>,
}

impl Grant {
    /// The policy, then the ceilings.
    pub fn policies(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        [&self.policy].into_iter().chain(&self.ceilings)
    }

    pub fn add_ceiling(&mut self, ceiling: Option<&Policy>) {
        self.ceilings.extend(ceiling.filter(|ceiling| !self.ceilings.contains(ceiling)).cloned());
    }

    /// Those that the policy and every ceiling name.
    pub fn secrets(&self) -> BTreeSet<&Name> {
        self.policies().map(Policy::secrets).reduce(|a, b| &a & &b).unwrap_or_default()
    }

    /// The sources that the sandbox's own tools are pointed at.
    pub fn used_packages(&self) -> Packages {
        self.policy.package_groups().filter_map(|name| Some((name.into(), self.packages.get(name)?.clone()))).collect()
    }

    pub fn files(&self) -> Files {
        Files {
            read_only: self.policies().flat_map(|policy| policy.files.read_only.clone()).collect(),
            hidden: self.policies().flat_map(|policy| policy.files.hidden.clone()).collect(),
        }
    }

    pub fn promotion_needs_approval(&self) -> bool {
        self.policies().any(|policy| policy.promotion.approval)
    }

    pub fn promotion_checks(&self) -> BTreeSet<&str> {
        self.policies().filter_map(|policy| policy.promotion.check.as_deref()).collect()
    }

    pub fn has_command_rules(&self) -> bool {
        self.policies().any(|policy| !policy.commands.is_empty())
    }

    pub fn command(&self, command: &Submitted) -> Verdict {
        let own = command.judge(&self.policy.commands, false);
        self.ceilings.iter().map(|ceiling| command.judge(&ceiling.commands, true)).fold(own, Verdict::stricter)
    }

    /// The tier that is asked for or that the tool has; else `container`, or the first other that is allowed.
    pub fn tier(&self, asked: Option<Tier>, tool: Option<&Name>) -> Result<Tier> {
        let allows = |policy: &Policy, tier: Tier| {
            policy.tiers.as_ref().is_none_or(|tiers| tiers.contains(&tier))
                && tool.and_then(|tool| policy.tools.get(tool)).is_none_or(|given| *given == tier)
        };
        let order = [Tier::Container, Tier::Gvisor, Tier::Microvm, Tier::Isolate].into_iter();
        let allowed: Vec<Tier> = order.filter(|tier| self.policies().all(|policy| allows(policy, *tier))).collect();
        let tier = asked.or(allowed.first().copied()).unwrap_or(Tier::Container);
        let what = tool.map_or(format!("the `{tier}` tier"), |tool| format!("the `{tier}` tier for the tool `{tool}`"));
        let others = allowed.iter().map(|tier| tier.as_str()).collect::<Vec<_>>().join(", ");
        let hint =
            if allowed.is_empty() { "change its `tiers` or `tools`".into() } else { format!("use one of: {others}") };
        self.require(|policy| allows(policy, tier), &what, hint).map(|()| tier)
    }

    /// By its name alone, before anything is pulled. A pattern that has a digest passes if its name does.
    pub fn template(&self, name: &str) -> Result<()> {
        let allows = |policy: &Policy| policy.templates.is_none() || policy.lists_template(name);
        self.require(allows, &format!("the template `{name:.200}`"), "use one that its `templates` lists")
    }

    /// Once it is known what the name stands for.
    pub fn template_digest(&self, name: &str, digest: Option<&str>) -> Result<()> {
        let fits = |pattern: &String| matches_template(pattern, name).is_some_and(|pin| pin.is_none() || pin == digest);
        let allows = |policy: &Policy| policy.templates.as_ref().is_none_or(|patterns| patterns.iter().any(fits));
        let what = format!("the template `{name:.200}` with the digest {}", digest.unwrap_or("that it lacks"));
        self.require(allows, &what, "ask for it by the digest that its `templates` pins, as NAME@DIGEST")
    }

    /// `is_signed_by` takes a public key in DER.
    pub fn template_signature(&self, name: &str, is_signed_by: impl Fn(&[u8]) -> bool) -> Result<()> {
        let allows =
            |policy: &Policy| policy.signed_by.as_ref().is_none_or(|keys| keys.iter().any(|key| is_signed_by(&key.0)));
        let what = format!("the template `{name:.200}` without the signature of a key in its `signed_by`");
        self.require(allows, &what, "use an image from a registry, and sign that with `cosign sign --key`")
    }

    pub fn port(&self, port: u16, is_public: bool) -> Result<()> {
        let exposes = |policy: &Policy| policy.exposed_ports.as_ref().is_none_or(|ports| ports.contains(port));
        let publishes = |policy: &Policy| !is_public || policy.public_ports.as_ref().is_none_or(|it| it.contains(port));
        self.require(exposes, &format!("exposing port {port}"), "add it to `exposed` under [ports]")?;
        self.require(publishes, &format!("making port {port} public"), "add it to `public` under [ports]")
    }

    /// What is asked for, and for each limit that only a policy has, the lower of that and the default.
    pub fn limits(&self, asked: LimitsRequest, defaults: Limits) -> Result<LimitsRequest> {
        let unbounded = Limits { cpus: f64::INFINITY, memory_mib: u64::MAX, disk_mib: u64::MAX, pids: u64::MAX };
        let caps = self.caps().machine;
        for &limit in Limit::ALL.iter().filter(|limit| asked.asks_for(**limit)) {
            let (value, most) = (asked.or(defaults).get(limit), caps.or(unbounded).get(limit));
            let allows = |policy: &Policy| value <= policy.limits.machine.or(unbounded).get(limit);
            self.require(allows, &format!("`{limit}` of {value}"), format!("ask for at most {most}"))?;
        }
        Ok(LimitsRequest {
            cpus: asked.cpus.or(caps.cpus.map(|most| most.min(defaults.cpus))),
            memory_mib: asked.memory_mib.or(caps.memory_mib.map(|most| most.min(defaults.memory_mib))),
            disk_mib: asked.disk_mib.or(caps.disk_mib.map(|most| most.min(defaults.disk_mib))),
            pids: asked.pids.or(caps.pids.map(|most| most.min(defaults.pids))),
        })
    }

    pub fn ttl_s(&self, asked: Option<u64>) -> Result<Option<u64>> {
        let Some((asked, most)) = asked.zip(self.caps().ttl_s) else { return Ok(asked.or(self.caps().ttl_s)) };
        let allows = |policy: &Policy| policy.limits.ttl_s.is_none_or(|most| asked <= most);
        self.require(allows, &format!("`ttl_s` of {asked}"), format!("ask for at most {most}")).map(|()| Some(asked))
    }

    pub fn budget(&self) -> stockade_api::BudgetLimits {
        let Caps { spend_usd, tokens, commands, .. } = self.caps();
        stockade_api::BudgetLimits { spend_usd, tokens, commands, sandboxes: None }
    }

    pub(crate) fn traffic_caps(&self) -> TrafficCaps {
        self.caps().traffic
    }

    fn caps(&self) -> Caps {
        self.policies().map(|policy| policy.limits).fold(Caps::default(), Caps::lower)
    }

    fn require(&self, allows: impl Fn(&Policy) -> bool, what: &str, hint: impl Into<String>) -> Result<()> {
        let who = match () {
            () if !self.ceilings.iter().all(&allows) => "the key's ceiling",
            () if !allows(&self.policy) => "the policy",
            () => return Ok(()),
        };
        Err(Error::new(Code::PolicyDenied, format!("{who} does not allow {what}"), hint))
    }
}

/// If the name matches, the digest that the pattern pins it to, if any. In `NAME@sha256:*` the digest is no pin, but
/// something that the name must have.
pub(crate) fn matches_template<'a>(pattern: &'a str, name: &str) -> Option<Option<&'a str>> {
    let effort = Effort::new(1 << 16);
    let matches_text = |pattern, name| effort.matches_text(pattern, name);
    match pattern.split_once('@').filter(|(_, digest)| !digest.contains('*')) {
        Some((pattern, digest)) => {
            matches_text(pattern, name.split('@').next().unwrap_or_default()).then_some(Some(digest))
        }
        None => matches_text(pattern, name).then_some(None),
    }
}
