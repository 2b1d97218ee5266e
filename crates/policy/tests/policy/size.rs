//! Input of the greatest size. Where work grew with the product of two sizes, these would not end.

use stockade_api::{Action, Code};
use stockade_policy::{MAX_POLICY_BYTES, MAX_RULES, Policy, RequestPath, Submitted};

use crate::{allowing, grant, host, policy, request, rules};

const MAX_SHELL_TEXT: usize = 128 << 10;

#[test]
fn size_limits_hold() {
    let file = |host: &str, count| format!("[[network]]\nhost='{host}'\n").repeat(count);
    let full = policy(&file("a.test", MAX_RULES));
    assert_eq!(full.allowing([("b.test", None)]).unwrap_err().code, Code::TooLarge);
    let grows_when_written = file(&format!("{}.test", "a".repeat(60)), MAX_RULES);
    let by_its_group = format!("groups.g = [{}]\n{}", "'a',".repeat(101), file("@g", 100));
    for text in [" ".repeat(MAX_POLICY_BYTES + 1), grows_when_written, by_its_group] {
        assert_eq!(Policy::parse(&text).unwrap_err().code, Code::TooLarge);
    }
}

#[test]
fn deep_nesting_is_an_error() {
    for (start, piece, end) in [("a = ", "[", ""), ("a = ", "{a=", ""), ("", "a.", "a = 1"), ("[", "a.", "a]")] {
        assert!(Policy::parse(&format!("{start}{}{end}", piece.repeat(20_000))).is_err());
    }
}

#[test]
fn many_flags_groups_and_ports_are_cheap() {
    let flags = Vec::from_iter((0..MAX_RULES).map(|at| format!("h{at}")));
    assert!(allowing(Policy::default(), &Vec::from_iter(flags.iter().map(String::as_str))).opens_network());
    let groups: String = (0..10_000).map(|at| format!("g{at}='a'\n")).collect();
    let ports = Vec::from_iter((1..32_000).map(|at| (2 * at).to_string())).join(",");
    let text = format!("network = [{}]\n[groups]\n{groups}z = 'a:{ports}'", "{host='@z'},".repeat(MAX_RULES));
    let verdict = rules(&policy(&text)).connection(&host("a"), 2).verdict;
    assert!(verdict.action == Action::Allow && verdict.reason().len() < 500);
}

#[test]
fn a_request_that_is_too_costly_to_match_is_refused() {
    let paths = format!("'/*{}b',", "a".repeat(1000)).repeat(100);
    let rules =
        rules(&policy(&format!("network = [{{host = 'a'}}, {{host = 'a', action = 'deny', paths = [{paths}]}}]")));
    assert_eq!(rules.request(&request("a", 443, "GET", &"/b".repeat(4096))).verdict.action, Action::Allow);
    let verdict = rules.request(&request("a", 443, "GET", &format!("/{}", "a".repeat(8191)))).verdict;
    assert!(verdict.action == Action::Deny && verdict.reason().contains("too long"), "{verdict:?}");
}

#[test]
fn a_path_that_is_too_long_or_has_endless_readings_is_refused() {
    for path in ["/a".repeat(4097), format!("/%{}", "25".repeat(4000)), format!("/%{}", "25".repeat(600))] {
        assert!(RequestPath::parse(&path).is_err(), "{path:.40}");
    }
    assert!(RequestPath::parse(&"/a%2Fb;c%2520".repeat(600)).is_ok());
}

#[test]
fn a_command_that_is_too_costly_to_match_is_refused() {
    let rule = format!("[[commands]]\nmatch = '*{}b'\naction = 'deny'\n", "a".repeat(1000));
    let verdict = grant(&policy(&rule.repeat(100)), &[]).command(&Submitted::shell(&"a".repeat(MAX_SHELL_TEXT)));
    assert!(verdict.action == Action::Deny && verdict.reason().contains("too long"), "{verdict:?}");
}

#[test]
fn the_longest_shell_text_is_judged_whatever_it_repeats() {
    let grant = grant(&policy("commands = [{match = 'rm *', action = 'ask'}]"), &[]);
    for piece in ["$(", "$((1", "sudo eval ", "a;", "a<<E\n", "sh<<E\nE\n", "<<E ", "1", "2>"] {
        let text = format!("rm a; {}", piece.repeat(MAX_SHELL_TEXT / piece.len()));
        assert_eq!(grant.command(&Submitted::shell(&text)).action, Action::Ask, "{piece}");
    }
}
