//! Files and flags as people write them.

use stockade_api::Code;
use stockade_policy::{Host, MAX_POLICY_BYTES, MAX_RULES, Policy};

#[test]
fn flags_in_every_form_give_the_rule_that_was_meant() {
    for (flag, host, port, rule) in [
        ("A.Test.", "a.test", 80, "a.test:80,443"),
        ("_x.a.test:*", "_X.a.test.", 9, "_x.a.test:*"),
        ("*.a.test:22,8000-8999", "c.b.a.test", 22, "*.a.test:22,8000-8999"),
        ("*", "a.test", 22, "*:*"),
        ("*:22", "a.test", 22, "*:22"),
        ("HTTPS://Example.com/", "example.com", 443, "example.com:443"),
        ("http://[::1]:8080", "::1", 8080, "[::1]:8080"),
        ("::1", "[::1]", 80, "[::1]:80,443"),
        ("fd00::/8:22", "fd00::1", 22, "[fd00::/8]:22"),
        ("[fd00::/8]:22", "fd00::1", 22, "[fd00::/8]:22"),
        ("::ffff:10.0.0.0/104", "10.0.0.1", 80, "10.0.0.0/8:80,443"),
    ] {
        let mut policy = Policy::default();
        policy.allow(flag).unwrap();
        assert_eq!(policy.decide(&host.parse().unwrap(), port).rule, Some(format!("rule 1: allow {rule}")));
    }
}

#[test]
fn names_that_resolvers_read_as_addresses_are_refused() {
    for text in ["127.1", "2130706433", "0x7f.1", "0X7F000001", "010.0.0.1", "127.0.0.1.", "", "a..test", "fe80::1%1"] {
        assert!(text.parse::<Host>().is_err(), "{text}");
    }
}

#[test]
fn a_file_saved_on_windows_gives_the_stable_json() {
    let text =
        "\u{feff}[[network]]\r\nhost = '*.A.test'\r\n[[network]]\r\nhost = 'b.a.test'\r\nport = 80\r\naction = 'DENY'";
    let policy = Policy::parse(text).unwrap();
    assert_eq!(
        serde_json::to_string(&policy).unwrap(),
        r#"{"network":[{"host":"*.a.test","ports":[80,443],"action":"allow"},{"host":"b.a.test","ports":[80],"action":"deny"}]}"#
    );
    assert_eq!(policy.decide(&Host::Name("B.a.test.".into()), 80).rule.unwrap(), "rule 2: deny b.a.test:80");
}

#[test]
fn what_is_not_enforced_is_refused_with_its_line() {
    let tables = ["[limits]", "[files]", "[[commands]]", "[tools.x]", "[groups]"];
    let keys = ["methods = ['GET']", "paths = []", "secret = 'x'", "inspect = true", "action = 'Ask'"];
    let mut files: Vec<_> =
        tables.iter().chain(&keys).map(|line| format!("[[network]]\nhost = 'a.test'\n{line}")).collect();
    files.extend(["\n\ntiers = []".into(), "\n[[network]]\nhost = '@pip'".into()]);
    for file in files {
        let error = Policy::parse(&file).unwrap_err();
        assert!(error.code == Code::Unsupported && error.message.contains("line 3"), "{file}: {error}");
    }
    let stored = r#"{"network":[{"host":"a.test","ports":[80],"action":"allow","methods":["GET"]}]}"#;
    assert!(serde_json::from_str::<Policy>(stored).is_err());
    assert!(serde_json::from_str::<Policy>(r#"{"tiers":[]}"#).is_err());
}

#[test]
fn mistakes_get_a_line_and_a_cause_and_leak_no_password() {
    for (fields, cause) in [
        ("hots = 'a.test'", "nearest known one is `host`"),
        ("port = 1", "no `host`"),
        ("host = a.test", "not valid TOML"),
        ("host = ['a.test']", "must be a string"),
        ("host = 'https://a.test/x?hunter2'", "path"),
        ("host = 'https://10.0.0.0/8'", "path"),
        ("host = 'a.test/x'", "path"),
        ("host = 'https://me:hunter2@a.test'", "credentials"),
        ("host = 'bücher.test'", "punycode"),
        ("host = 'a*.test'", "first label"),
        ("host = '10.1.2.3/8'", "host bits"),
        ("host = '10.0.0.0/33'", "CIDR"),
        ("host = 'a.test:22', port = 23", "twice"),
        ("host = 'a.test', ports = []", "empty"),
        ("host = 'a.test', ports = [0]", "not a port"),
        ("host = 'a.test', ports = [65536]", "not a port"),
        ("host = 'a.test', ports = ['9-1']", "not a port"),
        ("host = 'a.test', action = 'block'", "not an action"),
    ] {
        let error = Policy::parse(&format!("network = [\n{{ {fields} }}]")).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(cause) && !error.contains("hunter2"), "{fields}: {error}");
    }
}

#[test]
fn size_limits_hold() {
    let file = |host: &str, count| format!("[[network]]\nhost='{host}'\n").repeat(count);
    let mut full = Policy::parse(&file("a.test", MAX_RULES)).unwrap();
    assert_eq!(full.allow("b.test").unwrap_err().code, Code::TooLarge);
    let grows_when_written = file(&format!("{}.test", "a".repeat(60)), MAX_RULES);
    for text in [" ".repeat(MAX_POLICY_BYTES + 1), grows_when_written] {
        assert_eq!(Policy::parse(&text).unwrap_err().code, Code::TooLarge);
    }
    assert!(Policy::parse(&format!("network = {}", "[".repeat(10_000))).is_err());
}
