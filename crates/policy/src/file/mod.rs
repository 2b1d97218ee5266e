//! Reads a policy file.

mod table;
pub(crate) mod write;

use std::collections::BTreeSet;
use std::str::FromStr;

use stockade_api::units::{parse_bytes, parse_duration, parse_mib};
use stockade_api::{Action, Error, LimitsRequest, Name, Result};
use table::Table;
use toml::de::DeTable;

use crate::command::CommandRule;
use crate::host::quoted;
use crate::limits::{Caps, TrafficCaps};
use crate::policy::{Files, Policy, Promotion};
use crate::ports::{PortRange, Ports};
use crate::rule::{Rule, parse_method};
use crate::sources::PACKAGE_GROUPS;
use crate::target::Target;

/// Each takes a mount.
const MAX_PATHS: usize = 100;
const MAX_CHECK: usize = 16 * 1024;

type Parsed<T> = std::result::Result<T, String>;

pub(crate) fn parse(text: &str) -> Result<Policy> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let top = DeTable::parse(text).map_err(|error| {
        let message = format!("not valid TOML: {:.300}", error.message());
        let hint = "save the file as UTF-8 TOML, with text in straight quotes";
        table::at(text, error.span().unwrap_or_default(), Error::invalid(message, hint))
    })?;
    let top = Table::top(text, top.get_ref());
    let top = top.only(&[
        "network",
        "groups",
        "tiers",
        "templates",
        "signed_by",
        "limits",
        "ports",
        "files",
        "commands",
        "tools",
        "promotion",
    ])?;
    let mut policy = Policy {
        tiers: top.filled_list("tiers", keyword)?,
        templates: top.filled_list("templates", words)?,
        signed_by: top.filled_list("signed_by", |text| text.parse().map_err(String::from))?,
        limits: top.table("limits")?.map(limits).transpose()?.unwrap_or_default(),
        files: top.table("files")?.map(files).transpose()?.unwrap_or_default(),
        commands: top.tables("commands")?.into_iter().map(command).collect::<Result<_>>()?,
        promotion: top.table("promotion")?.map(promotion).transpose()?.unwrap_or_default(),
        ..Policy::default()
    };
    if let Some(ports) = top.table("ports")?.map(|ports| ports.only(&["exposed", "public"])).transpose()? {
        policy.exposed_ports = ports.list("exposed", PortRange::from_str)?.map(Ports::from);
        policy.public_ports = ports.list("public", PortRange::from_str)?.map(Ports::from);
    }
    if let Some(tools) = top.table("tools")? {
        for (key, tool) in tools.keys().filter_map(|key| Some((key, tools.table(key).transpose()?))) {
            policy.tools.insert(name(&tools, key, key)?, tool?.only(&["tier"])?.required("tier", keyword)?);
        }
    }
    if let Some(groups) = top.table("groups")? {
        for key in groups.keys() {
            let name = name(&groups, key, &key.to_ascii_lowercase())?;
            if PACKAGE_GROUPS.contains(&name.as_str()) || policy.groups.contains_key(&name) {
                return Err(groups.invalid(key, format!("there is a group `@{key}` already")));
            }
            let members = groups.filled_list(key, |text| Target::parse(text).map_err(|error| error.message))?;
            policy.groups.insert(name, members.unwrap_or_default());
        }
    }
    policy.network = top.tables("network")?.into_iter().map(|table| rule(table, &policy)).collect::<Result<_>>()?;
    Ok(policy)
}

fn rule(table: Table, policy: &Policy) -> Result<Rule> {
    let table = table.only(&["host", "ports", "port", "methods", "paths", "secret", "inspect", "action"])?;
    let ports = match (table.filled_list("ports", str::parse)?, table.filled_list("port", str::parse)?) {
        (Some(_), Some(_)) => return Err(table.invalid("port", "the rule gives its ports twice")),
        (ports, port) => ports.or(port).map(Ports::from),
    };
    let hosts = policy.hosts(&table.required("host", |text| Ok(text.to_owned()))?, ports, false);
    let rule = Rule {
        hosts: hosts.map_err(|error| table.locate("host", error))?,
        methods: table.filled_list("methods", parse_method)?.unwrap_or_default(),
        paths: table.filled_list("paths", str::parse)?.unwrap_or_default(),
        secret: table.one("secret", |text| text.parse().map_err(|_| "`secret` is not the name of a secret".into()))?,
        inspect: table.one("inspect", is_true)?.unwrap_or(false),
        action: table.one("action", keyword)?.unwrap_or(Action::Allow),
    };
    if rule.action == Action::Deny && rule.secret.is_some() {
        return Err(table.invalid("secret", "a rule that denies cannot have a `secret`"));
    }
    Ok(rule)
}

fn command(table: Table) -> Result<CommandRule> {
    let table = table.only(&["match", "action"])?;
    Ok(CommandRule { pattern: table.required("match", words)?, action: table.required("action", keyword)? })
}

fn promotion(table: Table) -> Result<Promotion> {
    let table = table.only(&["approval", "check"])?;
    let check = |text: &str| match text.trim().is_empty() || text.len() > MAX_CHECK || text.contains('\0') {
        true => Err(format!("`check` is empty, has a zero byte, or is over {MAX_CHECK} bytes")),
        false => Ok(text.to_owned()),
    };
    Ok(Promotion { approval: table.one("approval", is_true)?.unwrap_or(false), check: table.one("check", check)? })
}

fn is_true(text: &str) -> Parsed<bool> {
    text.parse().map_err(|_| format!("{} is neither true nor false", quoted(text)))
}

fn limits(table: Table) -> Result<Caps> {
    let table = table.only(&[
        "cpus",
        "memory",
        "disk",
        "pids",
        "ttl",
        "spend_usd",
        "tokens",
        "commands",
        "network_sent",
        "network_received",
        "network_rate",
        "requests_per_minute",
    ])?;
    let amount = |text: &str| {
        let amount = text.trim().parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        amount.ok_or_else(|| format!("{} is not a number above 0", quoted(text)))
    };
    let count = |text: &str| text.trim().parse().map_err(|_| format!("{} is not a whole number", quoted(text)));
    let seconds = |text: &str| parse_duration(text).map(|time| time.as_secs_f64().ceil() as u64);
    let below = |bound: u64, key: &str, parse: &dyn Fn(&str) -> Parsed<u64>| {
        let check = |it| (1..bound).contains(&it).then_some(it).ok_or_else(|| format!("`{key}` is 0, or too large"));
        table.one(key, |text| parse(text).and_then(check))
    };
    // Within these bounds a value is written and read back unchanged: a float holds it, and its bytes fit 64 bits.
    let positive = |key, parse: &dyn Fn(&str) -> Parsed<u64>| below(1 << 50, key, parse);
    let mib = |key| below(1 << 43, key, &parse_mib);
    Ok(Caps {
        machine: LimitsRequest {
            cpus: table.one("cpus", amount)?,
            memory_mib: mib("memory")?,
            disk_mib: mib("disk")?,
            pids: positive("pids", &count)?,
        },
        ttl_s: positive("ttl", &seconds)?,
        spend_usd: table.one("spend_usd", amount)?,
        tokens: positive("tokens", &count)?,
        commands: positive("commands", &count)?,
        traffic: TrafficCaps {
            sent_bytes: positive("network_sent", &parse_bytes)?,
            received_bytes: positive("network_received", &parse_bytes)?,
            bytes_per_s: positive("network_rate", &|text| parse_bytes(text.trim().trim_end_matches("/s")))?,
            requests_per_minute: positive("requests_per_minute", &count)?,
        },
    })
}

fn files(table: Table) -> Result<Files> {
    let table = table.only(&["read_only", "hidden"])?;
    let paths = |key| match BTreeSet::from_iter(table.list(key, file_path)?.unwrap_or_default()) {
        paths if paths.len() > MAX_PATHS => Err(table.invalid(key, format!("`{key}` has more than {MAX_PATHS} paths"))),
        paths => Ok(paths),
    };
    Ok(Files { read_only: paths("read_only")?, hidden: paths("hidden")? })
}

fn file_path(text: &str) -> Parsed<String> {
    let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
    let why = if !text.starts_with('/') {
        "it does not start with `/`"
    } else if text.contains('*') {
        "wildcards are not matched; a folder stands for all that is in it"
    } else if parts.contains(&"..") || text.contains(char::is_control) || text.len() > 255 || parts.len() > 16 {
        "it has `..`, a control character, or more than 255 bytes or 16 parts"
    } else if parts.first().is_none_or(|first| ["proc", "sys", "dev"].contains(first)) {
        "the root, /proc, /sys and /dev cannot be named"
    } else {
        return Ok(format!("/{}", parts.join("/")));
    };
    Err(format!("{} is not a path to protect: {why}", quoted(text)))
}

fn keyword<T: FromStr<Err = String>>(text: &str) -> Parsed<T> {
    text.trim().to_ascii_lowercase().parse()
}

fn words(text: &str) -> Parsed<String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if (1..=1024).contains(&words.len()) { Ok(words) } else { Err("a pattern has 1 to 1024 bytes".into()) }
}

fn name(table: &Table, key: &str, text: &str) -> Result<Name> {
    text.parse().map_err(|why: String| table.invalid(key, why))
}
