//! Writes a policy file.

use std::fmt::Display;

use crate::policy::Policy;
use crate::ports::Ports;
use crate::rule::{Hosts, Rule};

type Line<'a> = (&'a str, Option<String>);

pub fn string(text: impl Display) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() => format!("\\u{:04X}", u32::from(character)),
        _ => character.into(),
    };
    format!("\"{}\"", text.to_string().chars().map(escape).collect::<String>())
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(string).collect::<Vec<_>>().join(", "))
}

pub fn policy(policy: &Policy) -> String {
    let (limits, traffic) = (policy.limits, policy.limits.traffic);
    let number = |value: Option<u64>| value.map(|value| value.to_string());
    let amount = |value: Option<f64>| value.map(|value| format!("{value:?}"));
    let mib = |value: Option<u64>| value.map(|mib| string(format!("{mib}MiB")));
    let limits = [
        ("cpus", amount(limits.machine.cpus)),
        ("memory", mib(limits.machine.memory_mib)),
        ("disk", mib(limits.machine.disk_mib)),
        ("pids", number(limits.machine.pids)),
        ("ttl", limits.ttl_s.map(|seconds| string(format!("{seconds}s")))),
        ("spend_usd", amount(limits.spend_usd)),
        ("tokens", number(limits.tokens)),
        ("commands", number(limits.commands)),
        ("network_sent", traffic.sent_bytes.map(size)),
        ("network_received", traffic.received_bytes.map(size)),
        ("network_rate", traffic.bytes_per_s.map(size)),
        ("requests_per_minute", number(traffic.requests_per_minute)),
    ];
    let [exposed, public] = [&policy.exposed_ports, &policy.public_ports].map(|it| it.as_ref().map(Ports::to_toml));
    let names: Vec<String> = policy.groups.keys().map(string).collect();
    let groups = names.iter().zip(policy.groups.values()).map(|(name, members)| (name.as_str(), Some(list(members))));
    let mut sections = vec![
        section(
            "",
            [
                ("tiers", policy.tiers.as_ref().map(list)),
                ("templates", policy.templates.as_ref().map(list)),
                ("signed_by", policy.signed_by.as_ref().map(list)),
            ],
        ),
        section("[limits]\n", limits),
        section("[ports]\n", [("exposed", exposed), ("public", public)]),
        section("[files]\n", [("read_only", some(&policy.files.read_only)), ("hidden", some(&policy.files.hidden))]),
        section(
            "[promotion]\n",
            [
                ("approval", policy.promotion.approval.then(|| "true".into())),
                ("check", policy.promotion.check.as_ref().map(string)),
            ],
        ),
        section("[groups]\n", groups),
    ];
    sections.extend(policy.network.iter().map(rule));
    sections.extend(policy.commands.iter().map(|rule| {
        section("[[commands]]\n", [("match", Some(string(&rule.pattern))), ("action", Some(string(rule.action)))])
    }));
    for (name, tier) in &policy.tools {
        sections.push(section(&format!("[tools.{}]\n", string(name)), [("tier", Some(string(tier)))]));
    }
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn rule(rule: &Rule) -> Option<String> {
    let (host, ports) = match &rule.hosts {
        Hosts::Matching(host, ports) => (string(host), Some(ports.to_toml())),
        Hosts::Group(name) => (string(format!("@{name}")), None),
    };
    let lines = [
        ("host", Some(host)),
        ("ports", ports),
        ("methods", some(&rule.methods)),
        ("paths", some(&rule.paths)),
        ("secret", rule.secret.as_ref().map(string)),
        ("inspect", rule.inspect.then(|| "true".into())),
        ("action", Some(string(rule.action))),
    ];
    section("[[network]]\n", lines)
}

/// Nothing if no line has a value.
fn section<'a>(heading: &str, lines: impl IntoIterator<Item = Line<'a>>) -> Option<String> {
    let lines: String = lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect();
    (!lines.is_empty()).then(|| format!("{heading}{lines}"))
}

fn some(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    Some(list(items)).filter(|list| list != "[]")
}

fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap_or((0, "B"));
    string(format!("{}{unit}", bytes >> shift))
}
