//! Reads a policy file, with errors that give the line.

use std::ops::Range;

use stockade_api::{Code, Error, Result, nearest};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::host::quoted;
use crate::policy::Policy;
use crate::ports::{PortRange, Ports};
use crate::rule::{Action, Rule};
use crate::target::{Target, not_enforced};

type Value<'a> = Spanned<DeValue<'a>>;

struct Keys {
    enforced: &'static [&'static str],
    /// Part of the format, but refused: accepting one would promise a restriction that does not hold.
    unenforced: &'static [&'static str],
}

const TOP_KEYS: Keys = Keys {
    enforced: &["network"],
    unenforced: &["tiers", "limits", "files", "commands", "tools", "groups", "templates"],
};
const RULE_KEYS: Keys =
    Keys { enforced: &["host", "ports", "port", "action"], unenforced: &["methods", "paths", "secret", "inspect"] };

pub(crate) fn parse(text: &str) -> Result<Policy> {
    File { text: text.strip_prefix('\u{feff}').unwrap_or(text) }.policy()
}

struct File<'a> {
    text: &'a str,
}

impl File<'_> {
    fn policy(&self) -> Result<Policy> {
        let top = DeTable::parse(self.text).map_err(|error| {
            let message = format!("not valid TOML: {:.300}", error.message());
            let hint = "save the file as UTF-8 TOML, with text in straight quotes";
            self.at(error.span().unwrap_or_default(), Error::invalid(message, hint))
        })?;
        self.check_keys(top.get_ref(), &TOP_KEYS)?;
        let mut policy = Policy::default();
        if let Some(network) = top.get_ref().get("network") {
            for entry in network.get_ref().as_array().ok_or_else(|| self.not_rules(network))?.iter() {
                policy.push(self.rule(entry)?).map_err(|error| self.at(entry.span(), error))?;
            }
        }
        Ok(policy)
    }

    fn rule(&self, entry: &Value) -> Result<Rule> {
        let table = entry.get_ref().as_table().ok_or_else(|| self.not_rules(entry))?;
        self.check_keys(table, &RULE_KEYS)?;
        let host = table
            .get("host")
            .ok_or_else(|| self.invalid(entry, "the rule has no `host`", "add one, such as host = \"example.com\""))?;
        let Target { host, mut ports } =
            Target::parse(self.string("host", host)?).map_err(|error| self.at(host.span(), error))?;
        for value in ["port", "ports"].into_iter().filter_map(|key| table.get(key)) {
            if ports.replace(self.ports(value)?).is_some() {
                let hint = "keep one of `ports`, `port`, and the port or scheme in `host`";
                return Err(self.invalid(value, "the rule gives its ports twice", hint));
            }
        }
        let action = table.get("action").map_or(Ok(Action::Allow), |value| self.action(value))?;
        Ok(Rule { host, ports: ports.unwrap_or_else(Ports::web), action })
    }

    fn ports(&self, value: &Value) -> Result<Ports> {
        const HINT: &str = "write it like ports = [22, \"8000-8999\"] or ports = \"*\"";
        let range = |item: &Value| {
            let range = match item.get_ref() {
                DeValue::String(text) => text.parse(),
                DeValue::Integer(number) => number.to_string().parse(),
                other => Err(format!("a port cannot be of type {}", other.type_str())),
            };
            range.map_err(|why| self.invalid(item, why, HINT))
        };
        let ranges: Vec<PortRange> = match value.get_ref().as_array() {
            Some(items) => items.iter().map(range).collect::<Result<_>>()?,
            None => vec![range(value)?],
        };
        Ports::try_from(ranges).map_err(|why| self.invalid(value, why, HINT))
    }

    fn action(&self, value: &Value) -> Result<Action> {
        let text = self.string("action", value)?;
        match text.trim().to_ascii_lowercase().as_str() {
            "allow" => Ok(Action::Allow),
            "deny" => Ok(Action::Deny),
            "ask" => Err(self.at(value.span(), not_enforced("`action = \"ask\"`"))),
            _ => Err(self.invalid(value, format!("{} is not an action", quoted(text)), "write \"allow\" or \"deny\"")),
        }
    }

    fn string<'v>(&self, key: &str, value: &'v Value) -> Result<&'v str> {
        value.get_ref().as_str().ok_or_else(|| {
            let message = format!("`{key}` must be a string, but is of type {}", value.get_ref().type_str());
            self.invalid(value, message, "give one value, in quotes")
        })
    }

    fn check_keys(&self, table: &DeTable, keys: &Keys) -> Result<()> {
        let strays = table.keys().filter(|key| !keys.enforced.contains(&key.get_ref().as_ref()));
        let Some(stray) = strays.min_by_key(|key| key.span().start) else { return Ok(()) };
        let key: &str = stray.get_ref();
        let error = if keys.unenforced.contains(&key) {
            not_enforced(&quoted(key))
        } else {
            let guess = nearest(key, keys.enforced.iter().chain(keys.unenforced).copied()).unwrap_or_default();
            let message = format!("unknown key {}; the nearest known one is `{guess}`", quoted(key));
            Error::new(Code::UnknownField, message, format!("this version accepts here: {}", keys.enforced.join(", ")))
        };
        Err(self.at(stray.span(), error))
    }

    fn not_rules(&self, value: &Value) -> Error {
        self.invalid(value, "`network` must be a list of rules", "start each rule with [[network]], in double brackets")
    }

    fn invalid(&self, value: &Value, message: impl Into<String>, hint: &str) -> Error {
        self.at(value.span(), Error::invalid(message, hint))
    }

    fn at(&self, span: Range<usize>, error: Error) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Error { message: format!("policy line {line}: {}", error.message), ..error }
    }
}
