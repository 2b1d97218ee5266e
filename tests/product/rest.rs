//! The REST API's shapes and guarantees.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn a_sandbox_is_created_described_and_deleted() {
    let stockade = Stockade::running();
    let sandbox = stockade.request("POST", "/sandboxes", r#"{"labels": {"team": "a"}, "task": "t1"}"#).expect(201);
    let id = sandbox["id"].as_str().unwrap();
    assert_eq!(
        [&sandbox["state"], &sandbox["tier"], &sandbox["template"], &sandbox["task"]],
        ["running", "container", "host", "t1"]
    );
    assert_eq!(sandbox["limits"], json!({ "cpus": 2.0, "memory_mib": 2048, "disk_mib": 10240, "pids": 1024 }));
    assert!(sandbox["expires_at"].as_str() > sandbox["created_at"].as_str());
    let mut found = stockade.request("GET", &format!("/sandboxes/{}", &id[..5]), "").expect(200);
    let mut page = stockade.request("GET", "/sandboxes", "").expect(200);
    assert!(found["disk_used_bytes"].take().is_u64() && page["items"][0]["disk_used_bytes"].take().is_u64());
    assert_eq!((&found, page), (&sandbox, json!({ "items": [sandbox], "next": null })));

    let nap = unique_sleep();
    stockade.stdout(id, &format!("setsid sleep {nap} &"));
    stockade.request("DELETE", &format!("/sandboxes/{id}"), "").expect(204);
    assert!(processes_with(&nap).is_empty() && stockade.instances().is_empty());
    stockade.request("DELETE", &format!("/sandboxes/{id}"), "").error(404, "sandbox_not_found");
}

#[test]
fn a_plain_success_has_exactly_four_keys() {
    let stockade = Stockade::running();
    let body = text(&stockade.request("POST", "/run", r#"{"command": "cat", "stdin": "hi\n"}"#).body);
    let duration = body.strip_prefix(r#"{"exit_code":0,"stdout":"hi\n","stderr":"","duration_ms":"#).unwrap();
    assert!(duration.strip_suffix('}').unwrap().parse::<u64>().is_ok(), "{body}");
    assert!(stockade.instances().is_empty());
}

#[test]
fn long_output_keeps_its_head_and_tail() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let result = stockade.sh(&id, "seq 1000000");
    let stdout = result["stdout"].as_str().unwrap();
    assert!(stdout.starts_with("1\n2\n") && stdout.ends_with("999999\n1000000\n") && stdout.len() < 17_000);
    assert!(stdout.contains(&format!("\n[{} bytes left out]\n", result["truncated"])) && result["process"].is_string());
    let colour = r"printf '\033[1mx\r'";
    assert_eq!(stockade.exec(&id, json!({ "command": colour, "raw": true }))["stdout"], "\x1b[1mx\r");
}

#[test]
fn a_stream_takes_input_and_signals() {
    let stockade = Stockade::running();
    let mut events = stockade.lines("POST", "/run/stream", r#"{"argv": ["cat"], "open_stdin": true}"#);
    let mut next = || events.next();
    let started = next();
    let process = format!(
        "/sandboxes/{}/processes/{}",
        started["sandbox"].as_str().unwrap(),
        started["process"].as_str().unwrap()
    );
    stockade.request("POST", &format!("{process}/stdin"), "hi").expect(204);
    assert_eq!(next(), json!({ "type": "stdout", "data": "aGk=", "next": 2 }));
    stockade.request("POST", &format!("{process}0/signal"), r#"{"signal": 15}"#).error(404, "process_not_found");
    // The sandbox may be gone before this is answered.
    stockade.request("POST", &format!("{process}/signal"), r#"{"signal": 15}"#);
    let exit = next();
    assert_eq!([&exit["type"], &exit["exit_code"], &exit["signal"]], [&json!("exit"), &json!(143), &json!(15)]);
}

#[test]
fn names_are_unique_and_reuse_is_atomic() {
    let stockade = Stockade::running();
    let ids: BTreeSet<String> = BTreeSet::from_iter(at_once(12, |_| {
        let sandbox = stockade.request("POST", "/sandboxes", r#"{"name": "shared", "reuse": true}"#).expect(201);
        assert_eq!(sandbox["state"], "running");
        sandbox["id"].to_string()
    }));
    assert_eq!((ids.len(), stockade.instances().len()), (1, 1));
    stockade.request("POST", "/sandboxes", r#"{"name": "shared"}"#).error(409, "name_taken");
    // A name wins over an id that it is a prefix of.
    let other = stockade.create(&[]);
    let named = stockade.create(&["--name", &other[..6]]);
    assert_eq!(stockade.inspect(&other[..6])["id"], named);
}

#[test]
fn a_repeated_idempotency_key_gives_the_same_sandbox() {
    let stockade = Stockade::running();
    let create = |body| stockade.request_with("Idempotency-Key: k1", "POST", "/sandboxes", body);
    let ids = BTreeSet::from_iter(at_once(8, |_| create(r#"{"ttl_s": 600}"#).expect(201)["id"].to_string()));
    assert_eq!((ids.len(), stockade.ids().len()), (1, 1));
    create("{}").error(409, "idempotency_conflict");
}

#[test]
fn a_burst_is_queued_and_a_full_server_says_so() {
    let stockade = Stockade::with_config("pool = 2\nmax_sandboxes = 40");
    let responses = at_once(45, |_| stockade.request("POST", "/sandboxes", ""));
    let (created, refused): (Vec<_>, Vec<_>) = responses.into_iter().partition(|response| response.status == 201);
    assert_eq!((created.len(), refused.len()), (40, 5));
    assert!(
        refused[0].error(429, "server_full").contains("max_sandboxes") && refused[0].headers.contains("retry-after: 1")
    );

    let (mut listed, mut query) = (Vec::new(), Some(String::new()));
    while let Some(after) = query {
        let page = stockade.request("GET", &format!("/sandboxes?limit=7{after}"), "").expect(200);
        listed.extend(page["items"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()));
        query =
            page["next"].as_str().map(|next| format!("&after={}", next.replace('.', ["%2E", "."][listed.len() % 2])));
    }
    assert_eq!((listed.len(), &listed), (40, &stockade.ids()));
    let shared =
        listed.iter().map(|id| &id[..1]).find(|first| listed.iter().filter(|id| id.starts_with(first)).count() > 1);
    stockade.request("GET", &format!("/sandboxes/{}", shared.unwrap()), "").error(400, "ambiguous_id");
    stockade.ok(&["rm", &listed[0]]);
    stockade.create(&[]);
}

#[test]
fn the_openapi_document_matches_the_routes() {
    let stockade = Stockade::running();
    let document = stockade.request("GET", "//openapi.json", "").expect(200);
    let mut operations = 0;
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys() {
            let path = format!("/{}", path.replace(['{', '}'], ""));
            stockade
                .request_with("Authorization: Bearer no", &method.to_uppercase(), &path, "")
                .error(401, "unauthenticated");
            operations += 1;
        }
    }
    assert_eq!(operations, 94);
    for reference in document.to_string().split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
    let schemas = &document["components"]["schemas"];
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    assert!(keys(&stockade.inspect(&stockade.create(&[]))).is_subset(&keys(&schemas["Sandbox"]["properties"])));
    assert_eq!(schemas["RunRequest"]["additionalProperties"], false);
}

#[test]
fn each_operation_is_recorded_and_logged_without_its_secrets() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--env", "TOKEN=planted"]);
    stockade.sh(&id, "exit 3 # planted");
    stockade.request("GET", &format!("/sandboxes/{id}/files?path=/missing"), "").expect(404);
    stockade.ok(&["rm", &id]);
    let recorded = stockade
        .query("SELECT kind || ' ' || actor || ' ' || sandbox || ' ' || outcome FROM operations ORDER BY rowid");
    let expected = [("create", "ok"), ("exec", "exit 3"), ("read_file", "path_not_found"), ("delete", "ok")];
    assert_eq!(recorded, expected.map(|(kind, outcome)| format!("{kind} admin {id} {outcome}")));
    let log = std::fs::read_to_string(stockade.data().join("server.log")).unwrap();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().filter(|event| event["sandbox"] == id).count(), 4);
    assert!(!log.contains("planted"));
}
