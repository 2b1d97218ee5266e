//! Budgets stop work, keep files, and say which they are.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// A second of running costs two dollars.
const RATES: &str = "[rates]\ncpu_provisioned_hour = 3600\n";

#[test]
fn reaching_a_tasks_spend_stops_all_its_sandboxes_and_keeps_their_files() {
    let stockade = Stockade::with_config(&format!("pool = 0\n{RATES}"));
    let [idle, other] = ["t", "u"].map(|task| stockade.create(&["--task", task]));
    let marker = unique_sleep();
    let work = json!({ "task": "t", "command": format!("echo kept > note; echo ready; sleep {marker}") });
    let mut run = stockade.lines("POST", "/run/stream", &work.to_string());
    let (id, _) = (run.next()["sandbox"].as_str().unwrap().to_owned(), run.next());
    let spent = stockade.json(&["cost", "--task", "t"])["total"]["total_usd"].as_f64().unwrap();
    stockade.ok(&["budget", "set", "task", "t", "--spend-usd", &(spent + 2.0).to_string()]);

    let error = run.next()["error"].take();
    assert_eq!(error["code"], "budget_exceeded");
    assert!(
        ["task `t`", "spend_usd", &id].iter().all(|part| error["message"].as_str().unwrap().contains(part)),
        "{error}"
    );
    assert!(processes_with(&marker).is_empty());
    wait_for("the other is stopped too", || stockade.inspect(&idle)["budget_reached"].is_string());
    stockade.end_server(Signal::TERM);
    assert_eq!([&id, &idle, &other].map(|id| stockade.inspect(id)["state"].take()), ["stopped", "stopped", "running"]);
    assert_eq!(stockade.ok(&["file", "read", &id, "note"]), "kept\n");
    for refused in [&["exec", &id, "--", "true"][..], &["resume", &idle], &["create", "--task", "t"], &["fork", &id]] {
        assert!(stockade.refused(refused).contains("budget set task t"));
    }
    assert!(
        stockade.records(&["--sandbox", &id, "--kind", "budget"])[0]["detail"]["reason"]
            .to_string()
            .contains("spend_usd")
    );
    assert!(stockade.ok(&["budget", "ls"]).contains("is spent"));

    stockade.ok(&["budget", "set", "task", "t", "--spend-usd", "100000"]);
    assert_eq!(stockade.stdout(&id, "cat note"), "kept\n");
    assert!(stockade.inspect(&id)["budget_reached"].is_null());
    stockade.ok(&["task", "finish", "t", "--outcome", "fail", "--outside-usd", "100000"]);
    wait_for("outside spend has stopped it again", || stockade.inspect(&id)["state"] == "stopped");
}

#[test]
fn tokens_stop_a_sandbox_and_so_does_a_model_that_has_no_rate() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("[rates.models]\n'known*' = { input = 1000, output = 2000 }");
        let usage = json!({ "input_tokens": 400, "output_tokens": 100 });
        for model in ["known-1", "novel"] {
            stockade.put_reply(&format!("{model}/messages"), json!({ "model": model, "usage": usage }));
        }
        for (limit, model, says) in [
            ("tokens = 1200", "known-1", "`tokens` allows 1200, and 1500"),
            ("spend_usd = 1.5", "known-1", "1.8000 is spent"),
            ("spend_usd = 1.5", "novel", "lack the model `novel`"),
        ] {
            let id = stockade
                .create_under(&format!("limits.{limit}\nnetwork = [{{ host = 'a.test', methods = ['POST'] }}]"), &[]);
            let calls = |count| {
                format!("for _ in $(seq {count}); do curl -s -d x https://a.test/{model}/messages; done; sleep 600")
            };
            let error = stockade.refused(&["exec", &id, "-c", &calls(if model == "novel" { 1 } else { 3 })]);
            assert!(error.contains(says) && !site.lines().is_empty(), "{error}");
            stockade.request("DELETE", &format!("/budgets/sandbox/{id}"), "").error(404, "not_found");
            stockade.ok(&["policy", "apply", &id, "--allow", "b.test"]);
            assert!(stockade.refused(&["exec", &id, "--", "true"]).contains(says));
        }
        let report = stockade.json(&["cost"]);
        near(&report["total"]["tokens_usd"], 3.6, 1e-9);
        assert_eq!(report["unpriced_models"], json!(["novel"]));
    });
}

#[test]
fn commands_and_sandboxes_are_held_exactly_and_a_key_cannot_lift_the_administrators() {
    let stockade = Stockade::running();
    let key = stockade.key_header(&["--project", "p"]);
    let call = |method, path: &str, body: &str| stockade.request_with(&key, method, path, body);
    stockade.ok(&["budget", "set", "project", "p", "--commands", "5", "--sandboxes", "2"]);
    call("PUT", "/budgets/project/p", r#"{"commands": 99, "sandboxes": 99}"#).expect(200);
    call("DELETE", "/budgets/project/p", "").expect(204);
    call("DELETE", "/budgets/project/p", "").error(404, "not_found");
    call("PUT", "/budgets/project/default", r#"{"commands": 0}"#).error(403, "forbidden");

    let at_once = |path: &dyn Fn(usize) -> (String, String)| {
        let requests: Vec<_> = (0..8).map(path).collect();
        let mut statuses = std::thread::scope(|scope| {
            let threads: Vec<_> =
                requests.iter().map(|(path, body)| scope.spawn(|| call("POST", path, body).status)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        statuses.sort();
        statuses
    };
    call("POST", "/sandboxes", r#"{"name": "s"}"#).expect(201);
    assert_eq!(at_once(&|_| ("/sandboxes".into(), "{}".into())), [201, 402, 402, 402, 402, 402, 402, 402]);
    assert_eq!(
        at_once(&|n| ("/sandboxes/s/exec".into(), format!(r#"{{"command": "touch ran{n}"}}"#))),
        [200, 200, 200, 200, 200, 402, 402, 402]
    );
    assert_eq!(
        call("GET", "/sandboxes/s/files/list?path=.&glob=ran*", "").expect(200)["items"].as_array().unwrap().len(),
        5
    );
    call("POST", "/sandboxes/s/stop", "").expect(200);
    call("POST", "/sandboxes", "").expect(201);
    assert!(call("POST", "/sandboxes/s/resume", "").error(402, "budget_exceeded").contains("`sandboxes` allows 2"));
}

#[test]
fn a_spend_limit_needs_a_rate_to_apply() {
    let stockade = Stockade::with_config(&format!("pool = 0\n{RATES}"));
    let id = stockade.create_under("limits.spend_usd = 100000", &["--name", "s"]);
    stockade.end_server(Signal::TERM);
    stockade.configure("pool = 0\nrates.gpu_hour = 0");
    assert!(stockade.refused(&["exec", &id, "--", "true"]).contains("no [rates]"));
    stockade.request("PUT", "/budgets/task/t", r#"{"spend_usd": 1}"#).error(400, "unenforceable_limit");
    for body in ["{}", r#"{"spend_usd": -1}"#] {
        stockade.request("PUT", "/budgets/task/t", body).error(400, "invalid_limit");
    }
    stockade.end_server(Signal::TERM);
    stockade.configure("rates.gpu_hour = -1");
    assert!(stockade.refused(&["ls"]).contains("US dollars"));
    stockade.configure("pool = 0");
}
