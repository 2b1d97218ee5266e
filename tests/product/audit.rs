//! The audit log: what it has, what it never has, and that a change to it shows.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_command_is_recorded_with_its_actor_policy_labels_use_and_output() {
    let stockade = Stockade::running();
    let key = stockade.key_header(&["--project", "p"]);
    let call = |method, path: &str, body: &str| stockade.request_with(&key, method, path, body);
    let create = json!({ "name": "s", "task": "t", "labels": { "model": "m" }, "policy": "limits.ttl = '1h'" });
    let id = call("POST", "/sandboxes", &create.to_string()).expect(201)["id"].take();
    call("POST", "/sandboxes/s/exec", r#"{"command": "echo out; echo err >&2; exit 3"}"#).expect(200);
    call("PUT", "/sandboxes/s/files?path=a", "content").expect(204);
    call("GET", "/sandboxes/s/files?path=a", "").expect(200);
    call("PUT", "/sandboxes/s/policy", r#"{"allow": ["a.test"]}"#).expect(200);
    call("POST", "/sandboxes/s/exec", r#"{"command": "true"}"#).expect(200);
    call("DELETE", "/sandboxes/s", "").expect(204);

    let of = |kind| stockade.records(&["--project", "p", "--sandbox", "s", "--kind", kind]);
    let ([begun, ended, later, _], [first, second]) = (&of("exec")[..], &of("policy")[..]) else { panic!() };
    let actor = &stockade.json(&["key", "ls"])["items"][0]["id"];
    assert_eq!(
        [&begun["actor"], &begun["sandbox"], &begun["task"], &begun["model"]],
        [actor, &id, &json!("t"), &json!("m")]
    );
    assert_eq!(
        (&begun["detail"]["command"], &begun["operation"]),
        (&json!("echo out; echo err >&2; exit 3"), &ended["operation"])
    );
    assert_eq!((&ended["outcome"], &ended["detail"]["exit_code"]), (&json!("exit 3"), &json!(3)));
    assert_eq!(
        [&ended["detail"]["stdout"], &ended["detail"]["stderr"]],
        [&fingerprint("out\n"), &fingerprint("err\n")]
    );
    assert!(!is_root() || ["cpu_s", "peak_memory_bytes"].iter().all(|key| ended["detail"][key].as_f64() > Some(0.0)));
    assert_eq!([&begun["policy_digest"], &later["policy_digest"]], [&first["policy_digest"], &second["policy_digest"]]);
    assert!(
        first["policy_digest"] != second["policy_digest"] && second["detail"]["policy"].to_string().contains("a.test")
    );
    for kind in ["write_file", "read_file"] {
        assert_eq!(of(kind)[1]["detail"]["content"], fingerprint("content"));
    }

    let stranger = stockade.key_header(&["--project", "q"]);
    let get = |path: &str| stockade.request_with(&stranger, "GET", path, "");
    assert_eq!(text(&get("/audit").body), "");
    for path in ["/audit?project=p", "/audit/export", "/cost?project=p"] {
        get(path).error(403, "forbidden");
    }
    for path in ["/audit?sandbox=ID", "/sandboxes/ID/receipt", "/sandboxes/ID/usage"] {
        get(&path.replace("ID", id.as_str().unwrap())).error(404, "sandbox_not_found");
    }
    get("/tasks/t/receipt").error(404, "task_not_found");
    stockade.request_with(&stranger, "POST", "/audit/rotate", "").error(403, "forbidden");
    stockade.request("GET", "/audit?last=99999", "").error(400, "invalid_request");
    let all = stockade.records(&[]);
    assert_eq!(stockade.records(&["-n", "3"]), all[all.len() - 3..]);
    assert_eq!(stockade.records(&["--since", "1h", "--until", "2999-01-01"]), all);
    assert!(stockade.records(&["--until", "1h"]).is_empty());
}

#[test]
fn a_command_that_nobody_waits_for_is_recorded_when_it_ends_even_under_another_server() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let wait = "echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 4";
    let (detached, mut left) = (
        stockade.detach(&id, wait),
        stockade.lines("POST", &format!("/sandboxes/{id}/exec/stream"), &json!({ "command": wait }).to_string()),
    );
    let interrupted = left.next()["process"].take();
    stockade.end_server(Signal::KILL);
    stockade.ok(&["ls"]);
    let mut leaving =
        stockade.lines("POST", &format!("/sandboxes/{id}/exec/stream"), &json!({ "command": wait }).to_string());
    let (abandoned, _) = (leaving.next()["process"].take(), leaving.next());
    drop(leaving);

    let mut followed = stockade.lines("GET", "/audit?follow=true&last=1&kind=exec,process", "");
    followed.next();
    stockade.stdout(&id, "touch go");
    let mut waiting = vec![json!(detached), interrupted, abandoned];
    while !waiting.is_empty() {
        let record = followed.next();
        if record["outcome"] == "exit 4" {
            assert_eq!(record["detail"]["stdout"], fingerprint("before\nafter\n"));
            waiting.retain(|process| *process != record["target"]);
        }
    }
    stockade.verified_log();
}

#[test]
fn an_edited_dropped_moved_or_cut_off_record_is_named_and_rotation_keeps_the_chain() {
    let stockade = Stockade::with_config("pool = 0\naudit.rotate_at = '1K'");
    for _ in 0..3 {
        stockade.ok(&["run", "--", "echo", "hi"]);
        stockade.ok(&["audit", "rotate"]);
    }
    let log = stockade.verified_log();
    stockade.end_server(Signal::TERM);
    let verify = |content: &str| {
        fs::write(stockade.path("given"), content).unwrap();
        let output = stockade.output(&["audit", "verify", "given", "--key", "key"]);
        (output.status.code().unwrap(), text(&[output.stdout, output.stderr].concat()))
    };
    let lines: Vec<&str> = log.lines().collect();
    let (at, end) = (lines.iter().position(|it| it.starts_with(r#"{"seq":4,"#)).unwrap(), lines.len() - 1);
    assert_eq!(serde_json::from_str::<Value>(lines[end]).unwrap()["seal"]["count"], log.matches(r#"{"seq":"#).count());
    let joined = |parts: &[&[&str]]| parts.concat().join("\n");
    for (changed, fault) in [
        (log.replacen("echo hi", "echo ho", 1), "record 4 was edited"),
        (joined(&[&lines[..at], &lines[at + 1..]]), "record 4 is missing"),
        (joined(&[&lines[..at], &lines[at + 1..end], &[lines[at], lines[end]]]), "record 4 is out of order"),
        (joined(&[&lines[..=at]]), "cut off after record 4"),
        (joined(&[&lines[at..]]), "start is missing"),
    ] {
        let (code, said) = verify(&changed);
        assert!(code == 1 && said.contains(fault), "{fault}: {said}");
    }

    let mut files: Vec<_> = fs::read_dir(stockade.data().join("audit")).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    let rotated: Vec<String> = files[..files.len() - 1].iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    assert!(rotated.len() >= 3 && rotated.iter().chain([&rotated.concat()]).all(|it| verify(it).0 == 0));
    assert!(verify(&[&*rotated[0], &rotated[2]].concat()).1.contains("missing"));
    assert_eq!(stockade.server_pid(), None);

    fs::remove_file(&files[0]).unwrap();
    assert!(verify(&stockade.verified_log()).1.contains("after record"));
    fs::remove_file(&files[2]).unwrap();
    assert!(verify(&stockade.ok(&["audit", "export"])).1.contains("missing"));
    fs::write(stockade.path("key"), Stockade::running().ok(&["audit", "key"])).unwrap();
    assert!(verify(&log).1.contains("the key given"));
    assert!(stockade.refused(&["audit", "verify", "log", "--key", "log"]).contains("public key"));
}

#[test]
fn nothing_is_done_while_its_record_cannot_be_written_and_no_record_is_lost() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let id = stockade.create(&["--allow", "a.test"]);
        stockade.detach(&id, "while sleep 0.05; do curl -s a.test/page; done");
        let (folder, moved) = (stockade.data().join("audit"), stockade.data().join("moved"));
        stockade.verified_log();
        fs::rename(&folder, &moved).and_then(|()| fs::write(&folder, "in the way")).unwrap();
        let exec = |command: &str| {
            stockade.request("POST", &format!("/sandboxes/{id}/exec"), &json!({ "command": command }).to_string())
        };
        wait_for("work is refused", || exec("true").status == 503);
        exec("touch done").error(503, "audit_unavailable");
        stockade.request("POST", "/sandboxes", "").error(503, "audit_unavailable");
        wait_for("connections are refused", || {
            !stockade.query("SELECT event FROM audit_queue WHERE event LIKE '%cannot write its audit log%'").is_empty()
        });
        stockade.ok(&["stop", &id]);

        fs::remove_file(&folder).and_then(|()| fs::rename(moved, folder)).unwrap();
        wait_for("work goes on", || exec("true").status == 200);
        assert_eq!(stockade.sh(&id, "test -e done")["exit_code"], 1);
        let allowed = stockade.verified_log().matches(r#""outcome":"allowed""#).count();
        assert!((1..=allowed).contains(&site.lines().len()));

        let database = rusqlite::Connection::open(stockade.data().join("stockade.db")).unwrap();
        database
            .execute_batch("CREATE TRIGGER broken BEFORE INSERT ON audit_queue BEGIN SELECT RAISE(FAIL, 'no'); END")
            .unwrap();
        exec("touch done").error(500, "internal");
        database.execute_batch("DROP TRIGGER broken").unwrap();
        assert_eq!(stockade.sh(&id, "test -e done")["exit_code"], 1);
    });
}

#[test]
fn decisions_secret_use_and_approvals_are_recorded_and_no_secret_is() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        stockade.set_secret("s", "stored7f3a9c", &["--host", "a.test", "--env", "S"]);
        let policy = "commands = [{ match = 'id *', action = 'ask' }]";
        let id =
            stockade.create_under(policy, &["--secret", "s", "--env", "A=plain7f3a9c", "--label", "token=label7f3a9c"]);
        stockade
            .sh(&id, r#"curl -s -H "Authorization: Bearer $S" "https://a.test/echo/stored7f3a9c?k=$A"; curl b.test"#);
        let command =
            ": own7f3a9c stored7f3a9c --password flag7f3a9c https://u:url7f3a9c@a.test ghp_7f3a9c0123456789abcdef";
        stockade.exec(&id, json!({ "command": command, "env": { "MY_TOKEN": "own7f3a9c" }, "stdin": "input7f3a9c" }));
        stockade.exec(
            &id,
            json!({ "code": "api_key='cell7f3a9c'; token = 'spaced7f3a9c'; {\"secret\": \"json7f3a9c\"} and 0" }),
        );
        stockade.request("PUT", &format!("/sandboxes/{id}/files?path=stored7f3a9c"), "file7f3a9c").expect(204);
        let mut held =
            stockade.lines("POST", &format!("/sandboxes/{id}/exec/stream"), r#"{"command": "id stored7f3a9c"}"#);
        stockade.ok(&["approve", held.next()["id"].as_str().unwrap()]);
        while held.next()["type"] != "exit" {}

        let log = stockade.verified_log();
        assert!(!log.contains("7f3a9c"), "{:?}", log.lines().find(|line| line.contains("7f3a9c")));
        let network = stockade.records(&["--kind", "network"]);
        let [used, refused] = ["allowed", "refused"]
            .map(|outcome| &network.iter().find(|it| it["outcome"] == outcome).unwrap()["detail"]);
        assert_eq!(
            [&used["host"], &used["path"], &used["secrets"], &refused["host"]],
            [&json!("a.test"), &json!("/echo/[redacted]"), &json!(["s"]), &json!("b.test")]
        );
        let asked = stockade.records(&["--kind", "ask,approve"]);
        assert_eq!(
            (&asked[0]["detail"]["subject"], &asked[1]["actor"], asked.len()),
            (&json!("id [redacted]"), &json!("admin"), 4)
        );
    });
}

#[test]
fn a_sandbox_can_neither_flood_nor_forge_the_log() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let id = stockade.create(&["--allow", "a.test"]);
        let flood = r#"
import socket
for n in range(1200): socket.create_connection(("a.test", 80)).close()
for n in range(400):
    try: socket.gethostbyname(f"n{n}.test.")
    except OSError: pass
print('"}\n{"seq":1,"kind":"forged"}')"#;
        stockade.ok(&["exec", &id, "--", "python3", "-c", flood]);
        stockade.sh(&id, ": '\u{1b}[2J\u{202e}\n{\"seq\":1,\"kind\":\"forged\"}'");
        stockade.ok(&["rm", &id]);
        stockade.verified_log();
        let [single, summaries] = ["network", "network_summary"].map(|kind| stockade.records(&["--kind", kind]));
        for (outcome, most, all) in [("allowed", 1150, 1200), ("refused", 270, 400)] {
            let recorded = single.iter().filter(|it| it["outcome"] == outcome).count() as u64;
            assert!(recorded < most, "{recorded}");
            assert_eq!(recorded + summaries.iter().map(|it| it["detail"][outcome].as_u64().unwrap()).sum::<u64>(), all);
        }
        assert!(stockade.records(&["--kind", "forged"]).is_empty());
        assert!(!stockade.ok(&["audit", "--kind", "exec"]).contains(['\u{1b}', '\u{202e}']));
    });
}

#[test]
fn a_webhook_gets_every_record_in_order_after_failures_and_a_restart() {
    in_own_namespaces(|| {
        let (stockade, site) =
            Site::with_server("[audit.webhook]\nurl = 'https://b.test/hook'\nsecret = '0123456789abcdef'");
        stockade.ok(&["run", "--", "true"]);
        let mut tries = 0;
        wait_for("it has been tried again", || {
            tries += site.requests().len();
            tries >= 2
        });
        stockade.end_server(Signal::KILL);
        site.requests();
        fs::write(stockade.path("hook"), "").unwrap();
        stockade.ok(&["run", "--", "true"]);
        let (all, mut got) = (stockade.records(&[]), Vec::<Value>::new());
        wait_for("all have come", || {
            for request in site.requests() {
                assert!(request["headers"]["webhook-signature"].as_str().unwrap().starts_with("v1,"));
                got.extend(
                    request["body"].as_str().unwrap().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
                );
            }
            got.last() == all.last()
        });
        assert_eq!(got, all);
    });
}
