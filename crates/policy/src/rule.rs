//! One `[[network]]` rule.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;
use crate::ports::Ports;

/// Unknown fields are refused, so that a rule stored by a later version never loses a restriction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub host: Pattern,
    pub ports: Ports,
    pub action: Action,
}

/// Ordered by strictness: of the rules that match, the greatest action wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Allow,
    Deny,
}

impl Rule {
    pub fn to_toml(&self) -> String {
        // No pattern holds a character that TOML would need escaped.
        let Self { host, ports, action } = self;
        format!("[[network]]\nhost = \"{host}\"\nports = {}\naction = \"{action}\"\n", ports.to_toml())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}:{}", self.action, self.host.bracketed(), self.ports)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        })
    }
}
