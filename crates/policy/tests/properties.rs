//! Seeded random policies against a naive model.
#![allow(clippy::unwrap_used)]

use fastrand::Rng;
use stockade_policy::{Host, Policy, allow_flag};

const HOSTS: [&str; 9] =
    ["a.test", "b.a.test", "c.b.a.test", "ba.test", "10.0.0.1", "10.1.0.1", "11.0.0.1", "::1", "2400::1"];

/// Each pattern, the hosts that it allows, and the further hosts that it denies.
const PATTERNS: [(&str, &str, &str); 10] = [
    ("*", "a.test b.a.test c.b.a.test ba.test 11.0.0.1 2400::1", "10.0.0.1 10.1.0.1 ::1"),
    ("a.test", "a.test", ""),
    ("B.A.test", "b.a.test", ""),
    ("*.a.test", "b.a.test c.b.a.test", ""),
    ("*.b.a.test", "c.b.a.test", ""),
    ("10.0.0.0/8", "10.0.0.1 10.1.0.1", ""),
    ("10.0.0.0/16", "10.0.0.1", ""),
    ("0.0.0.0/0", "11.0.0.1", "10.0.0.1 10.1.0.1"),
    ("::/0", "2400::1", "::1"),
    ("::1", "::1", ""),
];

struct Model {
    pattern: (&'static str, &'static str, &'static str),
    ports: [(u16, u16); 2],
    is_deny: bool,
}

impl Model {
    fn random(rng: &mut Rng) -> Self {
        let ports = [(); 2].map(|()| rng.u16(1..7)).map(|low| (low, low + rng.u16(..3)));
        Self { pattern: rng.choice(PATTERNS).unwrap(), ports, is_deny: rng.u8(..3) == 0 }
    }

    fn matches(&self, host: &str, port: u16) -> bool {
        let lists = |hosts: &str| hosts.split(' ').any(|listed| listed == host);
        (lists(self.pattern.1) || self.is_deny && lists(self.pattern.2))
            && self.ports.iter().any(|&(low, high)| (low..=high).contains(&port))
    }

    fn toml(&self) -> String {
        let ports = self.ports.map(|(low, high)| format!("{low}-{high}"));
        let action = if self.is_deny { "deny" } else { "allow" };
        format!("[[network]]\nhost = '{}'\nports = {ports:?}\naction = '{action}'\n", self.pattern.0)
    }
}

fn cases() -> impl Iterator<Item = (Vec<Model>, Policy)> {
    (0..200).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let rules: Vec<_> = (0..rng.usize(..8)).map(|_| Model::random(&mut rng)).collect();
        let policy = Policy::parse(&rules.iter().map(Model::toml).collect::<String>()).unwrap();
        (rules, policy)
    })
}

fn requests() -> impl Iterator<Item = (Host, u16)> {
    HOSTS.into_iter().flat_map(|host| (1..10).map(move |port| (host.parse().unwrap(), port)))
}

#[test]
fn decisions_agree_with_a_naive_model_in_which_deny_wins() {
    for (rules, policy) in cases() {
        for (host, port) in requests() {
            let first =
                |deny| rules.iter().position(|rule| rule.is_deny == deny && rule.matches(&host.to_string(), port));
            let decision = policy.decide(&host, port);
            assert_eq!(
                decision.is_allowed,
                first(true).is_none() && first(false).is_some(),
                "{host} {port} {policy:?}"
            );
            let named = decision.rule.map(|rule| rule.split(':').next().unwrap().to_owned());
            assert_eq!(named, first(true).or(first(false)).map(|index| format!("rule {}", index + 1)));
        }
    }
}

#[test]
fn an_added_allow_rule_forbids_nothing_and_lifts_no_denial() {
    for ((_, before), (pattern, ..)) in cases().zip(PATTERNS.iter().cycle()) {
        let mut after = before.clone();
        after.allow(&if pattern.contains(':') { format!("[{pattern}]:*") } else { format!("{pattern}:*") }).unwrap();
        for (host, port) in requests() {
            let decision = before.decide(&host, port);
            assert!(decision.rule.is_none() || decision == after.decide(&host, port));
            if let Host::Address(address) = host {
                let admits = |policy: &Policy| policy.admits_address(address, port, false);
                assert!(!admits(&before) || admits(&after));
            }
        }
    }
}

#[test]
fn policies_survive_toml_and_json() {
    for (_, policy) in cases() {
        assert_eq!(Policy::parse(&policy.to_toml()).unwrap(), policy);
        assert_eq!(serde_json::from_str::<Policy>(&serde_json::to_string(&policy).unwrap()).unwrap(), policy);
    }
}

#[test]
fn the_suggested_flag_allows_exactly_its_request() {
    for wanted in requests() {
        let mut policy = Policy::default();
        policy.allow(&allow_flag(&wanted.0, wanted.1)).unwrap();
        for request in requests() {
            assert_eq!(policy.decide(&request.0, request.1).is_allowed, request == wanted);
        }
    }
}

#[test]
fn damaged_files_parse_or_give_a_line() {
    let mut rng = Rng::with_seed(1);
    for (_, policy) in cases() {
        for _ in 0..20 {
            let mut text: Vec<char> = policy.to_toml().chars().collect();
            let at = rng.usize(..=text.len());
            let noise: Vec<char> = "[]{}\"'\\/:*@.-,=0x\n\r\0é\u{feff}".chars().collect();
            text.splice(at..text.len().min(at + rng.usize(..3)), rng.choice(noise));
            match Policy::parse(&text.into_iter().collect::<String>()) {
                Ok(policy) => assert_eq!(Policy::parse(&policy.to_toml()).unwrap(), policy),
                Err(error) => assert!(error.message.contains("line ") && !error.hint.is_empty(), "{error}"),
            }
        }
    }
}
