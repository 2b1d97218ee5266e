//! One `[[network]]` rule.

use std::fmt;

use stockade_api::{Action, Name};

use crate::path::PathPattern;
use crate::pattern::Pattern;
use crate::ports::Ports;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub hosts: Hosts,
    /// In upper case. Here and in `paths`, none means all.
    pub methods: Vec<String>,
    pub paths: Vec<PathPattern>,
    pub secret: Option<Name>,
    pub inspect: bool,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Hosts {
    Matching(Pattern, Ports),
    Group(Name),
}

impl Rule {
    pub fn allowing(hosts: Hosts) -> Self {
        Self { hosts, methods: Vec::new(), paths: Vec::new(), secret: None, inspect: false, action: Action::Allow }
    }

    pub fn is_for_group(&self, group: &str) -> bool {
        matches!(&self.hosts, Hosts::Group(name) if name.as_str() == group)
    }

    /// Whether it is about some requests only.
    pub fn is_narrow(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.action)?;
        if !self.methods.is_empty() {
            write!(f, " {}", brief(self.methods.join(",")))?;
        }
        match &self.hosts {
            Hosts::Matching(host, ports) => write!(f, " {}:{}", host.bracketed(), brief(ports.to_string()))?,
            Hosts::Group(name) => write!(f, " @{name}")?,
        }
        self.paths.iter().take(3).try_for_each(|path| write!(f, " {path}"))?;
        if self.paths.len() > 3 { f.write_str(" ...") } else { Ok(()) }
    }
}

/// Every refusal by a rule repeats it.
fn brief(list: String) -> String {
    if list.len() > 100 { format!("{list:.100}...") } else { list }
}

pub(crate) fn parse_method(text: &str) -> Result<String, String> {
    let method = text.trim().to_ascii_uppercase();
    if (1..=32).contains(&method.len()) && method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-') {
        return Ok(method);
    }
    Err(format!("{} is not a method such as GET; for all methods, name none", crate::host::quoted(text)))
}
