//! Replacing keys while sandboxes run.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const SEND: &str = r#"curl -sS -H "Authorization: $S" https://a.test/page"#;

fn status_with(stockade: &Stockade, key: &str) -> u16 {
    stockade.request_with(&format!("Authorization: Bearer {}", key.trim()), "GET", "/sandboxes", "").status
}

#[track_caller]
fn sends_the_secret(stockade: &Stockade, site: &Site, id: &str) {
    assert_eq!(stockade.stdout(id, SEND), "hello\n");
    assert_eq!(site.requests()[0]["headers"]["authorization"], "value");
}

/// Gives a token for the dashboard.
fn sign_in(stockade: &Stockade, header: &str) -> String {
    let url = stockade.request_with(header, "POST", "/dashboard", "").expect(200)["url"].take();
    let ticket = json!({ "ticket": url.as_str().unwrap().split_once("#ticket=").unwrap().1 }).to_string();
    stockade.request("POST", "//dashboard/session", &ticket).expect(200)["token"].as_str().unwrap().into()
}

#[test]
fn an_api_key_gets_a_new_secret_and_keeps_its_rights() {
    in_own_namespaces(|| {
        let stockade = Stockade::running();
        let first = stockade.json(&["key", "create", "--project", "p", "--allow-host-template"]);
        let (id, old) = (first["id"].as_str().unwrap(), first["key"].as_str().unwrap());
        let header = format!("Authorization: Bearer {old}");
        let sandbox = stockade.request_with(&header, "POST", "/sandboxes", "{}").expect(201)["id"].take();
        stockade.request_with(&header, "POST", &format!("/keys/{id}/rotate"), "{}").error(403, "forbidden");
        stockade.request_with(&header, "POST", "/server-keys/ca/rotate", "").error(403, "forbidden");
        let session = format!("Authorization: Bearer {}", sign_in(&stockade, &header));
        stockade.request_with(&session, "GET", "/usage", "").expect(200);

        let second = stockade.ok(&["key", "rotate", "api", id, "--grace", "1h"]);
        stockade.end_server(Signal::KILL);
        stockade.ids();
        assert_eq!([old, &second].map(|key| status_with(&stockade, key)), [200, 200]);
        stockade.request_with(&session, "GET", "/usage", "").error(401, "unauthenticated");

        let mut feed =
            stockade.curl("GET", "/audit?follow=true").args(["-H", &header]).stdout(Stdio::piped()).spawn().unwrap();
        let mut fed = feed.stdout.take().unwrap();
        fed.read_exact(&mut [0]).unwrap();
        let third = stockade.ok(&["key", "rotate", "api", id]);
        assert_eq!([old, &second, &third].map(|key| status_with(&stockade, key)), [401, 401, 200]);
        let fourth = stockade.ok(&["key", "rotate", "api", id, "--grace", "3"]);
        let in_grace =
            format!("Authorization: Bearer {}", sign_in(&stockade, &format!("Authorization: Bearer {}", third.trim())));
        wait_for("the grace is over", || status_with(&stockade, &third) == 401);
        stockade.request_with(&in_grace, "GET", "/usage", "").error(401, "unauthenticated");

        let (header, path) = (
            format!("Authorization: Bearer {}", fourth.trim()),
            format!("/sandboxes/{}/exec", sandbox.as_str().unwrap()),
        );
        assert_eq!(
            stockade.request_with(&header, "POST", &path, r#"{"command": "echo hi"}"#).expect(200)["stdout"],
            "hi\n"
        );
        assert!(!std::io::read_to_string(fed).unwrap().contains("echo hi") && feed.wait().unwrap().success());
        assert!(!stockade.refused(&["key", "rotate", "api", old]).contains(old));
    });
}

#[test]
fn secrets_outlast_the_encryption_key_and_the_old_one_opens_nothing() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", "value", &["--host", "a.test", "--env", "S"]);
        let (id, file) = (stockade.create(&["--secret", "s"]), stockade.data().join("sealing.key"));
        let identities = || stockade.request("GET", "//.well-known/jwks.json", "").expect(200);
        let (old, identity, session) = (fs::read(&file).unwrap(), identities(), sign_in(&stockade, "A: b"));
        for _ in 0..2 {
            stockade.ok(&["key", "rotate", "encryption"]);
            sends_the_secret(&stockade, &site, &id);
        }
        stockade
            .request_with(&format!("Authorization: Bearer {session}"), "GET", "/usage", "")
            .error(401, "unauthenticated");
        stockade.end_server(Signal::KILL);
        sends_the_secret(&stockade, &site, &id);
        assert_eq!(identities(), identity);
        assert!(stockade.query("SELECT name FROM server_keys WHERE name LIKE 'former enc%'").is_empty());

        stockade.end_server(Signal::TERM);
        fs::write(&file, old).unwrap();
        assert!(!stockade.stdout(&id, SEND).contains("hello") && site.requests().is_empty());
    });
}

#[test]
fn a_key_in_the_operators_own_file_is_taken_from_there() {
    let stockade = Stockade::new();
    let write = |digit: &str| fs::write(stockade.path("mine"), digit.repeat(64)).unwrap();
    write("1");
    stockade.configure("pool = 0\nsealing_key = '../mine'");
    stockade.set_secret("s", "value", &["--host", "a.test"]);
    assert!(stockade.refused(&["key", "rotate", "encryption"]).contains("does not write"));
    write("2");
    stockade.ok(&["key", "rotate", "encryption"]);
    stockade.end_server(Signal::TERM);
    // Only a secret that opens keeps its hosts.
    stockade.set_secret("s", "another", &[]);
    assert!(!stockade.data().join("sealing.key").exists());
}

#[test]
fn a_running_sandbox_keeps_its_authority_until_it_starts_again() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", "value", &["--host", "a.test", "--env", "S"]);
        stockade.make_images("image('layout', busybox())");
        stockade.ok(&["template", "import", "small", "layout"]);
        stockade.ok(&["template", "set", "small", "--pool", "1"]);
        let trusted = |id: &str| stockade.ok(&["exec", id, "--", "head", "-n", "5", "/etc/stockade/ca.pem"]);
        let first = stockade.create(&["--secret", "s"]);
        stockade.ok(&["key", "rotate", "ca"]);
        let second = stockade.create(&["--secret", "s"]);
        stockade.ok(&["key", "rotate", "ca"]);
        let (third, of_image) = (stockade.create(&["--secret", "s"]), stockade.create(&["--template", "small"]));
        let newest = trusted(&third);
        assert!(fs::read_to_string(stockade.data().join("egress-ca.pem")).unwrap().starts_with(&newest));
        assert!(trusted(&first) != trusted(&second) && trusted(&second) != newest && trusted(&of_image) == newest);
        for _ in 0..2 {
            [&first, &second, &third].into_iter().for_each(|id| sends_the_secret(&stockade, &site, id));
            stockade.end_server(Signal::KILL);
        }
        stockade.ok(&["stop", &first]);
        assert_eq!(trusted(&first), newest);
        sends_the_secret(&stockade, &site, &first);
        stockade.end_server(Signal::KILL);
        sends_the_secret(&stockade, &site, &first);
    });
}

#[test]
fn what_an_old_signing_key_signed_still_verifies() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let keep = |file: &str, arguments: &[&str]| fs::write(stockade.path(file), stockade.ok(arguments)).unwrap();
    let verifies = |kind, file, key| stockade.output(&[kind, "verify", file, "--key", key]).status.success();
    keep("old.json", &["receipt", &id]);
    keep("old.log", &["audit", "export"]);
    keep("old.pem", &["audit", "key"]);
    stockade.ok(&["key", "rotate", "signing"]);
    stockade.stdout(&id, "true");
    for _ in 0..2 {
        keep("new.json", &["receipt", &id]);
        stockade.verified_log();
        assert!(verifies("receipt", "old.json", "old.pem") && verifies("receipt", "old.json", "key"));
        assert!(verifies("audit", "old.log", "key") && !verifies("audit", "log", "old.pem"));
        assert!(verifies("receipt", "new.json", "key") && !verifies("receipt", "new.json", "old.pem"));
        let [old, new] =
            ["old.log", "log"].map(|file| stockade.json(&["audit", "verify", file, "--key", "key"])["key"].take());
        assert_ne!(old, new);
        let statement = stockade.json(&["receipt", "verify", "new.json", "--key", "key"]);
        assert_eq!(
            [&statement["predicate"]["server"]["key"], &statement["predicate"]["sandboxes"][0]["complete"]],
            [&new, &json!(true)]
        );
        stockade.end_server(Signal::KILL);
    }
}
