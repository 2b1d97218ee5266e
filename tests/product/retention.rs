//! What is kept, for how long, and who is told.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn retention_runs_while_a_sandbox_is_stopped_and_is_warned_of() {
    let stockade = Stockade::running();
    let (mut events, kept) = (stockade.lines("GET", "/events", ""), stockade.create(&["--name", "kept"]));
    stockade.create(&["--name", "brief", "--retention", "4"]);
    stockade.stdout("kept", "head -c 3M /dev/urandom > file");
    assert!(stockade.inspect("brief")["expires_at"].is_null());
    stockade.ok(&["stop", "kept", "brief"]);
    assert!(stockade.inspect("brief")["expires_at"].is_string());
    stockade.ok(&["resume", "brief"]);
    assert!(stockade.inspect("brief")["expires_at"].is_null());
    let stopped = stockade.request("POST", "/sandboxes/brief/stop", "").expect(200);
    let warning = events.next();
    assert_eq!(
        (&warning["type"], &warning["data"]["expires_at"]),
        (&json!("sandbox.expiring"), &stopped["expires_at"])
    );
    wait_for("it has expired", || stockade.ids() == [kept.clone()]);
    assert_eq!(
        stockade.query("SELECT kind FROM operations WHERE actor = 'system' ORDER BY id"),
        ["expiring", "retention"]
    );
    let used = stockade.inspect("kept")["disk_used_bytes"].as_u64().unwrap();
    assert!((3 << 20..5 << 20).contains(&used) && stockade.ok(&["ls"]).contains(" MiB"), "{used}");
}

#[test]
fn a_webhook_is_warned_of_an_expiry() {
    in_own_namespaces(|| {
        let (stockade, site) =
            Site::with_server("[webhook]\nurl = 'https://b.test/echo/hook'\nsecret = 'sixteen letters or more'");
        let (id, mut told) = (stockade.create(&["--ttl", "2"]), Vec::new());
        wait_for("it has been told", || (told.extend(site.requests()), !told.is_empty()).1);
        let body: Value = serde_json::from_str(told[0]["body"].as_str().unwrap()).unwrap();
        assert_eq!((&body["type"], &body["data"]["id"]), (&json!("sandbox.expiring"), &json!(id)));
    });
}

#[test]
fn neither_prune_nor_retention_takes_what_runs_or_awaits_review() {
    let stockade = Stockade::running();
    fs::create_dir(stockade.path("project")).unwrap();
    stockade.work(&["--retention", "1"], "echo work > result");
    let [running, paused, stopped] = [(); 3].map(|()| stockade.create(&[]));
    stockade.ok(&["pause", &paused]);
    stockade.ok(&["stop", "w", &stopped]);
    wait_for("its retention has run out", || {
        !stockade.query("SELECT id FROM operations WHERE kind = 'retention'").is_empty()
    });
    let listed = |options: &[&str]| -> Vec<Value> {
        stockade.json(&[&["prune"], options].concat())["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].clone())
            .collect()
    };
    assert_eq!(listed(&["--dry-run"]), [json!(stopped)]);
    assert!(listed(&["--yes", "--older-than", "1h"]).is_empty());
    assert!(stockade.refused(&["prune"]).contains("--yes"));
    assert_eq!(stockade.ids().len(), 4);
    assert_eq!(listed(&["--yes"]), [json!(stopped)]);
    assert_eq!(stockade.ids()[1..], [running, paused]);
    assert_eq!(stockade.stdout("w", "cat result"), "work\n");
}
