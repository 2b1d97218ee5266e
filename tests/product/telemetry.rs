//! Metrics and traces.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

#[test]
fn metrics_pass_prometheus_own_parser_and_show_a_key_its_project_only() {
    need!(clients().is_some(), NO_CLIENTS);
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    for command in ["true", "true", "false"] {
        stockade.sh(&id, command);
    }
    stockade.usage(&id);
    std::fs::write(stockade.path("metrics"), stockade.request("GET", "//metrics", "").body).unwrap();
    let parse = "
from prometheus_client.parser import text_string_to_metric_families as families
for family in families(open('metrics').read()):
    assert family.type != 'unknown' and family.documentation
    for it in family.samples: print(it.name, *it.labels.values(), it.value)";
    let samples = success(stockade.python("newest").args(["-c", parse]).output().unwrap());
    for sample in [
        "stockade_operations_total default exec ok 2",
        "stockade_operations_total default exec exit_nonzero 1",
        "stockade_operation_duration_seconds_bucket default exec +Inf 3",
        "stockade_sandboxes default running 1",
        "stockade_commands_total default 3",
        "stockade_audit_writable 1",
    ] {
        assert!(samples.lines().any(|line| line.trim_end_matches(".0") == sample), "{sample}: {samples}");
    }
    let other = stockade.request_with(&stockade.key_header(&["--project", "p"]), "GET", "//metrics", "");
    assert!(other.status == 200 && !text(&other.body).contains("default"));
    stockade.request_with("Authorization: Bearer no", "GET", "//metrics", "").error(401, "unauthenticated");
}

#[test]
fn spans_continue_the_callers_trace_and_so_can_the_command() {
    in_own_namespaces(|| {
        let (stockade, site) =
            Site::with_server("[telemetry]\nendpoint = 'https://b.test/echo'\nheaders.x-team = 'ours'");
        let [trace, unsampled, parent] = ["ab".repeat(16), "cd".repeat(16), "12".repeat(8)];
        let run = |header: String| {
            success(stockade.command(&["run", "-c", "echo $TRACEPARENT"]).env("TRACEPARENT", header).output().unwrap())
        };
        let inside = run(format!("00-{trace}-{parent}-01"));
        assert!(run(format!("00-{unsampled}-{parent}-00")).ends_with("-00\n"));
        assert_eq!(run("nonsense".into()), "\n");
        assert_eq!(stockade.records(&["--kind", "exec"])[0]["trace_id"], trace);
        stockade.end_server(Signal::TERM);

        let mut spans = Vec::new();
        for request in site.requests() {
            assert_eq!([&request["url"], &request["headers"]["x-team"]], ["/echo/v1/traces", "ours"]);
            let body: Value = serde_json::from_str(request["body"].as_str().unwrap()).unwrap();
            spans.extend(body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
        }
        let (ours, roots): (Vec<_>, Vec<_>) = spans.iter().partition(|span| span["traceId"] == trace);
        assert_eq!(Value::from_iter(ours.iter().map(|it| it["name"].clone())), json!(["create", "exec", "delete"]));
        assert!(ours.iter().all(|it| it["parentSpanId"] == parent) && roots.iter().all(|it| it["parentSpanId"] == ""));
        assert_eq!((inside, roots.len()), (format!("00-{trace}-{}-01\n", ours[1]["spanId"].as_str().unwrap()), 3));
    });
}
