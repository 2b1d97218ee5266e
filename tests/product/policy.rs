//! Live changes, keys' ceilings, and the parts of a policy beside the network.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_changed_policy_cuts_what_it_no_longer_allows_and_nothing_else() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let set = |rules: &str| {
            fs::write(stockade.path("p.toml"), format!("network = [{rules}]")).unwrap();
            stockade.ok(&["policy", "set", "p", "p.toml"]);
        };
        set(
            "{ host = 'a.test:443,8443' }, { host = 'b.test:443', methods = ['GET'] }, { host = 'b.test:8443', inspect = true }",
        );
        let id = stockade.create(&["--policy", "p", "--allow", "six.test"]);
        let streams = ["a.test", "a.test:8443", "b.test", "b.test:8443", "six.test"]
            .map(|host| stockade.detach(&id, &format!("curl -sN https://{host}/stream")));
        for process in &streams {
            wait_for("it has begun", || stockade.ok(&["logs", &id, process]) == "first\n");
        }
        set(
            "{ host = 'a.test:8443', inspect = true }, { host = 'b.test:443', paths = ['/page'] }, { host = 'b.test:8443', methods = ['GET'] }",
        );
        let is_whole = |process: &String| stockade.output(&["wait", &id, process]).status.success();
        assert!(!streams[..3].iter().any(is_whole));
        stockade.stdout(&id, "curl -sS https://six.test/release");
        assert!(streams[3..].iter().all(is_whole));

        stockade.end_server(Signal::KILL);
        stockade.ok(&["policy", "rm", "p"]);
        assert_eq!(stockade.stdout(&id, "curl -s https://b.test/page; ! curl -s https://a.test/page"), "hello\n");
        stockade.ok(&["policy", "apply", &id, "--allow", "a.test"]);
        assert_eq!(stockade.stdout(&id, "curl -s https://a.test/page; ! curl -s https://b.test/page"), "hello\n");
        assert!(stockade.refused(&["create", "--policy", "p"]).contains("policy set p"));
    });
}

#[test]
fn no_request_or_update_gets_past_a_ceiling() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        fs::write(stockade.path("default.toml"), "network = [{ host = 'six.test' }]").unwrap();
        let ceiling = "network = [{ host = 'six.test' }, { host = 'a.test', methods = ['GET'] }]\ncommands = [{ match = 'reboot', action = 'deny' }]";
        fs::write(stockade.path("ceiling.toml"), ceiling).unwrap();
        let (key, new_key) = (
            stockade.key_header(&["--default-policy", "default.toml", "--ceiling", "ceiling.toml"]),
            stockade.key_header(&[]),
        );
        let create = |key: &str, body: Value| {
            stockade.request_with(key, "POST", "/sandboxes", &body.to_string()).expect(201)["id"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let reach = |id: &str| {
            let result = stockade.sh(
                id,
                "for host in six a b; do curl -s https://$host.test/$host; done; curl -s -d x https://a.test/a",
            );
            (site.lines().join(", "), result["denied"].clone())
        };
        assert_eq!(reach(&create(&key, json!({}))).0, "GET /six");
        assert_eq!(reach(&create(&key, json!({ "policy": "" }))).0, "");
        assert_eq!(reach(&create(&new_key, json!({ "allow": ["*"] }))).0, "");
        let id = create(&key, json!({ "allow": ["*"] }));
        let (reached, denied) = reach(&id);
        assert_eq!(
            (&*reached, &denied[0]),
            ("GET /six, GET /a", &json!({ "host": "b.test", "reason": "the key's ceiling does not allow it" }))
        );
        stockade.ok(&["policy", "apply", &id, "--allow", "*.test"]);
        assert_eq!(reach(&id).0, reached);

        let admins = stockade.create(&[]);
        stockade
            .request_with(&key, "POST", &format!("/sandboxes/{admins}/exec"), r#"{"command": "reboot"}"#)
            .error(403, "policy_denied");
        stockade.request_with(&key, "PUT", &format!("/sandboxes/{admins}/policy"), r#"{"allow": ["*"]}"#).expect(200);
        assert_eq!(reach(&admins).0, reached);
        stockade.request_with(&key, "PUT", "/policies/p", r#"{"policy": ""}"#).error(403, "forbidden");
        let asked = r#"{"allow": ["*"], "target": "https://a.test/", "method": "put"}"#;
        assert_eq!(stockade.request_with(&key, "POST", "/explain", asked).expect(200)["action"], "deny");
    });
}

#[test]
fn the_suggested_policy_allows_what_was_done_and_no_more() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", "real-value", &["--host", "a.test", "--env", "S"]);
        let id = stockade.create(&["--allow", "*.test", "--secret", "s"]);
        let work = r#"curl -s https://a.test/echo/1 -H "Authorization: $S"; curl -s -d x https://a.test/echo/2; curl -s b.test/page; curl -s b.test:81; true"#;
        stockade.stdout(&id, work);
        let done = site.requests();
        stockade.end_server(Signal::KILL);
        let policy = stockade.ok(&["policy", "suggest", &id]);
        assert!(policy.contains("# ports = [81]"), "{policy}");
        let id = stockade.create_under(&policy, &[]);
        stockade.stdout(&id, &format!("{work}; curl -s https://a.test/echo/2 https://b.test six.test; true"));
        assert_eq!(site.requests(), done);

        let explain =
            |arguments: &[&str]| stockade.output(&[&["policy", "explain", "--sandbox", &id], arguments].concat());
        let words = success(explain(&["https://A.test/echo/1?q"]));
        assert!(words.starts_with("allowed: rule") && words.contains("secret `s`"), "{words}");
        let refusal = explain(&["-X", "put", "https://a.test/echo/1"]);
        assert!(refusal.status.code() == Some(1) && text(&refusal.stdout).contains(r#"methods = ["PUT"]"#));
    });
}

#[test]
fn tiers_templates_limits_and_commands_are_held_to_it() {
    let stockade = Stockade::running();
    let create = |policy: &str, mut body: Value| {
        body["policy"] = policy.into();
        stockade.request("POST", "/sandboxes", &body.to_string())
    };
    for (policy, body) in [
        ("tiers = ['gvisor']", json!({ "tier": "container" })),
        ("tools.calculate.tier = 'isolate'", json!({ "tool": "calculate", "tier": "container" })),
        ("templates = ['python:*']", json!({})),
        ("limits.memory = '1g'", json!({ "limits": { "memory_mib": 1025 } })),
        ("limits.ttl = '1h'", json!({ "ttl_s": 3601 })),
        ("ports.public = []", json!({ "public_ports": [80] })),
    ] {
        create(policy, body).error(403, "policy_denied");
    }
    assert!(
        create("tools.calculate.tier = 'isolate'", json!({ "tool": "calculate" }))
            .error(400, "unsupported")
            .contains("isolate")
    );
    create("limits.spend_usd = 0.5", json!({})).error(400, "unenforceable_limit");
    assert!(create("\ntier = []", json!({})).error(400, "unknown_field").contains("line 2"));
    assert!(stockade.ids().is_empty());
    assert_eq!(
        create("limits.ttl = '1h'\ntools.a.tier = 'isolate'", json!({ "tool": "b" })).expect(201)["ttl_s"],
        3600
    );
    match stockade.enforces("memory_mib") {
        true => assert_eq!(create("limits.memory = '1g'", json!({})).expect(201)["limits"]["memory_mib"], 1024),
        false => drop(create("limits.memory = '1g'", json!({})).error(400, "unenforceable_limit")),
    }

    let id = stockade.create_under("[[commands]]\nmatch = 'touch *'\naction = 'deny'", &[]);
    for command in
        [&["touch", "a"][..], &["-c", "cd && X=1 /usr/bin/touch a"], &["sh", "-c", "touch a"], &["-d", "touch", "a"]]
    {
        assert!(stockade.refused(&[&["exec", &id], command].concat()).contains("command rule 1"));
    }
    assert_eq!(stockade.stdout(&id, "ls; echo touch a"), "touch a\n");
}

#[test]
fn only_exposed_ports_can_be_reached_and_closing_one_cuts_it() {
    in_own_namespaces(|| {
        let stockade = Stockade::running();
        let id = stockade.create_under("ports.exposed = [8000]", &[]);
        assert!(stockade.refused(&["url", &id, "8001"]).contains("port 8001"));
        let server = "import socket as s, time; c, _ = s.create_server(('', 8000)).accept(); c.recv(9999); c.send(b'HTTP/1.1 200 OK\\r\\n\\r\\n{}\\n'); time.sleep(600)";
        stockade.ok(&["exec", "-d", &id, "python3", "-c", server]);
        let url = stockade.ok(&["url", &id, "8000"]);
        let mut curl = stockade.curl_url("GET", url.trim()).arg("-o").arg("got").spawn().unwrap();
        wait_for("the reply has begun", || fs::read(stockade.path("got")).is_ok_and(|got| got == b"{}\n"));
        stockade.request("PUT", &format!("/sandboxes/{id}/policy"), r#"{"policy": "ports.exposed = []"}"#).expect(200);
        assert!(![Some(0), Some(28)].contains(&curl.wait().unwrap().code()));
        assert_eq!(Response::of(&mut stockade.curl_url("GET", url.trim()), b"").status, 403);
    });
}

#[test]
fn protected_paths_hold_against_root_the_files_api_and_a_restart() {
    let stockade = Stockade::running();
    let make = "mkdir -p w/fixed w/deploy/keys; cd w; echo kept > fixed/f; echo hunter2 | tee deploy/keys/k > token; ln -s fixed link";
    success(stockade.program("sh").args(["-ec", make]).output().unwrap());
    let policy = "[files]\nread_only = ['/workspace/fixed/', '/workspace/not/yet', '/etc/hosts']\nhidden = ['/workspace/deploy/keys', '/workspace/deploy/keys/k', '/workspace/token']";
    let id = stockade.create_under(policy, &["--workspace", "w", "--name", "n", "--idle", "3"]);
    let attempts = [
        "echo x > fixed/f",
        "echo x > link/f",
        "rm fixed/f",
        "touch fixed/new",
        "mv fixed other",
        "ln fixed/f hard",
        "chmod 777 fixed/f",
        "echo x >> /etc/hosts",
        "mv deploy other",
        "mv token other",
        "echo x > token",
        "mv not other",
        "touch not/yet/f",
        "rmdir not/yet",
        "umount fixed",
        "mount -o remount,rw fixed",
        "grep -rs hunter2 . /proc/self/root/workspace /proc/workspace",
    ];
    for round in 0..2 {
        for user in ["user", "root"].into_iter().filter(|user| *user == "user" || stockade.has_root_user()) {
            let script = attempts.map(|attempt| format!("({attempt}) 2>/dev/null && echo '{attempt}'")).join("\n");
            let script = format!("mv() {{ python3 -c 'import os, sys; os.rename(*sys.argv[1:])' $@; }}\n{script}");
            assert_eq!(
                stockade.exec(&id, json!({ "command": script + "\ncat fixed/f", "user": user }))["stdout"],
                "kept\n",
                "{user}"
            );
        }
        stockade.request("PUT", &format!("/sandboxes/{id}/files?path=fixed/f"), "x").error(403, "permission_denied");
        assert_eq!(stockade.request("GET", &format!("/sandboxes/{id}/files?path=token"), "").body, b"");
        stockade.stdout(&id, "touch a not/b; python3 -c 'import os; os.rename(\"a\", \"deploy/a\")'");
        wait_for("it has stopped", || round > 0 || stockade.inspect(&id)["state"] == "stopped");
    }
    stockade
        .request("PUT", &format!("/sandboxes/{id}/policy"), r#"{"policy": "files.hidden = ['/x']"}"#)
        .error(400, "invalid_request");

    let untouched = stockade.create_under(policy, &["--workspace", "w", "--idle", "1"]);
    wait_for("one that changed nothing is deleted", || !stockade.ids().contains(&untouched));
    fs::write(stockade.path("policy.toml"), "files.read_only = ['/workspace/link/f']").unwrap();
    assert!(
        stockade
            .refused(&["create", "--workspace", "w", "--policy-file", "policy.toml"])
            .contains("/workspace/link is a symlink")
    );
}
