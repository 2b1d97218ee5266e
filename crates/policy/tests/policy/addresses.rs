//! Classification of addresses and the rules that open them. Nothing is dialled.

use stockade_api::Action;
use stockade_policy::{Host, Policy, Trust, is_private_name, is_public};

use crate::{host, policy, rules};

const NON_PUBLIC: &str = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.100.100.200 127.0.0.1 168.63.129.16
    169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.1 198.19.255.255
    198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 100::1
    2001:2::1 2001:db8::1 3fff::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1 2002:a00:1::1
    2001:0:b00:1::80ff:fffe 2001:0:a00:1::f4ff:fffe";
const PUBLIC: &str = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 168.63.129.17 172.15.255.255 172.32.0.0
    198.20.0.0 223.255.255.255 2400::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1 2001:0:b00:1::f4ff:fffe";

fn allowing(flags: &[&str]) -> Policy {
    crate::allowing(Policy::default(), flags)
}

fn admits(policy: &Policy, address: &str, is_pinned: bool) -> bool {
    rules(policy).admits_address(
        &host("ba.test"),
        address.parse().unwrap(),
        443,
        if is_pinned { Trust::Pin } else { Trust::Mirror },
    )
}

fn connects(policy: &Policy, address: &str) -> bool {
    rules(policy).connection(&Host::Address(address.parse().unwrap()), 443).verdict.action != Action::Deny
}

#[test]
fn broad_rules_open_public_addresses_and_no_others() {
    let policy = allowing(&["*", "0.0.0.0/0", "::/0", "0.0.0.0/1", "10.0.0.0/7", "::/1", "::/8", "64:ff9b::/96"]);
    for (list, expected) in [(PUBLIC, true), (NON_PUBLIC, false)] {
        for text in list.split_whitespace() {
            let address = text.parse().unwrap();
            assert_eq!(is_public(address), expected, "{text}");
            assert_eq!(connects(&policy, text), expected, "{text}");
            assert_eq!(admits(&policy, text, false), expected, "{text}");
        }
    }
}

#[test]
fn a_rule_that_names_non_public_space_opens_it() {
    for address in NON_PUBLIC.split_whitespace() {
        assert!(admits(&allowing(&[address]), address, false), "{address}");
    }
    assert!(admits(&allowing(&["10.0.0.0/8"]), "10.1.2.3", false));
    assert!(admits(&allowing(&["fc00::/7"]), "fd00::1", false));
    assert!(!admits(&allowing(&["10.0.0.0/8:22"]), "10.1.2.3", false));
}

#[test]
fn the_name_localhost_opens_nothing() {
    assert!(!admits(&allowing(&["localhost", "*"]), "127.0.0.1", false));
}

#[test]
fn a_denied_block_beats_pins_and_every_ipv6_spelling() {
    let policy = Policy::parse("network = [{host = '*'}, {host = '11.0.0.0/8', action = 'deny'}]").unwrap();
    assert!(admits(&policy, "10.0.0.1", true));
    for address in ["11.0.0.1", "::ffff:11.0.0.1", "::11.0.0.1", "64:ff9b::11.0.0.1", "2002:b00:1::1"] {
        assert!(!admits(&policy, address, true), "{address}");
        assert!(!connects(&policy, address), "{address}");
    }
}

#[test]
fn only_a_whole_allow_rule_or_a_mirror_admits_a_private_address() {
    for (rule, is_admitted) in [
        ("host = '10.0.0.0/8', methods = 'GET'", false),
        ("host = '10.0.0.0/8', action = 'ask'", false),
        ("host = '*', action = 'ask'", false),
        ("host = '@pip'", true),
        ("host = '@pip', action = 'deny'", false),
    ] {
        let policy = policy(&format!("network = [{{host = '*'}}, {{{rule}}}]"));
        assert_eq!(admits(&policy, "10.0.0.1", false), is_admitted, "{rule}");
    }
}

#[test]
fn a_mirror_at_an_address_admits_no_other_name_there() {
    assert!(!rules(&allowing(&["@pip", "*"])).admits_address(
        &host("a.test"),
        [10, 1, 0, 1].into(),
        443,
        Trust::Mirror
    ));
}

#[test]
fn private_names_are_told_by_their_ending() {
    for name in ["db", "db.", "db.internal", "DB.Internal.", "a.b.svc", "x.cluster.local", "router.home.arpa"] {
        assert!(is_private_name(name), "{name}");
    }
    for name in ["example.com", "example.com.", "internal.example.com", "a.notlocal"] {
        assert!(!is_private_name(name), "{name}");
    }
}
