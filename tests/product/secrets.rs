//! Secrets that a sandbox uses without seeing them.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const VALUE: &str = "tok/en+\"7f3a9c1e5b";
/// A part that every form of it but base64 has.
const TELLTALE: &str = "7f3a9c1e5b";

#[test]
fn a_value_goes_only_into_its_field_for_its_host_over_verified_tls() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", VALUE, &["--host", "A.test", "--env", "S"]);
        stockade.set_secret("h", "header-value", &["--host", "a.test", "--env", "H", "--header", "X-Api-Key"]);
        stockade.set_secret("q", "a&b c", &["--host", "a.test", "--env", "Q", "--query", "key"]);
        // A rule alone does not bind a secret to a host.
        let policy = "network = [{ host = '*.test', ports = [80, 443, 9443], secret = 's' }]";
        let id = stockade.create_under(policy, &["--secret", "h", "--secret", "q"]);
        let send = |origin: &str| {
            let fields = r#"-H "Authorization: Bearer $S" -H "X-Api-Key: $H" -H "X-Other: $S $H $Q" -d "$S $H $Q""#;
            stockade.sh(&id, &format!(r#"curl -s {fields} {origin}"/echo/$S?other=$Q&key=$Q&s=$S""#));
            site.requests()
        };
        for origin in ["https://a.test", "--http1.1 https://a.test"] {
            let request = &send(origin)[0];
            assert_eq!(
                [&request["headers"]["authorization"], &request["headers"]["x-api-key"]],
                [&json!(format!("Bearer {VALUE}")), &json!("header-value")]
            );
            assert!(request["url"].as_str().unwrap().contains("&key=a%26b%20c&"));
            assert_eq!(
                request.to_string().matches("stockade_placeholder_").count(),
                9 + if origin.starts_with('h') { 3 } else { 0 }
            );
        }
        for origin in ["https://b.test", "http://a.test"] {
            let request = send(origin)[0].to_string();
            assert!(![TELLTALE, "header-value", "a%26b"].iter().any(|value| request.contains(value)), "{request}");
        }
        assert!(send("https://a.test:9443").is_empty());
        stockade.stdout(&id, r#"curl -sL "https://a.test/moved?key=$Q""#);
        assert_eq!(site.lines(), ["GET /moved?key=a%26b%20c", "GET /echo?key=a%26b%20c"]);

        let repository = "git init -q private/r; cd private/r; git -c user.name=a -c user.email=a@a.test commit -qm a --allow-empty; git update-server-info";
        success(stockade.program("sh").args(["-ec", repository]).output().unwrap());
        stockade.stdout(&id, "git clone -q https://x:$S@a.test/private/r/.git");
        let basic = format!("Basic {}", base64_simd::STANDARD.encode_to_string(format!("x:{VALUE}")));
        assert_eq!(site.requests().last().unwrap()["headers"]["authorization"], basic);

        let other = stockade.create(&["--allow", "a.test"]);
        stockade.stdout(
            &other,
            &format!(
                r#"test -z "$S" && curl -s https://a.test/echo -H "Authorization: {}""#,
                stockade.stdout(&id, "echo -n $S")
            ),
        );
        assert!(!site.requests()[0].to_string().contains(TELLTALE));
    });
}

#[test]
fn an_echo_is_masked_and_the_value_is_nowhere_to_be_found() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", VALUE, &["--host", "a.test", "--env", "S"]);
        let id = stockade.create(&["--secret", "s", "--allow", "a.test:8443"]);
        for url in ["a.test/echo", "a.test/gzip", "a.test/drip", "a.test:8443/drip"] {
            let reply = stockade.stdout(
                &id,
                &format!(r#"curl -sSi --compressed https://{url} -H "Authorization: $S" | tee -a replies"#),
            );
            assert!(reply.contains("********\"") && !reply.contains("3a9c1e"), "{reply}");
            assert_eq!(site.requests()[0]["headers"]["authorization"], VALUE);
        }
        for user in ["a", "ab", "abc"] {
            let reply = stockade.stdout(&id, &format!("curl -sS https://a.test/echo -u {user}:$S"));
            assert!(
                reply.contains(&"*".repeat(20))
                    && !reply.contains(site.requests()[0]["headers"]["authorization"].as_str().unwrap())
            );
        }
        assert!(
            stockade.stdout(&id, r#"curl -s https://a.test/br -H "Authorization: $S""#).starts_with("Stockade refused")
        );
        let frames = stockade.ok(&["exec", &id, "--", "sh", "-c", r#"python3 -c "$0" $S"#, WEBSOCKET]);
        assert_eq!(frames, format!("101 {} 100000\n", "*".repeat(VALUE.len())));

        let shown = [
            &["secret", "ls"][..],
            &["secret", "ls", "--json"],
            &["inspect", &id],
            &["policy", "suggest", &id],
            &["exec", &id, "env"],
        ];
        assert!(!shown.map(|arguments| stockade.ok(arguments)).concat().contains(TELLTALE));
        // The sandbox's files, its output, the database and the log. A disk's image is read only where it has data.
        let search = "import os, sys\nfor folder, _, names in os.walk('data'):\n for path in (f'{folder}/{n}' for n in names):\n  \
            if not os.path.isfile(path) or os.path.islink(path) or '/templates/' in path: continue\n  \
            f, at = os.open(path, os.O_RDONLY), 0\n  \
            while True:\n   \
              try: start = os.lseek(f, at, os.SEEK_DATA); at = os.lseek(f, start, os.SEEK_HOLE)\n   \
              except OSError: break\n   \
              for word in sys.argv[1:]: word.encode() in os.pread(f, at - start, start) and print(word)";
        stockade.stdout(&id, "sync replies");
        let found =
            success(stockade.program("/usr/bin/python3").args(["-c", search, TELLTALE, "x-echo"]).output().unwrap());
        assert!(found.contains("x-echo") && !found.contains(TELLTALE), "{found}");
    });
}

#[test]
fn a_live_sandbox_sees_a_secret_added_rotated_and_revoked() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let id = stockade.create(&["--allow", "a.test"]);
        stockade.set_secret("s", "value-new", &["--host", "a.test", "--env", "S"]);
        stockade.ok(&["policy", "apply", &id, "--secret", "s"]);
        let client = "import http.client as h, os, sys\nc = h.HTTPSConnection('a.test')\nfor line in sys.stdin: c.request('GET', '/echo', headers={'Authorization': os.environ['S']}); c.getresponse().read(); print(flush=True)";
        let process = stockade.ok(&["exec", "-di", &id, "--", "python3", "-c", client]);
        let seen = || {
            success(stockade.with_input(&["stdin", &id, process.trim()], b"\n"));
            let mut requests = Vec::new();
            wait_for("the request has come", || {
                !requests.is_empty() || {
                    requests = site.requests();
                    false
                }
            });
            requests[0]["headers"]["authorization"].as_str().unwrap().to_owned()
        };
        assert_eq!(seen(), "value-new");
        stockade.set_secret("s", "value-newer", &[]);
        assert_eq!(seen(), "value-newer");
        stockade.ok(&["secret", "rm", "s"]);
        assert!(seen().starts_with("stockade_placeholder_"));
    });
}

#[test]
fn a_value_outlasts_the_server_but_not_a_changed_binding_or_key() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", VALUE, &["--host", "a.test", "--env", "S"]);
        let id = stockade.create_under("network = [{ host = '*.test', secret = 's' }]", &[]);
        let send = |host: &str| stockade.stdout(&id, &format!(r#"curl -s https://{host}/echo -H "Authorization: $S""#));
        stockade.end_server(Signal::KILL);
        send("a.test");
        assert_eq!(site.requests()[0]["headers"]["authorization"], VALUE);

        let database = rusqlite::Connection::open(stockade.data().join("stockade.db")).unwrap();
        database.execute("UPDATE secrets SET binding = replace(binding, 'a.test', 'b.test')", []).unwrap();
        assert!(send("b.test").contains("set it again") && site.requests().is_empty());
        stockade.end_server(Signal::TERM);
        std::fs::rename(stockade.data().join("sealing.key"), stockade.path("kept")).unwrap();
        database.execute("UPDATE secrets SET binding = replace(binding, 'b.test', 'a.test')", []).unwrap();
        assert!(send("a.test").contains("another key") && site.requests().is_empty());
    });
}

#[test]
fn bad_secrets_and_keys_without_leave_are_refused() {
    let stockade = Stockade::running();
    for (value, options, cause) in [
        ("", &["--host", "a.test"][..], "empty"),
        ("hunter2\nx", &["--host", "a.test"], "control character"),
        ("hunter2", &[], "--host"),
        ("hunter2", &["--host", "*"], "not to `*`"),
        ("hunter2", &["--host", "*.com"], "top-level"),
        ("hunter2", &["--host", "https://me:hunter2@a.test"], "credentials"),
        ("hunter2", &["--host", "a.test", "--env", "A=hunter2"], "variable"),
        ("hunter2", &["--host", "a.test", "--header", "Host"], "header"),
    ] {
        let error = text(&stockade.with_input(&[&["secret", "set", "s"], options].concat(), value.as_bytes()).stderr);
        assert!(error.contains(cause) && !error.contains("hunter2"), "{options:?}: {error}");
    }
    assert!(stockade.refused(&["create", "--secret", "s"]).contains("secret set s"));
    assert!(stockade.refused(&["secret", "rm", "s"]).contains("no secret"));

    let body = json!({ "value": "hunter2", "hosts": ["a.test"] }).to_string();
    let (plain, keeper) =
        (stockade.key_header(&["--project", "p"]), stockade.key_header(&["--project", "p", "--allow-set-secrets"]));
    stockade.request_with(&plain, "PUT", "/secrets/s", &body).error(403, "forbidden");
    stockade.request_with(&keeper, "PUT", "/secrets/s?project=default", &body).error(403, "forbidden");
    assert!(!stockade.request_with(&keeper, "PUT", "/secrets/s", &body).expect(200).to_string().contains("hunter2"));
    stockade.request_with(&plain, "DELETE", "/secrets/s", "").error(403, "forbidden");
    stockade.request_with(&keeper, "POST", "/sandboxes", r#"{"secrets": ["s"]}"#).error(403, "policy_denied");
    stockade.request("POST", "/sandboxes", r#"{"secrets": ["s"]}"#).error(404, "secret_not_found");
    assert!(stockade.ok(&["secret", "ls", "--project", "p"]).contains("a.test"));
}
