//! A suggested policy allows what a sandbox did, and little else.

use fastrand::Rng;
use stockade_api::Action;
use stockade_policy::{Request, RequestPath, Rules, Visit, suggest};

use crate::model::random_request;
use crate::paths::random_path;
use crate::{outcome, policy, request, rules};

fn visit(request: &Request) -> Visit {
    let (method, path) = (Some(request.methods[0].clone()), Some(request.path.normal().into()));
    Visit { is_refused: false, host: request.host.to_string(), port: Some(request.port), method, path, secret: None }
}

fn suggested(requests: &[Request]) -> Rules {
    rules(&policy(&suggest(&Vec::from_iter(requests.iter().map(visit)))))
}

fn allows(rules: &Rules, request: &Request) -> bool {
    outcome(rules, request) == Action::Allow
}

#[test]
fn what_was_allowed_stays_so_with_its_secret_and_nothing_else_does() {
    for mut rng in (0..40).map(Rng::with_seed) {
        let requests = Vec::from_iter((0..60).map(|_| random_request(&mut rng)));
        let (done, refused) = requests.split_at(30);
        let secret = |request: &Request| (request.path.normal() == "/a").then(|| "s".parse().unwrap());
        let mut visits = Vec::from_iter(done.iter().map(|it| Visit { secret: secret(it), ..visit(it) }));
        visits.extend(refused.iter().map(|it| Visit { is_refused: true, ..visit(it) }));
        let rules = rules(&policy(&suggest(&visits)));
        for request in &requests {
            let was_done = done.iter().any(|it| visit(it) == visit(request));
            assert_eq!(allows(&rules, request), was_done, "{request:?}");
            assert_eq!(rules.request(request).secrets.first(), secret(request).filter(|_| was_done).as_ref());
        }
    }
}

#[test]
fn odd_paths_and_methods_are_allowed_again() {
    let mut rng = Rng::with_seed(1);
    for method in ["GET", "X_1"].repeat(15) {
        let paths = (0..4).map(|_| random_path(&mut rng)).filter(|path| RequestPath::parse(path).is_ok());
        let requests = Vec::from_iter(paths.map(|path| request("a.test", 443, method, &path)));
        assert!(requests.iter().all(|request| allows(&suggested(&requests), request)), "{requests:?}");
    }
    assert!(!allows(&suggested(&[request("a.test", 443, "X_1", "/a")]), &request("a.test", 443, "GET", "/b")));
}

#[test]
fn many_paths_become_the_folders_that_they_share() {
    let get = |path: &str| request("a.test", 443, "GET", path);
    for folder in ["/a/b".into(), "/a".repeat(511)] {
        let names = ('a'..='z').map(|name| get(&format!("{folder}/{name}")));
        let requests = Vec::from_iter(names.chain([get("/c")]));
        let rules = suggested(&requests);
        assert!(requests.iter().all(|it| allows(&rules, it)) && allows(&rules, &get(&format!("{folder}/new"))));
        assert!(!allows(&rules, &get("/a/c")) && !allows(&rules, &get("/c/d")));
    }
}

#[test]
fn a_full_record_of_long_paths_still_fits_a_file() {
    let long = |at: usize| request(&format!("h{}.test", at / 20), 443, "GET", &format!("/a/{at}{}", "x".repeat(1000)));
    let rules = suggested(&Vec::from_iter((0..1100).map(long)));
    assert!(allows(&rules, &long(1099)) && !allows(&rules, &request("h0.test", 443, "GET", "/b")));
}

#[test]
fn a_connection_stays_uninspected_and_a_refusal_is_only_a_comment() {
    let get = request("a.test", 22, "GET", "/");
    let connection = Visit { method: None, path: None, ..visit(&get) };
    let refused = Visit { is_refused: true, host: "b\n[[network]]\rhost='*'".into(), port: None, ..connection.clone() };
    assert_eq!(policy(&suggest(&[connection, refused])), policy("network = [{host = 'a.test:22'}]"));
    let without_path = rules(&policy(&suggest(&[Visit { path: None, ..visit(&get) }])));
    assert!(allows(&without_path, &request("a.test", 22, "GET", "/any/thing")) && suggest(&[]).is_empty());
}
