//! What a policy and its ceilings decide together.

use stockade_api::Action;

use crate::file::write::{list, string};
use crate::host::Host;
use crate::path::RequestPath;
use crate::pattern::Pattern;
use crate::rule::parse_method;
use crate::target::allow_flag;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub action: Action,
    /// The deciding rule, such as `rule 2: deny *.a.test:80,443`, or `None` if no rule matched.
    pub rule: Option<String>,
    pub is_by_ceiling: bool,
}

/// What would let a refused connection or request through.
#[derive(Default)]
pub struct Remedy {
    pub allow: Option<String>,
    pub rule: Option<String>,
}

impl Verdict {
    pub(crate) fn unmatched(action: Action, is_by_ceiling: bool) -> Self {
        Self { action, rule: None, is_by_ceiling }
    }

    pub(crate) fn too_costly(is_by_ceiling: bool) -> Self {
        let rule = Some("it takes too long to match against the rules; shorten it, or use fewer wildcards".into());
        Self { action: Action::Deny, rule, is_by_ceiling }
    }

    /// Of two refusals, the one that another rule could not lift is the one to tell of.
    pub fn stricter(self, other: Self) -> Self {
        let rank = |it: &Self| (it.action, it.action == Action::Deny && !it.is_open_to_remedy());
        if rank(&other) > rank(&self) { other } else { self }
    }

    fn is_open_to_remedy(&self) -> bool {
        self.action == Action::Deny && self.rule.is_none() && !self.is_by_ceiling
    }

    pub fn reason(&self) -> String {
        match (&self.rule, self.action, self.is_by_ceiling) {
            (Some(rule), _, false) => rule.clone(),
            (Some(rule), _, true) => format!("the key's ceiling, {rule}"),
            (None, Action::Deny, false) => "no rule allows it".into(),
            (None, Action::Deny, true) => "the key's ceiling does not allow it".into(),
            (None, ..) => "no rule is about it".into(),
        }
    }

    /// A name that is refused when it is looked up has no port yet.
    pub fn remedy(&self, host: &Host, port: Option<u16>, request: Option<(&str, &RequestPath)>) -> Remedy {
        if !self.is_open_to_remedy() {
            return Remedy::default();
        }
        let rule = port.zip(request).map(|(port, (method, path))| {
            let (host, paths) = (string(Pattern::from(host.clone())), list(path.patterns()));
            let methods = parse_method(method).map_or(String::new(), |it| format!(" methods = {},", list([it])));
            format!("{{ host = {host}, ports = [{port}],{methods} paths = {paths} }}")
        });
        Remedy { allow: Some(port.map_or(host.to_string(), |port| allow_flag(host, port))), rule }
    }
}
