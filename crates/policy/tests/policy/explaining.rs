//! `explain` tells what the proxy would do, and a remedy works.

use fastrand::Rng;
use stockade_api::{Action, ExplainRequest, Explanation, Result};
use stockade_policy::{Grant, Policy, Request, RequestPath, Rules, allow_flag, explain};

use crate::model::{Model, random_request};
use crate::paths::random_path;
use crate::{allowing, grant, outcome, policy, request, rules};

fn ask(grant: &Grant, target: &str, method: Option<&str>) -> Result<Explanation> {
    let asked = ExplainRequest { target: Some(target.into()), method: method.map(Into::into), ..Default::default() };
    explain(grant, &asked)
}

/// With the keys of an inline table as one more rule.
fn adding(old: &Policy, rule: &str) -> Policy {
    policy(&format!("{}\n{}", old.to_toml(), policy(&format!("network = [{rule}]")).to_toml()))
}

#[test]
fn an_explanation_agrees_with_the_proxy_and_its_remedies_work() {
    let mut remedies = 0;
    for mut rng in (0..80).map(Rng::with_seed) {
        let [own, ceiling] = [(); 2].map(|()| policy(&Model::random(&mut rng).toml()));
        let whole = grant(&own, &[&ceiling]);
        for request in (0..12).map(|_| Request { sends_data: false, ..random_request(&mut rng) }) {
            let url = format!("https://{}{}?q=/", allow_flag(&request.host, request.port), request.path.normal());
            let told = ask(&whole, &url, Some(&request.methods[0].to_lowercase())).unwrap();
            assert_eq!(told.action, outcome(&Rules::new(&whole), &request), "{url}");
            assert!(told.action == Action::Deny || told.allow.is_none() && told.rule.is_none());
            assert!(told.action != Action::Deny || told.secrets.is_empty());
            let by_flag = told.allow.map(|flag| allowing(own.clone(), &[&flag]));
            for remedied in by_flag.into_iter().chain(told.rule.map(|rule| adding(&own, &rule))) {
                assert_ne!(outcome(&Rules::new(&grant(&remedied, &[&ceiling])), &request), Action::Deny, "{url}");
                remedies += 1;
            }
        }
    }
    assert!(remedies > 50, "{remedies}");
}

#[test]
fn a_remedy_allows_its_request_however_odd() {
    let mut rng = Rng::with_seed(1);
    let odd = ["/*/**", "/a b/\"é\"/%ff%20", "/%3f%23", &"/a".repeat(4000), &format!("/{}", "é".repeat(600))]
        .map(String::from);
    for raw in (0..150).map(|_| random_path(&mut rng)).chain(odd).filter(|raw| RequestPath::parse(raw).is_ok()) {
        for method in ["GET", "X_1"] {
            let request = request("::1", 8443, method, &raw);
            let verdict = rules(&Policy::default()).request(&request).verdict;
            let rule = verdict.remedy(&request.host, Some(8443), Some((method, &request.path))).rule.unwrap();
            assert_eq!(outcome(&rules(&adding(&Policy::default(), &rule)), &request), Action::Allow, "{raw} {rule}");
        }
    }
}

#[test]
fn a_target_is_a_url_or_a_host_and_port() {
    let own = "network = [{host = 'a.test', methods = 'GET', paths = '/a/**', secret = 's'}, {host = 'b.test:22'},
        {host = 'c.test', action = 'ask'}]";
    let grant = grant(&policy(own), &[]);
    for (target, action, inspected, secrets) in [
        (" HTTPS://A.test/a#b ", Action::Allow, true, 1),
        ("a.test/a/http://b", Action::Allow, true, 1),
        ("http://a.test", Action::Deny, true, 0),
        ("a.test", Action::Allow, true, 0),
        ("SSH://b.test", Action::Allow, false, 0),
        ("b.test", Action::Deny, false, 0),
        ("c.test:443", Action::Ask, true, 0),
    ] {
        let told = ask(&grant, target, None).unwrap();
        assert_eq!((told.action, told.inspected, told.secrets.len()), (action, inspected, secrets), "{target}");
    }
    for target in ["", "*", "*.a.test", "a.test:1-2", "@pip", "ftp://a.test", "https://me:pw@a.test/", "://", "é://é/"]
    {
        assert!(ask(&grant, target, None).is_err(), "{target}");
    }
    assert!(ask(&grant, "a.test", Some("G T")).is_err() && explain(&grant, &ExplainRequest::default()).is_err());
}

#[test]
fn a_ceiling_is_named_and_leaves_no_remedy() {
    let ceiling =
        policy("network = [{host = 'a.test', methods = 'GET'}]\ncommands = [{match = 'rm *', action = 'ask'}]");
    let grant = grant(&Policy::default(), &[&ceiling]);
    let told = ask(&grant, "https://a.test/", Some("POST")).unwrap();
    assert_eq!((told.reason.as_str(), told.allow, told.rule), ("the key's ceiling does not allow it", None, None));
    let told = explain(&grant, &ExplainRequest { command: Some("ls; rm a".into()), ..Default::default() }).unwrap();
    assert_eq!((told.action, told.reason.as_str()), (Action::Ask, "the key's ceiling, command rule 1: ask rm *"));
}
