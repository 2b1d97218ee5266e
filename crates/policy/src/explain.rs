//! Says what would be decided, without doing it.

use stockade_api::{Action, Error, ExplainRequest, Explanation, Result};

use crate::command::Submitted;
use crate::grant::Grant;
use crate::host::Host;
use crate::network::{Request, Rules};
use crate::path::RequestPath;
use crate::rule::parse_method;
use crate::target::Target;
use crate::verdict::{Remedy, Verdict};

/// No name is resolved, so a host may still be refused for its address.
pub fn explain(grant: &Grant, asked: &ExplainRequest) -> Result<Explanation> {
    let hint = "give a URL such as https://example.com/page, or HOST:PORT, or a command";
    let tell = |verdict: Verdict, Remedy { allow, rule }| Explanation {
        action: verdict.action,
        reason: verdict.reason(),
        inspected: false,
        secrets: Vec::new(),
        allow,
        rule,
    };
    let target = match (&asked.target, &asked.command) {
        (Some(target), None) => target.trim(),
        (None, Some(command)) => return Ok(tell(grant.command(&Submitted::shell(command)), Remedy::default())),
        _ => return Err(Error::invalid("give exactly one of `target` and `command`", hint)),
    };
    let (host, port, path) = split(target)?;
    let rules = Rules::new(grant);
    let passage = rules.connection(&host, port);
    let inspected = match passage.verdict.action {
        Action::Allow => passage.is_inspected,
        Action::Ask => true,
        Action::Deny => false,
    };
    // A request is judged even if its connection is refused, since what opens that may not let the request through.
    if path.is_none() && asked.method.is_none() {
        let remedy = passage.verdict.remedy(&host, Some(port), None);
        return Ok(Explanation { inspected, ..tell(passage.verdict, remedy) });
    }
    let method = parse_method(asked.method.as_deref().unwrap_or("GET")).map_err(|why| Error::invalid(why, hint))?;
    let path = RequestPath::parse(path.unwrap_or("/")).map_err(|why| Error::invalid(why, hint))?;
    let request = Request { host, port, methods: vec![method.clone()], path, sends_data: false };
    let permit = rules.request(&request);
    let remedy = permit.verdict.remedy(&request.host, Some(port), Some((&method, &request.path)));
    let secrets = permit.secrets.into_iter().filter(|_| permit.verdict.action != Action::Deny).collect();
    Ok(Explanation { inspected, secrets, ..tell(permit.verdict, remedy) })
}

/// A web URL always has a path.
fn split(target: &str) -> Result<(Host, u16, Option<&str>)> {
    let target = target.split(['?', '#']).next().unwrap_or_default();
    let start = target
        .find('/')
        .filter(|at| target[..*at].ends_with(':') && target[*at..].starts_with("//"))
        .map_or(0, |at| at + 2);
    let (origin, path) = target.split_at(target[start..].find('/').map_or(target.len(), |at| start + at));
    let (host, port) = Target::parse(origin)?.one_place(443).ok_or_else(|| {
        Error::invalid("the target is more than one host or port", "name one, such as example.com:443")
    })?;
    let is_web = start > 0 && !origin.to_ascii_lowercase().starts_with("ssh:");
    Ok((host, port, if path.is_empty() { is_web.then_some("/") } else { Some(path) }))
}
