//! Files and flags as people write them.

use fastrand::Rng;
use stockade_api::Code;
use stockade_policy::{Grant, Host, Policy};

use crate::{allowing, grant, model, policy, rules};

const EXAMPLE: &str = r#"
tiers = ["container", "gvisor", "microvm"]

[limits]
memory = "2GiB"
ttl = "1h"
spend_usd = 0.50

[[network]]
host = "api.github.com"       # or "*.example.com", or a CIDR block
methods = ["GET"]
paths = ["/repos/acme/**"]
secret = "github"

[[network]]
host = "api.github.com"
methods = ["POST"]
action = "ask"

[files]
read_only = ["/workspace/.git"]

[[commands]]
match = "git push *"
action = "ask"

[tools.calculate]
tier = "isolate"
"#;

fn assert_survives(policy: &Policy) {
    assert_eq!(&crate::policy(&policy.to_toml()), policy);
    let grant = grant(policy, &[policy]);
    assert_eq!(serde_json::from_str::<Grant>(&serde_json::to_string(&grant).unwrap()).unwrap(), grant);
}

#[test]
fn a_file_with_every_table_is_understood() {
    let policy = policy(EXAMPLE);
    assert!(policy.limits_spending() && policy.opens_network() && policy.secrets().len() == 1);
    assert_survives(&policy);
}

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
        let passage = rules(&allowing(Policy::default(), &[flag])).connection(&crate::host(host), port);
        assert_eq!(passage.verdict.rule, Some(format!("rule 1: allow {rule}")));
    }
}

#[test]
fn names_that_resolvers_read_as_addresses_are_refused() {
    for text in ["127.1", "2130706433", "0x7f.1", "0X7F000001", "010.0.0.1", "127.0.0.1.", "", "a..test", "fe80::1%1"] {
        assert!(text.parse::<Host>().is_err(), "{text}");
    }
}

#[test]
fn a_file_saved_on_windows_is_written_in_the_stable_form() {
    let text =
        "\u{feff}[[network]]\r\nhost = '*.A.test'\r\n[[network]]\r\nhost = 'b.a.test'\r\nport = 80\r\naction = 'DENY'";
    assert_eq!(
        policy(text).to_toml(),
        "[[network]]\nhost = \"*.a.test\"\nports = [80, 443]\naction = \"allow\"\n\n\
         [[network]]\nhost = \"b.a.test\"\nports = [80]\naction = \"deny\"\n"
    );
}

#[test]
fn loose_spellings_mean_what_the_strict_ones_do() {
    for (loose, strict) in [
        ("limits = {memory = '2g', disk = '1.5 GB'}", "limits = {memory = '2048MiB', disk = '1536MiB'}"),
        ("limits = {ttl = 90, cpus = 2, pids = 1_000}", "limits = {ttl = '1m30s', cpus = 2.0, pids = 1000}"),
        ("limits.network_rate = '10m/s'", "limits.network_rate = '10MiB'"),
        ("tiers = 'GVisor'", "tiers = ['gvisor']"),
        ("files.hidden = '/a//./b/'", "files.hidden = ['/a/b']"),
        ("ports.exposed = [2, 1, '3-4']", "ports.exposed = ['1-4']"),
        (
            "network = [{host = ' https://A.test/ ', methods = 'get'}]",
            "network = [{host = 'a.test:443', methods = ['GET']}]",
        ),
        (
            "groups.Docs = 'a.test'\nnetwork = [{host = '@DOCS'}]",
            "groups.docs = ['a.test']\nnetwork = [{host = '@docs'}]",
        ),
        ("commands = [{match = ' a  * ', action = 'Ask'}]", "commands = [{match = 'a *', action = 'ask'}]"),
    ] {
        assert_eq!(policy(loose), policy(strict), "{loose}");
    }
}

#[test]
fn an_unknown_key_is_refused_in_every_table() {
    for heading in ["", "[limits]", "[ports]", "[files]", "[[network]]", "[[commands]]", "[tools.x]"] {
        let text = format!("\u{feff}# é\r\n{heading}\r\nstray = 1");
        let error = Policy::parse(&text).unwrap_err();
        assert!(error.code == Code::UnknownField && error.message.contains("line 3"), "{heading}: {error}");
        assert!(serde_json::from_value::<Policy>(text.into()).is_err());
    }
}

#[test]
fn mistakes_outside_rules_get_a_line_and_a_cause() {
    for (line, cause) in [
        ("tiers = []", "empty"),
        ("tiers = ['docker']", "not one of"),
        ("tiers = [\"\\u001b[2J\"]", "not one of"),
        ("limits.memory = 512", "no unit"),
        ("limits.memory = '0g'", "is 0"),
        ("limits.disk = '16777215.9999999t'", "too large"),
        ("limits.cpus = nan", "above 0"),
        ("limits.pids = -1", "whole number"),
        ("limits.ttl = 07:00:00", "must be a string"),
        ("[[limits]]", "single brackets"),
        ("[network]", "[[network]]"),
        ("files.hidden = ['keys']", "start with"),
        ("files.hidden = ['/a/*']", "wildcards"),
        ("files.hidden = ['/a/../b']", "`..`"),
        ("files.read_only = ['//proc/1']", "cannot be named"),
        ("groups.PIP = ['a.test']", "already"),
        ("groups = {a = 'a.test', A = 'a.test'}", "already"),
        ("groups.a = ['@pip']", "cannot stand here"),
        ("commands = [{match = 'ls'}]", "no `action`"),
        ("[tools.x]", "no `tier`"),
        ("templates = [“host”]", "not valid TOML"),
    ] {
        let message = Policy::parse(&format!("\n{line}")).unwrap_err().message;
        assert!(message.contains("line 2") && message.contains(cause), "{line}: {message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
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
        ("host = 'a.test', action = 'block'", "not one of"),
        ("host = '@pipp'", "no group"),
        ("host = '@pip', port = 1", "twice"),
        ("host = 'a.test', methods = ['GET, POST']", "not a method"),
        ("host = 'a.test', paths = []", "empty"),
        ("host = 'a.test', paths = ['a']", "start with"),
        ("host = 'a.test', paths = ['/a?b']", "query"),
        ("host = 'a.test', paths = ['/a**']", "between slashes"),
        ("host = 'a.test', paths = ['/a/%2e.']", "resolved"),
        ("host = 'a.test', inspect = 'yes'", "neither"),
        ("host = 'a.test', secret = 'hunter2 !'", "name of a secret"),
        ("host = 'a.test', secret = 'x', action = 'deny'", "denies"),
    ] {
        let error = Policy::parse(&format!("network = [\n{{ {fields} }}]")).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(cause) && !error.contains("hunter2"), "{fields}: {error}");
    }
}

#[test]
fn policies_survive_toml_and_json() {
    for seed in 0..200 {
        assert_survives(&policy(&model::Model::random(&mut Rng::with_seed(seed)).toml()));
    }
    for text in [
        "",
        "ports = {exposed = [], public = []}",
        "limits = {cpus = 1e-300, spend_usd = 1.7976931348623157e308}",
        "limits = {cpus = 0.30000000000000004, memory = '8388607t', ttl = 1125899906842623}",
        "limits = {network_sent = '1125899906842623b', network_received = '0.1k', network_rate = '3t/s'}",
        r#"templates = ["\"\\\u0000\u007f\u0085\ufeff\U0001F600'''", "[]"]"#,
        r#"files.hidden = ["/a \"b\"/\\/é\u2028"]"#,
        r#"network = [{host = "[fd00::/8]:*", paths = ["/é/%2A/\"\\/*.a", "/"]}]"#,
        "groups.'A.b' = ['::1', '[::1]:1,3-4', '*']\ntools.'a.B'.tier = 'gvisor'\nnetwork = [{host = '@a.B'}]",
    ] {
        assert_survives(&policy(text));
    }
}

#[test]
fn damaged_files_parse_or_give_a_line() {
    let (mut rng, noise) = (Rng::with_seed(1), Vec::from_iter("[]{}\"'\\/:*@.-,=%0xe9\n\r\0é\u{feff}".chars()));
    for _ in 0..2000 {
        let whole = if rng.bool() { EXAMPLE.into() } else { model::Model::random(&mut rng).toml() };
        let mut text: Vec<char> = whole.chars().collect();
        let at = rng.usize(..=text.len());
        text.splice(at..text.len().min(at + rng.usize(..3)), rng.choice(&noise).copied());
        match Policy::parse(&String::from_iter(text)) {
            Ok(policy) => assert_eq!(crate::policy(&policy.to_toml()), policy),
            Err(error) => assert!(error.message.contains("line ") && !error.hint.is_empty(), "{error}"),
        }
    }
}
