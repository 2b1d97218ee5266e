//! Bad input gets a clear error with a hint, and leaves nothing behind.

use std::fs;

use serde_json::json;

use crate::harness::*;

#[test]
fn bad_requests_are_explained_and_leave_nothing() {
    let stockade = Stockade::running();
    let long_argument = json!({ "argv": ["echo", "x".repeat(200_000)] }).to_string();
    let deep = format!(r#"{{"env": {}"#, "[".repeat(100_000));
    let oversized = json!({ "command": "cat", "stdin": "x".repeat(9 << 20) }).to_string();
    for (path, body, status, code, mention) in [
        ("/sandboxes", "{", 400, "invalid_json", "line 1"),
        ("/sandboxes", "[]", 400, "invalid_json", "object"),
        ("/sandboxes", "{} {}", 400, "invalid_json", "trailing"),
        ("/sandboxes", &deep, 400, "invalid_json", "64"),
        ("/sandboxes", r#"{"tempalte": "host"}"#, 400, "unknown_field", "`template`"),
        ("/sandboxes", r#"{"template": "hots"}"#, 400, "unknown_template", "`host`"),
        ("/sandboxes", r#"{"tier": "isolate"}"#, 400, "unsupported", "container"),
        ("/sandboxes", r#"{"name": "../x"}"#, 400, "invalid_request", "name"),
        ("/sandboxes", r#"{"reuse": true}"#, 400, "invalid_request", "`name`"),
        ("/sandboxes", r#"{"env": {"A=B": ""}}"#, 400, "invalid_request", "variable"),
        ("/sandboxes", r#"{"workspace": "abc"}"#, 404, "workspace_not_found", "upload"),
        ("/sandboxes", r#"{"limits": {"memory_mib": 999999999999}}"#, 400, "invalid_limit", "memory_mib"),
        ("/sandboxes", r#"{"limits": {"disk_mib": 18446744073709551615}}"#, 400, "invalid_limit", "disk_mib"),
        ("/sandboxes", r#"{"limits": {"pids": -1}}"#, 400, "invalid_limit", "pids"),
        ("/sandboxes", r#"{"limits": {"cpus": 0}}"#, 400, "invalid_limit", "cpus"),
        ("/sandboxes", r#"{"ttl_s": 18446744073709551615}"#, 400, "invalid_limit", "ttl_s"),
        ("/run", "{}", 400, "invalid_request", "argv"),
        ("/run", r#"{"argv": []}"#, 400, "invalid_request", "program"),
        ("/run", r#"{"command": "a", "argv": ["a"]}"#, 400, "invalid_request", "exactly one"),
        ("/run", r#"{"command": "a\u0000"}"#, 400, "invalid_request", "zero byte"),
        ("/run", r#"{"command": "a", "timeout_s": 1e300}"#, 400, "invalid_limit", "timeout_s"),
        ("/run", r#"{"command": "a", "cwd": "/missing"}"#, 404, "path_not_found", "/missing"),
        ("/run", r#"{"command": "a", "user": "ghost"}"#, 400, "unknown_user", "ghost"),
        ("/run", &long_argument, 413, "too_large", "argv"),
        ("/run", &oversized, 413, "too_large", "8 MiB"),
        ("/workspaces", &"not a tar".repeat(100), 400, "invalid_request", "tar"),
        ("/sandboxes/nope/exec", r#"{"command": "a"}"#, 404, "sandbox_not_found", "nope"),
        ("/nothing", "{}", 404, "not_found", "openapi.json"),
        ("//healthz", "{}", 405, "method_not_allowed", "POST"),
    ] {
        let said = stockade.request("POST", path, body).error(status, code);
        assert!(said.contains(mention) && said.len() < 600, "{body:.80}: {said}");
    }
    stockade.request_with("Transfer-Encoding: chunked", "POST", "/run", &oversized).error(413, "too_large");
    assert!(stockade.instances().is_empty() && stockade.query("SELECT id FROM sandboxes").is_empty());
}

#[test]
fn bad_arguments_are_explained() {
    let stockade = Stockade::running();
    for (arguments, mention) in [
        (&["run", "--memory", "lots", "--", "true"][..], "512M"),
        (&["run", "--memory", "900t", "--", "true"], "hint: this server takes"),
        (&["run", "--cpus", "inf", "--", "true"], "number"),
        (&["run", "--timeout", "soon", "--", "true"], "5m"),
        (&["run", "--env", "A", "--", "true"], "KEY=VALUE"),
        (&["run", "--workspace", "missing", "--", "true"], "missing"),
        (&["run", "--tempate", "host", "--", "true"], "--template"),
        (&["exec", "a/../b", "--", "true"], "no sandbox `a/../b`"),
        (&["serve", "--config", "missing.toml"], "missing.toml"),
    ] {
        let said = stockade.refused(arguments);
        assert!(said.contains(mention), "{said}");
    }
    assert!(stockade.instances().is_empty());
}

#[test]
fn a_full_data_disk_refuses_new_work_and_allows_deleting() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        stockade.put_data_on_a_disk_of(64);
        stockade.configure("pool = 0");
        let id = stockade.create(&[]);
        // Bounded by its own length as well as by the filesystem's size.
        let fill = stockade.data().join("fill");
        assert!(fs::write(&fill, vec![1; 80 << 20]).is_err());

        for _ in 0..30 {
            stockade.request("POST", "/sandboxes", "").error(507, "data_disk_full");
        }
        assert!(stockade.refused(&["run", "--", "true"]).contains("free space"));
        assert_eq!((stockade.ids(), stockade.instances().len()), (vec![id.clone()], 1));
        stockade.end_server(rustix::process::Signal::KILL);
        stockade.ok(&["rm", &id]);
        assert!(stockade.instances().is_empty());
        fs::remove_file(fill).unwrap();
        assert_eq!(stockade.ok(&["run", "--", "echo", "ok"]), "ok\n");
    });
}
