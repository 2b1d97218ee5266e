//! No spelling of a path escapes the rules for the place that a server takes it to.

use fastrand::Rng;
use percent_encoding::percent_decode_str;
use stockade_api::Action;
use stockade_policy::{Request, RequestPath, Rules};

use crate::{outcome, policy, request, rules};

const WORDS: [&str; 10] = ["public", "admin", "%61dmin", "x", "..", "..", "%2e%2E", "%252e.", ".", ""];
const JOINTS: [&str; 14] = ["/", "/", "/", "/", "%2f", "%2f", "%2F", "%252f", "\\", "%5c", ";", "%3b", ";a/", "%00"];

/// Each letter is a step: decode, drop `;` parameters, turn backslashes, end at a zero byte, merge slashes, resolve dots.
const SERVERS: [&str; 14] =
    ["d", "dr", "dmr", "rd", "mrd", "pdmr", "pdbmr", "dpmr", "dbmr", "brd", "dzmr", "ddbmr", "dmrpdr", "dbrdzpmr"];

pub fn random_path(rng: &mut Rng) -> String {
    let count = rng.usize(..6);
    let mut path = format!("/{}", rng.choice(&WORDS[..4]).unwrap());
    path.extend((0..count).flat_map(|_| [rng.choice(JOINTS).unwrap(), rng.choice(WORDS).unwrap()]));
    path
}

/// The first segment of the place that the server takes the path to.
fn top_folder(server: &str, path: &str) -> String {
    let step = |path: String, step| match step {
        'd' => percent_decode_str(&path).decode_utf8_lossy().into(),
        'p' => path.split('/').map(|it| it.split(';').next().unwrap()).collect::<Vec<_>>().join("/"),
        'b' => path.replace('\\', "/"),
        'z' => path.split('\0').next().unwrap().into(),
        'm' => path.split('/').filter(|it| !it.is_empty()).collect::<Vec<_>>().join("/"),
        _ => {
            let mut kept = Vec::new();
            for segment in path.split('/').filter(|it| *it != ".") {
                if segment == ".." { kept.truncate(kept.len().saturating_sub(1)) } else { kept.push(segment) }
            }
            kept.join("/")
        }
    };
    server.chars().fold(path.into(), step).split('/').find(|it| !["", "."].contains(it)).unwrap_or_default().into()
}

fn only(pattern: &str) -> Rules {
    rules(&policy(&format!("network = [{{host = 'a.test', paths = '{pattern}'}}]")))
}

fn all_but_admin() -> Rules {
    rules(&policy("network = [{host = 'a.test'}, {host = 'a.test', paths = '/admin/**', action = 'deny'}]"))
}

fn allows(rules: &Rules, path: &str) -> bool {
    outcome(rules, &request("a.test", 443, "GET", path)) == Action::Allow
}

#[test]
fn no_spelling_leaves_an_allowed_folder_or_enters_a_denied_one() {
    let (mut rng, rules, mut allowed) = (Rng::with_seed(1), [only("/public/**"), all_but_admin()], [0, 0]);
    for raw in (0..2000).map(|_| random_path(&mut rng)) {
        let Ok(path) = RequestPath::parse(&raw) else { continue };
        let request = Request { path, ..request("a.test", 443, "GET", "/") };
        let [is_public, is_not_admin] = rules.each_ref().map(|it| outcome(it, &request) == Action::Allow);
        for server in SERVERS {
            let folder = top_folder(server, request.path.normal());
            assert!((!is_public || folder == "public") && (!is_not_admin || folder != "admin"), "{raw} by {server}");
        }
        allowed = [allowed[0] + usize::from(is_public), allowed[1] + usize::from(is_not_admin)];
    }
    assert!(allowed[0] > 100 && allowed[1] > 400, "{allowed:?}");
}

#[test]
fn a_denial_holds_whatever_the_order_of_a_servers_habits() {
    for path in [
        "/ADMIN/",
        "//x/../admin",
        "/admin%2f..%2fx",
        "/x%2f..%2fadmin%2f%2f..%2fy",
        "/x%2f..%2fadmin;a%2f..%2fy",
        "/x/..;/admin",
        "/%252561dmin",
        "/admin%00.png",
    ] {
        assert!(!allows(&all_but_admin(), path), "{path}");
    }
}

#[test]
fn normalising_twice_changes_nothing() {
    let mut rng = Rng::with_seed(2);
    for path in (0..500).filter_map(|_| RequestPath::parse(&random_path(&mut rng)).ok()) {
        assert_eq!(RequestPath::parse(path.normal()).unwrap(), path);
    }
    for (raw, normal) in [("/a//b/./c/%2E%2e/", "/a/b/"), ("/../..", "/"), ("/a/b/..", "/a/"), ("/a%2Fb;c", "/a%2Fb;c")]
    {
        assert_eq!(RequestPath::parse(raw).unwrap().normal(), normal);
    }
    assert!(["", "*", "a/b"].iter().all(|raw| RequestPath::parse(raw).is_err()));
}

#[test]
fn patterns_match_as_documented() {
    for (pattern, allowed, refused) in [
        (
            "/a/**",
            "/a /a/ /%61/b/c /a/@b%2fc /a/b;v=1 /a/100%25 /a/https%3A%2F%2Fb%2Fc%252Fd;e=f%2Fg",
            "/ /ab /A /a/..",
        ),
        ("/a/*.txt", "/a/.txt /a/b.txt/", "/a/b/c.txt /a/b%2fc.txt /a/b;.txt /a/b%00.txt"),
        ("/**/z", "/z /a/b/z", "/z/a"),
        ("/%2A/é", "/*/%C3%A9 /%2a/é", "/a/é"),
        ("/", "/ //", "/a"),
    ] {
        allowed.split(' ').for_each(|path| assert!(allows(&only(pattern), path), "{pattern} {path}"));
        refused.split(' ').for_each(|path| assert!(!allows(&only(pattern), path), "{pattern} {path}"));
    }
}
