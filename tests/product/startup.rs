//! Start and ready commands, and each template's warm pool.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const SERVER: &str = "echo serving; sleep 0.3; mkdir -p /www; echo $A $STOCKADE_SANDBOX_ID >> /www/index.html; exec httpd -f -p 8000 -h /www";
const FETCH: &str = "wget -qO- http://127.0.0.1:8000";

fn with_template(settings: &[&str]) -> Stockade {
    let stockade = Stockade::running();
    stockade.make_images("image('a', busybox(), Env=['A=first']); image('b', busybox(), Env=['A=second'])");
    stockade.ok(&["template", "import", "t", "a"]);
    stockade.ok(&[&["template", "set", "t"], settings].concat());
    stockade
}

#[test]
fn a_sandbox_arrives_with_its_server_listening_and_again_after_a_stop() {
    let stockade = with_template(&["--start", SERVER, "--ready", FETCH]);
    let id = stockade.create(&["--template", "t", "--name", "n", "--idle", "2", "--env", "A=own"]);
    assert_eq!(stockade.sh(&id, FETCH)["stdout"], format!("own {id}\n"));
    assert_eq!(stockade.ok(&["logs", &id, "@start"]), "serving\n");
    stockade.ok(&["template", "set", "t", "--start", "", "--ready", ""]);
    wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
    assert_eq!(stockade.sh(&id, FETCH)["stdout"], format!("own {id}\n").repeat(2));
    assert_eq!(stockade.ok(&["run", "--template", "t", "-c", "test -e /www || echo plain"]), "plain\n");
}

#[test]
fn one_that_never_gets_ready_says_why_but_still_wakes() {
    let stockade = with_template(&["--start", "echo broken >&2; exit 7", "--ready", "false"]);
    let create = || stockade.request("POST", "/sandboxes", r#"{"template": "t"}"#).error(502, "not_ready");
    assert!(create().contains(r#"exited with 7; the start command said: "broken""#));
    stockade.ok(&[
        "template",
        "set",
        "t",
        "--start",
        "true",
        "--ready",
        "echo not yet; sleep 600",
        "--ready-timeout",
        "1",
    ]);
    assert!(create().contains(r#"in 1 s; it said: "not yet""#));
    assert!(stockade.ids().is_empty() && stockade.instances().is_empty());

    stockade.ok(&["template", "set", "t", "--ready", "test ! -e /work"]);
    let id = stockade.create(&["--template", "t", "--name", "n", "--idle", "1"]);
    stockade.sh(&id, "echo kept > /work");
    wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
    assert_eq!(stockade.sh(&id, "cat /work")["stdout"], "kept\n");
}

#[test]
fn a_pool_gives_each_sandbox_once_and_follows_its_template() {
    let stockade = with_template(&["--start", SERVER, "--ready", FETCH, "--pool", "2"]);
    let page = |options: &[&str]| {
        stockade.ok(&[&["run", "--template", "t"], options, &["-c", &format!("{FETCH}; rm -r /www")]].concat())
    };
    // Only one from the pool has started without an id.
    let until_warm = |expected: &str| {
        wait_for("the pool is full", || stockade.instances().len() == 2);
        wait_for("one comes from the pool", || page(&[]) == expected);
    };
    (0..3).for_each(|_| until_warm("first\n"));
    assert!(page(&["--env", "A=own"]).starts_with("own ") && page(&["--pids", "99"]).starts_with("first "));
    stockade.ok(&["template", "import", "t", "b"]);
    assert!(page(&[]).starts_with("second"));
    stockade.end_server(Signal::KILL);
    assert!(stockade.ids().is_empty());
    until_warm("second\n");

    let key = stockade.key_header(&["--allow-set-templates"]);
    stockade.request_with(&key, "PATCH", "/templates/t", r#"{"start": "true"}"#).error(403, "forbidden");
    stockade.ok(&["template", "import", "--project", "p", "t", "b"]);
    let other = stockade.key_header(&["--project", "p", "--allow-set-templates"]);
    let change =
        |settings: serde_json::Value| stockade.request_with(&other, "PATCH", "/templates/t", &settings.to_string());
    change(json!({ "pool": 1 })).error(403, "forbidden");
    change(json!({ "start": SERVER, "ready": FETCH })).expect(200);
    let theirs =
        stockade.request_with(&other, "POST", "/run", &json!({ "template": "t", "command": FETCH }).to_string());
    assert_ne!(theirs.expect(200)["stdout"], "second\n");
    stockade.ok(&["template", "rm", "--project", "p", "t"]);
    stockade.ok(&["template", "rm", "t"]);
    assert_eq!((stockade.instances().len(), stockade.stored_images()), (0, [0; 3]));
}
