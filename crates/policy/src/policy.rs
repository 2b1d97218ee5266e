//! A policy, and the limits on its size.

use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Result};

use crate::pattern::Pattern;
use crate::ports::Ports;
use crate::rule::{Action, Rule};
use crate::target::Target;

pub const MAX_POLICY_BYTES: usize = 1 << 20;
pub const MAX_RULES: usize = 10_000;

/// What a sandbox may do. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored")]
pub struct Policy {
    network: Vec<Rule>,
    /// No less than the length of `to_toml`, which has to fit the limit to be read back.
    #[serde(skip)]
    written_bytes: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(default)]
    network: Vec<Rule>,
}

impl Policy {
    /// Reads a policy file. An error gives the line and the cause.
    pub fn parse(toml: &str) -> Result<Self> {
        if toml.len() > MAX_POLICY_BYTES {
            return Err(too_large("the policy is larger than the limit of 1 MiB"));
        }
        crate::file::parse(toml)
    }

    /// Adds the rule for one `--allow HOST[:PORT]` value, unless the policy has it already.
    pub fn allow(&mut self, flag: &str) -> Result<()> {
        let Target { host, ports } =
            Target::parse(flag).map_err(|error| Error { message: format!("--allow: {}", error.message), ..error })?;
        let ports = ports.unwrap_or_else(if host == Pattern::Any { Ports::every } else { Ports::web });
        let rule = Rule { host, ports, action: Action::Allow };
        if self.network.contains(&rule) { Ok(()) } else { self.push(rule) }
    }

    /// A file that parses back to an equal policy.
    pub fn to_toml(&self) -> String {
        self.network.iter().map(Rule::to_toml).collect::<Vec<_>>().join("\n")
    }

    /// Whether there are no rules at all.
    pub fn is_empty(&self) -> bool {
        self.network.is_empty()
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.network
    }

    pub(crate) fn push(&mut self, rule: Rule) -> Result<()> {
        if self.network.len() >= MAX_RULES {
            return Err(too_large(format!("the policy has more than the limit of {MAX_RULES} rules")));
        }
        let written_bytes = self.written_bytes + rule.to_toml().len() + 1;
        if written_bytes > MAX_POLICY_BYTES {
            return Err(too_large("written out in full, the policy is larger than the limit of 1 MiB"));
        }
        self.written_bytes = written_bytes;
        self.network.push(rule);
        Ok(())
    }
}

impl TryFrom<Stored> for Policy {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self> {
        let mut policy = Self::default();
        stored.network.into_iter().try_for_each(|rule| policy.push(rule))?;
        Ok(policy)
    }
}

fn too_large(message: impl Into<String>) -> Error {
    Error::new(Code::TooLarge, message, "merge rules with wildcards, CIDR blocks or port ranges")
}
