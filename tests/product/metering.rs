//! What sandboxes use, against the kernel's own counts.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const BURN: &str = "import time\nwhile time.process_time() < 1: pass\nprint(time.process_time())";

fn number(usage: &Value, key: &str) -> f64 {
    usage[key].as_f64().unwrap()
}

#[test]
fn cpu_time_is_the_kernels_across_a_killed_server_and_a_stop() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let burn = || stockade.ok(&["exec", &id, "--", "python3", "-c", BURN]).trim().parse::<f64>().unwrap();
    let mut spent = number(&stockade.usage(&id), "cpu_active_s") + burn();
    let marker = unique_sleep();
    let process = stockade.ok(&["exec", "--detach", &id, "--", "python3", "-c", BURN, &marker]);
    stockade.end_server(Signal::KILL);
    wait_for("it has ended with no server", || processes_with(&marker).is_empty());
    spent += stockade.ok(&["logs", &id, process.trim()]).trim().parse::<f64>().unwrap();
    stockade.ok(&["stop", &id]);
    spent += burn();
    stockade.ok(&["rm", &id]);
    stockade.end_server(Signal::TERM);
    near(&stockade.usage(&id)["cpu_active_s"], spent, 0.05);
    assert_eq!(stockade.records(&["--kind", "usage"])[0]["detail"]["commands"], 3);
}

#[test]
fn memory_disk_snapshots_and_states_are_counted_over_time() {
    let stockade = Stockade::running();
    let (began, id) = (Instant::now(), stockade.create(&[]));
    stockade.detach(&id, "head -c 64M /dev/urandom > f; sync f; exec python3 -c 'import time; a = b\"x\" * (256 << 20); open(\"held\", \"w\"); time.sleep(600)'");
    stockade.stdout(&id, "until [ -e held ]; do sleep 0.05; done");
    stockade.ok(&["snapshot", "create", &id, "--name", "kept"]);
    // Over a stretch in one state: each key's growth for a second of it.
    let rates = |state: &str| {
        let before = stockade.usage(&id);
        std::thread::sleep(Duration::from_millis(500));
        let after = stockade.usage(&id);
        let seconds = number(&after, state) - number(&before, state);
        move |key: &str| json!((number(&after, key) - number(&before, key)) / seconds)
    };
    let rate = rates("running_s");
    near(&rate("cpu_provisioned_s"), 2.0, 0.001);
    near(&rate("memory_provisioned_gib_s"), 2.0, 0.001);
    assert!(rate("memory_used_gib_s").as_f64() >= Some(0.25));
    if let Some(bytes) = kernel_memory(&stockade) {
        near(&rate("memory_used_gib_s"), bytes / f64::from(1 << 30), 0.05);
    }
    wait_for("there is a plot", || stockade.json(&["usage", &id])["recent_memory_mib"][0].as_f64() > Some(256.0));

    stockade.ok(&["pause", &id]);
    let rate = rates("paused_s");
    assert!(rate("cpu_provisioned_s") == 0.0 && rate("memory_used_gib_s").as_f64() >= Some(0.25));
    stockade.ok(&["stop", &id]);
    stockade.end_server(Signal::TERM);
    let disk = number(&stockade.inspect(&id), "disk_used_bytes") / f64::from(1 << 30);
    wait_for("its disk is measured", || (rates("stopped_s")("disk_gib_s").as_f64().unwrap() / disk - 1.0).abs() < 0.05);
    let (rate, snapshot) = (rates("stopped_s"), number(&stockade.json(&["snapshot", "ls"])["items"][0], "size_bytes"));
    near(&rate("snapshot_gib_s"), snapshot / f64::from(1 << 30), 0.001);
    assert_eq!([rate("memory_used_gib_s"), rate("running_s")], [0.0, 0.0]);

    let (least, usage) = (began.elapsed(), stockade.usage(&id));
    let lived: f64 = ["creating_s", "running_s", "paused_s", "stopped_s"].iter().map(|key| number(&usage, key)).sum();
    assert!(lived <= began.elapsed().as_secs_f64() + 0.01 && lived > least.as_secs_f64() / 2.0, "{usage}");
}

/// Of the only sandbox's cgroup, if it has one.
fn kernel_memory(stockade: &Stockade) -> Option<f64> {
    let groups = std::fs::read_to_string(format!("/proc/{}/cgroup", stockade.agent_pid())).unwrap();
    let name = groups.split(['/', '\n']).find(|it| it.strip_prefix("stockade-").is_some_and(|id| id.len() == 16))?;
    let script =
        r#"find /sys/fs/cgroup -path "*/$0/memory.usage_in_bytes" -o -path "*/$0/memory.current" 2>&- | xargs cat"#;
    Some(success(stockade.program("sh").args(["-c", script, name]).output().unwrap()).trim().parse().unwrap())
}

#[test]
fn a_sandbox_that_died_with_no_server_did_not_run_until_the_next() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--name", "s"]);
    let (before, began) = (number(&stockade.usage(&id), "running_s"), Instant::now());
    stockade.end_server(Signal::KILL);
    let (served, agent) = (began.elapsed().as_secs_f64(), stockade.agent_pid());
    signal(agent, Signal::KILL);
    std::thread::sleep(Duration::from_secs(2));
    let usage = stockade.usage(&id);
    assert!(number(&usage, "running_s") < before + served + 1.0 && number(&usage, "stopped_s") >= 2.0, "{usage}");
}

#[test]
fn traffic_and_the_tokens_of_plain_and_streamed_replies_are_counted() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let _site = Site::start(&stockade);
        stockade.configure(&SITE_CONFIG.replace("six.test=::1", "api.openai.com=127.0.0.1"));
        stockade.set_secret("s", "a-secret-value", &["--host", "a.test", "--env", "S"]);
        let events = |all: &[Value]| all.iter().map(|it| format!("event: e\ndata: {it}\n\n")).collect::<String>();
        let chat =
            json!({ "prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": { "cached_tokens": 30 } });
        let opening = json!({ "input_tokens": 10, "cache_creation_input_tokens": 5, "output_tokens": 1 });
        let start = |model| json!({ "type": "message_start", "message": { "model": model, "usage": opening } });
        let piece = json!({ "delta": { "text": "x".repeat(40) } });
        stockade.put_reply("v1/chat/completions", json!({ "model": "gpt", "usage": chat }));
        stockade.put_reply(
            "streamed/chat/completions",
            events(&[json!({ "model": "gpt", "usage": null }), json!({ "usage": chat })]),
        );
        stockade
            .put_reply("v1/messages", json!({ "model": "claude", "usage": { "input_tokens": 1, "output_tokens": 2 } }));
        stockade.put_reply(
            "streamed/messages",
            events(&[start("claude"), piece.clone(), json!({ "usage": { "output_tokens": 7 } })]),
        );
        stockade.put_reply("streamed/cut/messages", events(&[start("cut"), piece]));
        stockade.put_reply("chat/messages", json!({ "text": "no model wrote this" }));
        stockade.put_reply("large", "x".repeat(1 << 20));

        let id = stockade.create(&["--allow", "api.openai.com", "--secret", "s"]);
        let calls = "curl -sf -d {} https://api.openai.com/{v1,streamed}/chat/completions
            curl -sf -d {} --http1.1 https://a.test/{v1,streamed,streamed/cut,chat}/messages";
        assert!(stockade.stdout(&id, &calls.replace("{}", "'{}'")).contains("no model wrote this"));
        let tokens = |[input, cache_read, cache_write, output, estimated_replies]: [u64; 5]| json!({ "input": input, "cache_read": cache_read, "cache_write": cache_write, "output": output, "estimated_replies": estimated_replies });
        let expected = json!({ "gpt": tokens([140, 60, 0, 40, 0]), "claude": tokens([11, 0, 5, 9, 0]), "cut": tokens([10, 0, 5, 10, 1]) });
        wait_for("the cut stream is estimated", || stockade.usage(&id)["tokens"]["cut"]["estimated_replies"] == 1);
        assert_eq!(stockade.usage(&id)["tokens"], expected);

        stockade.stdout(&id, "curl -so large https://a.test/large; curl -s -T large https://a.test/page");
        stockade.ok(&["rm", &id]);
        let total = &stockade.records(&["--kind", "usage"])[0]["detail"];
        for key in ["sent_bytes", "received_bytes"] {
            near(&total[key], f64::from(1 << 20), 0.05);
        }
    });
}
