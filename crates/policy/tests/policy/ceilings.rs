//! Nothing gets past a ceiling, whatever the policy below it.

use fastrand::Rng;
use stockade_api::{Action, Code, Limit, Limits, LimitsRequest, Name, Tier};
use stockade_policy::{Grant, Host, Policy, Rules, Submitted, Trust};

use crate::model::{HOSTS, Model, PORTS, random_request};
use crate::{grant, host, outcome, policy};

/// A grant with one or two ceilings, and each of its layers as a policy by itself.
fn cases() -> impl Iterator<Item = (Rng, Grant, Vec<Grant>)> {
    (0..120).map(Rng::with_seed).map(|mut rng| {
        let layers: Vec<Policy> = (0..rng.usize(2..4)).map(|_| policy(&Model::random(&mut rng).toml())).collect();
        let whole = grant(&layers[0], &Vec::from_iter(&layers[1..]));
        (rng, whole, layers.iter().map(|layer| grant(layer, &[])).collect())
    })
}

#[test]
fn a_request_gets_the_strictest_verdict_and_only_shared_secrets() {
    let (mut allowed, mut with_secrets) = (0, 0);
    for (mut rng, whole, layers) in cases() {
        let (rules, alone) = (Rules::new(&whole), Vec::from_iter(layers.iter().map(Rules::new)));
        for request in (0..40).map(|_| random_request(&mut rng)) {
            let (action, permit) = (outcome(&rules, &request), rules.request(&request));
            assert_eq!(Some(action), alone.iter().map(|it| it.request(&request).verdict.action).max(), "{request:?}");
            let passage = rules.connection(&request.host, request.port);
            for layer in &alone {
                let own = layer.connection(&request.host, request.port);
                assert!(passage.verdict.action >= own.verdict.action && passage.has_paths >= own.has_paths);
                assert!(passage.secrets.is_subset(&own.secrets));
                assert!(permit.secrets.is_subset(&layer.request(&request).secrets));
            }
            assert!(permit.secrets.iter().all(|secret| whole.secrets().contains(secret)));
            allowed += usize::from(action == Action::Allow);
            with_secrets += permit.secrets.len();
        }
    }
    assert!(allowed > 50 && with_secrets > 3, "{allowed} {with_secrets}");
}

#[test]
fn look_ups_and_resolved_addresses_need_every_layer() {
    for (mut rng, whole, layers) in cases() {
        let (rules, alone) = (Rules::new(&whole), Vec::from_iter(layers.iter().map(Rules::new)));
        for resolved in HOSTS.map(host) {
            assert_eq!(
                Some(rules.look_up(&resolved).action),
                alone.iter().map(|it| it.look_up(&resolved).action).max()
            );
            let Host::Address(address) = resolved else { continue };
            for name in HOSTS[..4].iter().copied().map(host) {
                let (port, is_pinned) = (rng.choice(PORTS).unwrap(), rng.bool());
                let admits = |rules: &Rules| {
                    rules.admits_address(&name, address, port, if is_pinned { Trust::Pin } else { Trust::Mirror })
                };
                assert_eq!(admits(&rules), alone.iter().all(admits));
                assert_eq!(rules.names(&name, port), alone.iter().all(|it| it.names(&name, port)));
                assert_eq!(rules.restricts(&name, port), alone.iter().any(|it| it.restricts(&name, port)));
            }
        }
    }
}

#[test]
fn commands_tiers_templates_and_ports_need_every_layer() {
    let tool: Name = "t".parse().unwrap();
    for (_, whole, layers) in cases() {
        let check = |is_allowed: &dyn Fn(&Grant) -> bool| assert_eq!(is_allowed(&whole), layers.iter().all(is_allowed));
        for command in ["a", "b", "a 1; b", "c", "sudo b"].map(Submitted::shell) {
            assert_eq!(Some(whole.command(&command).action), layers.iter().map(|it| it.command(&command).action).max());
        }
        for tool in [None, Some(&tool)] {
            Tier::ALL.iter().for_each(|tier| check(&|grant| grant.tier(Some(*tier), tool).is_ok()));
            let mut order = [Tier::Container, Tier::Gvisor, Tier::Microvm, Tier::Isolate].into_iter();
            assert_eq!(whole.tier(None, tool).ok(), order.find_map(|tier| whole.tier(Some(tier), tool).ok()));
        }
        ["host", "python", "node"].iter().for_each(|name| check(&|grant| grant.template(name).is_ok()));
        for (port, is_public) in PORTS.into_iter().flat_map(|port| [(port, false), (port, true)]) {
            check(&|grant| grant.port(port, is_public).is_ok());
        }
        for files in layers.iter().map(Grant::files) {
            assert!(
                files.hidden.is_subset(&whole.files().hidden) && files.read_only.is_subset(&whole.files().read_only)
            );
        }
    }
}

#[test]
fn limits_are_within_every_layer_whether_asked_for_or_not() {
    for (mut rng, whole, layers) in cases() {
        let mut pick = |values: [u64; 2]| rng.choice(values).filter(|_| rng.bool());
        let (ttl, cpus) = (pick([10, 101]), pick([1, 8]).map(|halves| halves as f64 / 2.0));
        let asked =
            LimitsRequest { cpus, memory_mib: pick([1024, 1025]), disk_mib: pick([1, 2000]), pids: pick([10, 11]) };
        let (limits, ttl) =
            (|grant: &Grant| grant.limits(asked, Limits::default()).ok(), |it: &Grant| it.ttl_s(ttl).ok());
        assert_eq!(limits(&whole).is_some(), layers.iter().all(|layer| limits(layer).is_some()));
        assert_eq!(ttl(&whole).is_some(), layers.iter().all(|layer| ttl(layer).is_some()));
        let caps = |grant: &Grant| {
            let it = Rules::new(grant).caps;
            [it.sent_bytes, it.received_bytes, it.bytes_per_s, it.requests_per_minute].map(|it| it.unwrap_or(u64::MAX))
        };
        for layer in &layers {
            if let Some((given, own)) = limits(&whole).zip(limits(layer)) {
                let [given, own] = [given, own].map(|it| it.or(Limits::default()));
                assert!(Limit::ALL.iter().all(|limit| given.get(*limit) <= own.get(*limit)));
            }
            assert!(
                ttl(&whole).zip(ttl(layer)).is_none_or(|(it, own)| it.unwrap_or(u64::MAX) <= own.unwrap_or(u64::MAX))
            );
            assert!(caps(&whole).into_iter().zip(caps(layer)).all(|(given, own)| given <= own));
        }
    }
}

#[test]
fn one_layer_refuses_what_it_does_not_list_and_says_who_did() {
    let text = "tiers = ['isolate', 'gvisor']\ntemplates = 'py:*'\ntools.t.tier = 'isolate'\n\
        ports = {exposed = '80-90', public = 80}\nlimits = {memory = '1g', pids = 5000, ttl = 60}";
    let (grant, tool) = (grant(&Policy::default(), &[&policy(text)]), "t".parse().unwrap());
    assert_eq!(
        [grant.tier(None, None).unwrap(), grant.tier(None, Some(&tool)).unwrap()],
        [Tier::Gvisor, Tier::Isolate]
    );
    assert!(grant.template("py:3").and(grant.port(80, true)).and(grant.port(90, false)).is_ok());
    let given = LimitsRequest { memory_mib: Some(1024), pids: Some(1024), ..LimitsRequest::default() };
    assert_eq!(grant.limits(LimitsRequest::default(), Limits::default()).unwrap(), given);
    assert_eq!(grant.ttl_s(None).unwrap(), Some(60));
    for error in [
        grant.tier(Some(Tier::Container), None).unwrap_err(),
        grant.tier(Some(Tier::Gvisor), Some(&tool)).unwrap_err(),
        grant.template("host").unwrap_err(),
        grant.port(90, true).unwrap_err(),
        grant.port(91, false).unwrap_err(),
        grant.limits(LimitsRequest { memory_mib: Some(1025), ..given }, Limits::default()).unwrap_err(),
        grant.ttl_s(Some(61)).unwrap_err(),
    ] {
        assert!(error.code == Code::PolicyDenied && error.message.contains("ceiling"), "{error}");
    }
}
