//! The hosts that a secret is bound to.

use fastrand::Rng;
use stockade_policy::{Host, Target};

use crate::host;

fn target(text: &str) -> Target {
    Target::parse(text).unwrap()
}

#[test]
fn a_target_covers_its_hosts_on_its_ports_or_on_all() {
    for (text, name, port, is_covered) in [
        ("A.test", "a.test", 9, true),
        ("a.test", "b.a.test", 443, false),
        ("https://a.test", "a.test", 80, false),
        ("*.a.test:443", "c.b.a.test", 443, true),
        ("*.a.test", "a.test", 443, false),
        ("*.a.test", "ba.test", 443, false),
        ("[::1]:1-9", "::1", 9, true),
        ("10.0.0.1", "10.0.0.2", 443, false),
    ] {
        assert_eq!(target(text).covers(&host(name), port), is_covered, "{text} {name}");
    }
    assert!(target("10.0.0.1").covers(&Host::Address("::ffff:10.0.0.1".parse().unwrap()), 1));
}

#[test]
fn a_secret_needs_one_host_or_a_domain_below_the_top() {
    assert!(["a.test", "db", "*.a.test:*", "10.0.0.1/32", "::1"].iter().all(|text| target(text).is_specific()));
    assert!(["*", "*:443", "*.test", "10.0.0.0/31", "::/0"].iter().all(|text| !target(text).is_specific()));
}

#[test]
fn a_secret_opens_its_own_ports_or_443_and_the_high_ones_given() {
    for (text, flags, allowed) in [
        ("a.test:80", "a.test:8443", "a.test:80"),
        ("a.test", "a.test a.test:22 b.test:8443 *:8443 *.test:8443 @pip", "a.test:443"),
        ("a.test", "A.test:22,8443 https://a.test:9443/ a.test:8443", "a.test:443,8443,9443"),
        ("a.test", "a.test:8443,8444 a.test:1000-1030", "a.test:443,1024-1030,8443-8444"),
        ("::1", "[::1]:8443", "[::1]:443,8443"),
    ] {
        assert_eq!(target(text).for_secret(&Vec::from_iter(flags.split(' ').map(String::from))), allowed);
    }
}

#[test]
fn whatever_parses_is_written_so_that_it_parses_alike() {
    let pieces = Vec::from_iter("a . *. * : :: [ ] / /8 /128 10.0.0.0 ::ffff: 1 - , https:// @ é".split(' '));
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..6)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        if let Ok(parsed) = Target::parse(&text) {
            assert_eq!(Target::parse(&parsed.to_string()).ok(), Some(parsed), "{text}");
        }
    }
}
