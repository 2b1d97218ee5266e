//! Commands that outlast their clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

fn output(stockade: &Stockade, at: &str, query: &str) -> Value {
    stockade.request("GET", &format!("{at}/output?{query}"), "").expect(200)
}

#[test]
fn a_detached_command_is_listed_awaited_and_read_long_afterwards() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let process = stockade.detach(&id, "echo one; until [ -e go ]; do sleep 0.01; done; echo two >&2; exit 3");
    assert!(stockade.ok(&["ps", &id]).lines().any(|line| line.starts_with(&process) && line.contains("running")));
    assert_eq!(stockade.output(&["wait", "--timeout", "0.05", &id, &process]).status.code(), Some(124));
    stockade.stdout(&id, "touch go");
    assert_eq!(stockade.output(&["wait", &id, &process[..6]]).status.code(), Some(3));

    // Far more commands than are remembered of those whose client saw them end.
    let mut curl = stockade.curl("POST", &format!("/sandboxes/{id}/exec"));
    let url = format!("http://localhost/api/v1/sandboxes/{id}/exec");
    success(curl.args(["-d", r#"{"argv": ["true"]}"#]).args([url.as_str(); 400]).output().unwrap());
    stockade.end_server(Signal::KILL);
    let logs = stockade.output(&["logs", &id, &process]);
    assert_eq!([text(&logs.stdout), text(&logs.stderr)], ["one\n", "two\n"]);
    assert_eq!(
        (stockade.ok(&["ps", "-q", &id]), stockade.ok(&["ps", "-qa", &id]).lines().count()),
        (format!("{process}\n"), 257)
    );
    let status = stockade.request("GET", &format!("/sandboxes/{id}/processes/{process}"), "").expect(200);
    assert_eq!(
        [&status["state"], &status["exit_code"], &status["output_bytes"]],
        [&json!("exited"), &json!(3), &json!({ "stdout": 4, "stderr": 4 })]
    );
}

#[test]
fn output_and_status_outlast_a_stop() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--name", "kept", "--idle", "1"]);
    let process = stockade.detach(&id, "seq 100000; exit 5");
    for _ in 0..2 {
        wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
        assert_eq!(stockade.output(&["wait", &id, &process]).status.code(), Some(5));
        assert_eq!(stockade.sh(&id, "seq 200000 | rev")["restarted"], true);
        assert!(stockade.ok(&["logs", &id, &process]).lines().eq((1..=100_000).map(|n| n.to_string())));
    }
}

#[test]
fn a_stream_starts_at_any_offset_and_a_cut_result_is_read_through_its_handle() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let result = stockade.sh(&id, "seq 300000 | sed 's/$/漢/'");
    let (process, whole): (_, String) =
        (result["process"].as_str().unwrap(), (1..=300_000).map(|n| format!("{n}漢\n")).collect());
    for offset in [0, 1, 65_535, 65_536, 1_000_001, whole.len(), whole.len() + 9] {
        let logs = stockade.output(&["logs", "--stdout-offset", &offset.to_string(), &id, process]);
        assert!(logs.stdout == whole.as_bytes().get(offset..).unwrap_or_default(), "{offset}");
    }
    let (at, mut read) = (format!("/sandboxes/{id}/processes/{process}"), String::new());
    while read.len() < whole.len() {
        let page = output(
            &stockade,
            &at,
            &format!("raw=true&max_output_bytes=300000&length=250001&stdout_offset={}", read.len()),
        );
        read += page["stdout"].as_str().unwrap();
        assert_eq!((&page["next"]["stdout"], &page["truncated"]), (&json!(read.len()), &Value::Null));
    }
    assert!(read == whole);
}

#[test]
fn text_is_never_broken_at_a_chunks_edge() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let process = stockade.exec(&id, json!({ "argv": ["cat"], "detach": true, "open_stdin": true }));
    let at = format!("/sandboxes/{id}/processes/{}", process["process"].as_str().unwrap());
    let mut events = stockade.lines("GET", &format!("{at}/stream?text=true"), "");
    assert_eq!(events.next()["type"], "started");
    let send = |bytes: &[u8], query: &str| {
        Response::of(&mut stockade.curl("POST", &format!("{at}/stdin{query}")), bytes).expect(204)
    };
    send(b"a\xe6\xbc", "");
    assert_eq!(events.next(), json!({ "type": "stdout", "text": "a", "next": 1 }));
    assert_eq!(
        output(&stockade, &at, ""),
        json!({ "state": "running", "stdout": "a", "stderr": "", "next": { "stdout": 1, "stderr": 0 } })
    );
    send(b"\xa2\xff", "?close=true");
    assert_eq!(events.next(), json!({ "type": "stdout", "text": "漢\u{fffd}", "next": 5 }));
    assert_eq!(events.next()["exit_code"], 0);
}

#[test]
fn a_running_cat_takes_three_writes_and_a_close() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let process = stockade.ok(&["exec", "--detach", "-i", &id, "--", "cat"]).trim().to_owned();
    let mut said = String::new();
    for word in ["one\n", "two\n", "three\n"] {
        success(stockade.with_input(&["stdin", &id, &process], word.as_bytes()));
        said += word;
        wait_for("it has answered", || stockade.ok(&["logs", &id, &process]) == said);
        stockade.end_server(Signal::KILL);
    }
    stockade.ok(&["stdin", "--close", &id, &process]);
    stockade.ok(&["wait", &id, &process]);
}

#[test]
fn each_fault_of_a_process_has_its_code() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let (dead, deaf) = (stockade.detach(&id, "true"), stockade.detach(&id, "sleep 600"));
    stockade.ok(&["wait", &id, &dead]);
    for (method, path, body, status, code) in [
        ("POST", format!("{dead}/stdin"), "x", 409, "process_ended"),
        ("POST", format!("{dead}/signal"), r#"{"signal": 9}"#, 409, "process_ended"),
        ("POST", format!("{dead}/resize"), "{}", 409, "process_ended"),
        ("POST", format!("{deaf}/stdin"), "x", 409, "stdin_closed"),
        ("POST", format!("{deaf}/resize"), "{}", 400, "invalid_request"),
        ("GET", format!("{deaf}?wait_s=-1"), "", 400, "invalid_limit"),
        ("GET", "nothing/stream".into(), "", 404, "process_not_found"),
        ("GET", "a%20b".into(), "", 400, "invalid_request"),
    ] {
        stockade.request(method, &format!("/sandboxes/{id}/processes/{path}"), body).error(status, code);
    }
}

#[test]
fn kill_ends_a_detached_grandchild_even_after_the_command_has_ended() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    for (rest, code) in [("sleep 600", 137), ("true", 0)] {
        let nap = unique_sleep();
        let process = stockade.detach(&id, &format!("(setsid sleep {nap} &); {rest}"));
        wait_for("the grandchild sleeps", || processes_with(&nap).len() == 1);
        if code == 0 {
            stockade.ok(&["wait", &id, &process]);
        }
        stockade.ok(&["kill", &id, &process]);
        assert!(processes_with(&nap).is_empty());
        assert_eq!(stockade.output(&["wait", &id, &process]).status.code(), Some(code));
    }
    let process = stockade.detach(&id, "sleep 600");
    stockade.ok(&["kill", "-s", "term", &id, &process]);
    assert_eq!(stockade.output(&["wait", &id, &process]).status.code(), Some(143));
}

#[test]
fn a_gibibyte_streams_whole_in_flat_memory_and_keeps_its_head_and_tail() {
    let stockade = Stockade::running();
    need!(is_root(), "it is slow, and does not depend on who runs it");
    let id = stockade.create(&["--disk", "32M", "--memory", "32M"]);
    let memory = |key: &str| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", stockade.server_pid().unwrap())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok()).unwrap()
    };
    let (before, source) = (memory("VmRSS:"), "seq 200000000 | head -c 1G");
    let sum = |script: &str| success(stockade.program("bash").args(["-c", script]).arg(binary()).output().unwrap());
    assert_eq!(sum(&format!("$0 exec {id} -c '{source}' | cksum")), sum(&format!("{source} | cksum")));
    assert!(memory("VmHWM:") - before < 32 << 10);

    let process = stockade.ok(&["ps", "-qa", &id]);
    let logs = stockade.output(&["logs", &id, process.trim()]);
    assert_eq!((logs.stdout.len(), &logs.stdout[..4]), (64 << 20, &b"1\n2\n"[..]));
    assert!(text(&logs.stderr).contains(&format!("{} bytes", (1024 - 64) << 20)));
}

#[test]
fn the_limits_on_kept_output_hold_and_spare_the_status() {
    let stockade = Stockade::with_config("pool = 0\nmax_process_output = \"1M\"\nmax_sandbox_output = \"2M\"");
    let id = stockade.create(&[]);
    let processes: Vec<String> = (0..4)
        .map(|n| {
            let process = stockade.detach(&id, &format!("seq 1000000; echo last >&2; exit {n}"));
            assert_eq!(stockade.output(&["wait", &id, &process]).status.code(), Some(n));
            format!("/sandboxes/{id}/processes/{process}")
        })
        .collect();
    let [oldest, newest] = [0, 3].map(|n| output(&stockade, &processes[n], "raw=true&max_output_bytes=4000000"));
    assert!(
        oldest["stdout"].as_str().unwrap().len() < 10_000 && oldest["exit_code"] == 0 && oldest["stderr"] == "last\n"
    );
    let kept = newest["stdout"].as_str().unwrap();
    assert!(kept.starts_with("1\n2\n") && kept.ends_with("\n1000000\n") && (1 << 20..1_200_000).contains(&kept.len()));
    assert!(std::fs::metadata(stockade.instances()[0].join("output.spool")).unwrap().len() <= (2 << 20) + 4096);
}

#[test]
fn of_two_readers_a_stalled_one_does_not_hold_up_the_other() {
    let stockade = Stockade::with_config("pool = 0\nmax_process_output = \"4M\"");
    let id = stockade.create(&[]);
    let script = "echo ready; until [ -e go ]; do sleep 0.01; done; seq 3000000";
    let piped = |arguments: &[&str]| {
        let mut client = stockade.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        client.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
        client
    };
    let stalled = piped(&["exec", &id, "-c", script]);
    let other = piped(&["logs", "-f", &id, stockade.ok(&["ps", "-q", &id]).trim()]);
    stockade.stdout(&id, "touch go");
    assert!(success(other.wait_with_output().unwrap()).lines().eq((1..=3_000_000).map(|n| n.to_string())));
    // It has lost the middle, and does not pass that off as the whole.
    let stalled = stalled.wait_with_output().unwrap();
    assert!(stalled.status.code() == Some(125) && text(&stalled.stderr).contains("not whole"));
    assert!(stalled.stdout.ends_with(b"\n3000000\n"));
}

#[test]
fn a_client_resumes_after_a_restart_without_a_byte_lost_or_repeated() {
    let stockade = Stockade::running();
    let script = "seq 500000; until [ -e go ]; do sleep 0.01; done; seq 500001 900000; exit 7";
    let id = stockade.create(&[]);
    let mut client = stockade.command(&["exec", &id, "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.by_ref().take(1000).eq((1..=1000).map(|n| n.to_string())));
    stockade.end_server(Signal::KILL);
    stockade.stdout(&id, "touch go");
    assert!(lines.eq((1001..=900_000).map(|n| n.to_string())));
    assert_eq!(client.wait().unwrap().code(), Some(7));
}

#[test]
fn input_that_a_restart_cut_off_never_looks_like_success() {
    let stockade = Stockade::running();
    let mut cat = stockade.command(&["exec", "-i", &stockade.create(&[]), "--", "cat"]);
    let mut cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = cat.stdin.take().unwrap();
    stdin.write_all(b"half").and_then(|()| cat.stdout.as_mut().unwrap().read_exact(&mut [0; 4])).unwrap();
    stockade.end_server(Signal::KILL);
    let output = cat.wait_with_output().unwrap();
    assert!(output.status.code() == Some(125) && text(&output.stderr).contains("lost the connection"));
}

#[test]
fn a_detached_run_keeps_its_sandbox_until_that_is_idle() {
    let stockade = Stockade::running();
    let started = stockade.ok(&["run", "--detach", "--idle", "3", "--", "echo", "hi"]);
    let (id, process) = started.trim().split_once(' ').unwrap();
    assert_eq!(stockade.ok(&["logs", "-f", id, process]), "hi\n");
    wait_for("it is gone", || stockade.ids().is_empty());
    stockade
        .request("POST", "/run", r#"{"argv": ["true"], "detach": true, "cwd": "/no"}"#)
        .error(404, "path_not_found");
    assert!(stockade.ids().is_empty());
}

#[test]
fn binary_output_is_flagged_and_stays_readable() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let result = stockade.sh(&id, "echo before; head -c 100000 /dev/urandom | tee copy");
    assert!(result["binary"] == true && result["stdout"].as_str().unwrap().len() < 200, "{result}");
    let logs = stockade.output(&["logs", "--stdout-offset", "7", &id, result["process"].as_str().unwrap()]);
    assert!(logs.stdout == stockade.output(&["file", "read", &id, "copy"]).stdout && logs.stdout.len() == 100_000);
}

#[test]
fn an_onlooker_neither_ends_a_detached_command_nor_holds_it_for_good() {
    let stockade = Stockade::with_config("pool = 0\nmax_process_output = \"1M\"");
    let id = stockade.create(&[]);
    let process = stockade.detach(&id, "until [ -e go ]; do echo tick; sleep 0.01; done; head -c 50M /dev/zero");
    let look = || {
        let mut client = stockade.command(&["attach", &id, &process]).stdout(Stdio::piped()).spawn().unwrap();
        client.stdout.as_mut().unwrap().read_exact(&mut [0; 4]).map(|()| client).unwrap()
    };
    let (mut closed, mut ended, mut stalled) = (look(), look(), look());
    drop(closed.stdout.take());
    signal(ended.id(), Signal::TERM);
    assert_eq!([closed.wait().unwrap().code(), ended.wait().unwrap().code()], [Some(141), Some(143)]);
    stockade.stdout(&id, "touch go");
    stockade.ok(&["wait", &id, &process]);
    stalled.kill().and_then(|()| stalled.wait()).unwrap();
}

#[test]
fn output_that_passes_through_a_process_substitution_is_kept() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    // The wait for it is brief, so a busy host may miss it.
    wait_for("it is kept", || stockade.sh(&id, "exec > >(sleep 0.005; cat); echo hello")["stdout"] == "hello\n");
}
