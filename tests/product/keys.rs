//! Keys, projects and quotas.

use std::fs;

use serde_json::Value;

use crate::harness::*;

fn new_key(stockade: &Stockade, project: &str, options: &[&str]) -> String {
    stockade.ok(&[&["key", "create", "--project", project, "--allow-host-template"], options].concat()).trim().into()
}

fn bearer(key: &str) -> String {
    format!("Authorization: Bearer {key}")
}

#[test]
fn no_port_opens_without_a_key() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        assert!(stockade.refused(&["serve", "--listen", "127.0.0.1:0"]).contains("without a key"));
        let weak = stockade.command(&["serve"]).env("STOCKADE_API_KEY", "secret").output().unwrap();
        assert!(weak.status.code() == Some(125) && !text(&weak.stderr).contains("secret"));

        let listeners = || {
            ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()).concat()
        };
        let mut plain = stockade.command(&["serve"]).stderr(std::process::Stdio::null()).spawn().unwrap();
        wait_for("it serves its socket", || stockade.request("GET", "//healthz", "").status == 200);
        assert!(!listeners().contains(" 0A "));
        new_key(&stockade, "a", &[]);
        stockade.end_server(rustix::process::Signal::TERM);
        assert!(plain.wait().unwrap().success());
        // A server started on demand opens none even when there are keys.
        stockade.ok(&["ls"]);
        assert!(!listeners().contains(" 0A "));
    });
}

#[test]
fn tcp_takes_only_a_live_key() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        let url = stockade.serve();
        let get = |path: &str, header: &str| {
            Response::of(stockade.curl_url("GET", &format!("{url}{path}")).args(["-H", header]), b"")
        };
        get("/healthz", "X: y").expect(200);
        get("/openapi.json", "X: y").expect(200);
        for header in ["X: y".into(), bearer(&format!("{ADMIN_KEY}0")), bearer(""), format!("Cookie: key={ADMIN_KEY}")]
        {
            get("/api/v1/sandboxes", &header).error(401, "unauthenticated");
        }
        get("/api/v1/keys", &bearer(&ADMIN_KEY.replace("stk_", "e2b_"))).expect(200);

        let issued: Value =
            serde_json::from_str(&stockade.ok(&["key", "create", "--allow-host-template", "--json"])).unwrap();
        fs::create_dir(stockade.path("folder")).unwrap();
        fs::write(stockade.path("folder/file"), "remote\n").unwrap();
        let mut remote = stockade.command(&["run", "--workspace", "folder", "--", "cat", "file"]);
        remote.env("STOCKADE_URL", &url).env("STOCKADE_API_KEY", issued["key"].as_str().unwrap());
        assert_eq!(success(remote.output().unwrap()), "remote\n");
        stockade.ok(&["key", "rm", issued["id"].as_str().unwrap()]);
        assert!(text(&remote.output().unwrap().stderr).contains("does not know the key"));
    });
}

#[test]
fn keys_are_stored_only_as_hashes() {
    let stockade = Stockade::running();
    let key = new_key(&stockade, "a", &["--name", "reminder"]);
    stockade.request_with(&bearer(&key), "GET", "/sandboxes", "").expect(200);
    let search =
        |word: &str| stockade.program("grep").args(["-rqaD", "skip", word, "data"]).status().unwrap().success();
    assert!(search("reminder") && !search(&key[4..]));
    assert!(!stockade.ok(&["key", "ls", "--json"]).contains(&key[4..]));
    assert!(stockade.ok(&["key", "ls"]).contains("reminder"));
}

#[test]
fn a_project_neither_sees_nor_touches_another() {
    let stockade = Stockade::running();
    let [a, also_a, b] = ["a", "a", "b"].map(|project| bearer(&new_key(&stockade, project, &[])));
    let create =
        |key| stockade.request_with(key, "POST", "/sandboxes", r#"{"name": "mine", "reuse": true}"#).expect(201);
    let id = create(&a)["id"].as_str().unwrap().to_owned();
    let command = r#"{"command": "true"}"#;
    for reference in [&id, &id[..4], "mine"] {
        for (method, rest, body) in [
            ("GET", "", ""),
            ("DELETE", "", ""),
            ("POST", "/exec", command),
            ("POST", "/exec/stream", command),
            ("GET", "/files?path=/etc/passwd", ""),
            ("PUT", "/files?path=x", "x"),
            ("POST", "/processes/p/stdin", "x"),
            ("POST", "/processes/p/signal", r#"{"signal": 9}"#),
        ] {
            stockade
                .request_with(&b, method, &format!("/sandboxes/{reference}{rest}"), body)
                .error(404, "sandbox_not_found");
        }
    }
    assert_eq!(stockade.request_with(&b, "GET", "/sandboxes", "").expect(200)["items"], serde_json::json!([]));
    assert_ne!(create(&b)["id"], id);
    stockade.request_with(&also_a, "POST", &format!("/sandboxes/{id}/exec"), command).expect(200);

    let workspace = Response::of(stockade.curl("POST", "/workspaces").args(["-H", &a]), &[0; 1024]).expect(201);
    let workspace = workspace["id"].as_str().unwrap();
    stockade
        .request_with(&b, "POST", "/sandboxes", &format!(r#"{{"workspace": "{workspace}"}}"#))
        .error(404, "workspace_not_found");
    stockade.request_with(&b, "POST", &format!("/workspaces?base={workspace}"), "x").error(404, "workspace_not_found");
}

#[test]
fn a_key_has_only_what_it_was_granted() {
    let stockade = Stockade::running();
    let key = bearer(stockade.ok(&["key", "create"]).trim());
    assert!(
        stockade.request_with(&key, "POST", "/sandboxes", "").error(403, "forbidden").contains("--allow-host-template")
    );
    for (method, path) in [("POST", "/keys"), ("GET", "/keys"), ("DELETE", "/keys/x")] {
        stockade.request_with(&key, method, path, "").error(403, "forbidden");
    }
}

#[test]
fn quotas_hold_and_deleting_frees_them() {
    let stockade = Stockade::running();
    for (flag, value, name) in [
        ("--max-sandboxes", "2", "sandboxes"),
        ("--max-cpus", "5", "cpus"),
        ("--max-memory", "4g", "memory_mib"),
        ("--max-disk", "25g", "disk_mib"),
    ] {
        let key = bearer(&new_key(&stockade, name, &[flag, value]));
        let create = || stockade.request_with(&key, "POST", "/sandboxes", "");
        let responses = std::thread::scope(|scope| [(); 5].map(|()| scope.spawn(create)).map(|it| it.join().unwrap()));
        let (created, refused): (Vec<_>, Vec<_>) = responses.into_iter().partition(|response| response.status == 201);
        assert_eq!(created.len(), 2, "{name}");
        assert!(refused[0].error(429, "quota_exceeded").contains(name));
        let path = format!("/sandboxes/{}", created[0].expect(201)["id"].as_str().unwrap());
        stockade.request_with(&key, "DELETE", &path, "").expect(204);
        create().expect(201);
    }
}

#[test]
fn workspaces_together_stay_within_the_disk_quota() {
    let stockade = Stockade::with_config("pool = 0\n[limits]\ndisk = \"16M\"");
    let key = bearer(&new_key(&stockade, "a", &["--max-disk", "20M"]));
    let archive = stockade.program("sh").args(["-c", "truncate -s 12M big; tar -c big"]).output().unwrap().stdout;
    let upload = || Response::of(stockade.curl("POST", "/workspaces").args(["-H", &key]), &archive);
    let last = [(); 3].map(|()| upload().expect(201)["id"].clone())[2].clone();
    assert_eq!(fs::read_dir(stockade.data().join("workspaces/a")).unwrap().count(), 1);
    stockade.request_with(&key, "POST", "/sandboxes", &format!(r#"{{"workspace": {last}}}"#)).expect(201);
    upload().error(429, "quota_exceeded");
}
