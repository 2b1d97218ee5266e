//! The crate through its public names. Nothing is dialled or run.
#![allow(clippy::unwrap_used)]

mod addresses;
mod ceilings;
mod commands;
mod explaining;
mod matching;
mod model;
mod parsing;
mod paths;
mod replacing;
mod size;
mod suggesting;
mod targets;

use stockade_api::Action;
use stockade_policy::{Grant, Host, Policy, Request, RequestPath, Rules, Sources};

fn policy(text: &str) -> Policy {
    Policy::parse(text).unwrap_or_else(|error| panic!("{error}\n{text:.2000}"))
}

fn allowing(policy: Policy, flags: &[&str]) -> Policy {
    policy.allowing(flags.iter().map(|flag| (*flag, None))).unwrap()
}

/// The mirrors of `@pip` are `ba.test` and `10.1.0.1`, on port 443.
fn grant(policy: &Policy, ceilings: &[&Policy]) -> Grant {
    let pip = Sources { origins: vec!["https://ba.test".into(), "https://10.1.0.1".into()], ..Sources::default() };
    let ceilings = ceilings.iter().copied().cloned().collect();
    Grant { policy: policy.clone(), ceilings, packages: [("pip".into(), pip)].into(), ..Grant::default() }
}

fn rules(policy: &Policy) -> Rules {
    Rules::new(&grant(policy, &[]))
}

fn host(text: &str) -> Host {
    text.parse().unwrap()
}

fn request(name: &str, port: u16, method: &str, path: &str) -> Request {
    let path = RequestPath::parse(path).unwrap();
    Request { host: host(name), port, methods: vec![method.into()], path, sends_data: false }
}

/// What the proxy does: a connection that it does not inspect carries any request.
fn outcome(rules: &Rules, request: &Request) -> Action {
    let passage = rules.connection(&request.host, request.port);
    match passage.verdict.action {
        Action::Allow | Action::Ask if passage.is_inspected => rules.request(request).verdict.action,
        action => action,
    }
}
