//! One policy's network rules, against the model.

use std::collections::BTreeSet;

use fastrand::Rng;
use stockade_api::Action;
use stockade_policy::{Host, Policy, Request, Trust, allow_flag};

use crate::model::{HOSTS, Model, PORTS, random_request};
use crate::{allowing, host, outcome, policy, request, rules};

fn cases(count: u64) -> impl Iterator<Item = (Model, Policy, Vec<Request>)> {
    (0..count).map(Rng::with_seed).map(|mut rng| {
        let model = Model::random(&mut rng);
        let policy = policy(&model.toml());
        (model, policy, (0..60).map(|_| random_request(&mut rng)).collect())
    })
}

#[test]
fn deny_beats_ask_and_ask_beats_allow() {
    let mut seen = BTreeSet::new();
    for (model, policy, requests) in cases(200) {
        let rules = rules(&policy);
        for request in requests {
            let ((action, number), permit) = (model.decide(&request), rules.request(&request));
            let named = permit.verdict.rule.map(|rule| rule.split([' ', ':']).nth(1).unwrap().parse().unwrap());
            assert_eq!((permit.verdict.action, named), (action, number), "{request:?}\n{}", model.toml());
            assert_eq!(outcome(&rules, &request), action, "{request:?}\n{}", model.toml());
            if action != Action::Deny {
                let granting = model.matching(&request).into_iter().filter(|(_, rule)| rule.grants(&request));
                let secrets: BTreeSet<&str> = granting.filter_map(|(_, rule)| rule.secret).collect();
                assert_eq!(secrets, permit.secrets.iter().map(|name| name.as_str()).collect());
                let passage = rules.connection(&request.host, request.port);
                assert!(passage.secrets.is_superset(&permit.secrets) && (passage.is_inspected || secrets.is_empty()));
                assert_eq!(rules.look_up(&request.host).action, Action::Allow);
            }
            seen.insert((action, number.is_some()));
        }
    }
    assert_eq!(seen.len(), 4);
}

#[test]
fn a_name_is_decided_alike_in_any_spelling() {
    for (_, policy, requests) in cases(50) {
        let rules = rules(&policy);
        for request in requests.into_iter().filter(|request| matches!(request.host, Host::Name(_))) {
            let host = Host::Name(format!("{}.", request.host).to_uppercase());
            assert_eq!(rules.connection(&host, request.port), rules.connection(&request.host, request.port));
            assert_eq!(rules.request(&request), rules.request(&Request { host, ..request.clone() }));
        }
    }
}

#[test]
fn an_added_allow_rule_forbids_nothing_and_lifts_no_restriction() {
    for ((_, policy, requests), flag) in cases(100).zip(["*", "*.a.test:*", "10.0.0.0/8", "@pip"].iter().cycle()) {
        let (before, after) = (rules(&policy), rules(&allowing(policy, &[flag])));
        for request in requests {
            let verdict = before.request(&request).verdict;
            assert!(verdict.rule.is_none() || verdict == after.request(&request).verdict);
            if let Host::Address(address) = request.host {
                let [was, is] =
                    [&before, &after].map(|it| it.admits_address(&host("a.test"), address, 443, Trust::Mirror));
                assert!(!was || is);
            }
        }
    }
}

#[test]
fn the_suggested_flag_allows_exactly_its_host_and_port() {
    let places = || HOSTS.into_iter().flat_map(|name| PORTS.map(|port| (host(name), port)));
    for wanted in places() {
        let rules = rules(&allowing(Policy::default(), &[&allow_flag(&wanted.0, wanted.1)]));
        for place in places() {
            assert_eq!(rules.connection(&place.0, place.1).verdict.action == Action::Allow, place == wanted);
        }
    }
}

#[test]
fn a_mirror_is_for_downloads_and_an_ask_for_it_covers_uploads_too() {
    for (network, expected) in [
        ("{host = '@pip'}", [Action::Allow, Action::Deny]),
        ("{host = '@pip', methods = ['GET', 'POST']}", [Action::Allow, Action::Deny]),
        ("{host = '@pip', action = 'ask'}", [Action::Ask, Action::Deny]),
        ("{host = '@pip', action = 'ask'}, {host = '*'}", [Action::Ask, Action::Ask]),
        ("{host = '@pip', action = 'deny'}, {host = '*'}", [Action::Deny, Action::Deny]),
    ] {
        let (rules, get) = (rules(&policy(&format!("network = [{network}]"))), request("ba.test", 443, "GET", "/"));
        let overridden = Request { methods: vec!["GET".into(), "POST".into()], ..get.clone() };
        for upload in [request("ba.test", 443, "POST", "/"), Request { sends_data: true, ..get.clone() }, overridden] {
            assert_eq!([outcome(&rules, &get), outcome(&rules, &upload)], expected, "{network}");
        }
    }
}

#[test]
fn a_name_is_told_apart_from_what_only_the_star_covers() {
    let rules = rules(&policy("network = [{host = '*'}, {host = 'a.test'}, {host = 'b.test', action = 'deny'}]"));
    let told = ["a.test", "b.test", "c.test"].map(host).map(|it| (rules.names(&it, 443), rules.restricts(&it, 443)));
    assert_eq!(told, [(true, false), (false, true), (false, false)]);
}
