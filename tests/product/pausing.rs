//! Pausing, stopping and waking.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// The processor time of a process and the children that it has waited for.
fn ticks(pid: u32) -> String {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4).collect::<Vec<_>>().join(" ")
}

fn spin(stockade: &Stockade, id: &str) -> u32 {
    let mark = unique_sleep();
    stockade.stdout(id, &format!("nice sh -c 'while :; do :; done' {mark} >/dev/null 2>&1 &"));
    wait_for("it spins", || processes_with(&mark).len() == 1);
    processes_with(&mark)[0]
}

#[test]
fn a_pause_keeps_processes_uses_no_processor_and_outlasts_the_server() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let pid = spin(&stockade, &id);
    let timed = stockade.ok(&["exec", "--detach", "--timeout", "3", &id, "-c", "until [ -e go ]; do sleep .05; done"]);
    assert_eq!(stockade.request("POST", &format!("/sandboxes/{id}/pause"), "").expect(200)["state"], "paused");
    let before = ticks(pid);
    stockade.end_server(Signal::KILL);
    let paused = stockade.inspect(&id);
    assert_eq!((&paused["state"], &paused["expires_at"]), (&json!("paused"), &json!(null)));
    std::thread::sleep(Duration::from_secs(4));
    stockade.ok(&["snapshot", "create", &id]);
    assert_eq!(ticks(pid), before);

    let seconds = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (earliest, result, latest) = (seconds(), stockade.sh(&id, "touch go; date +%s"), seconds());
    assert!((earliest..=latest).contains(&result["stdout"].as_str().unwrap().trim().parse().unwrap()));
    assert!(result["restarted"].is_null());
    // The time that it was paused has not counted against its timeout.
    stockade.ok(&["wait", &id, timed.trim()]);
    wait_for("it spins again", || ticks(pid) != before);
    stockade.ok(&["pause", &id]);
    stockade.ok(&["rm", &id]);
    assert!(!is_alive(pid) && stockade.instances().is_empty());
}

#[test]
fn a_command_a_file_call_and_a_preview_each_wake_a_sandbox() {
    let stockade = Stockade::running();
    stockade.make_images(r#"image("layout", busybox())"#);
    stockade.ok(&["template", "import", "web", "layout"]);
    stockade.ok(&["template", "set", "web", "--start", "busybox httpd -f -p 8000 -h /tmp"]);
    let id = stockade.create(&["--template", "web"]);
    stockade.ok(&["exec", &id, "-c", "echo kept > /tmp/page"]);
    let preview = || {
        let mut curl = stockade.curl("GET", "//page");
        curl.args(["-H", &format!("Stockade-Sandbox: {id}"), "-H", "Stockade-Port: 8000"]);
        success(curl.output().unwrap())
    };
    let wakers: [&dyn Fn() -> String; 3] = [
        &|| stockade.ok(&["exec", &id, "--", "cat", "/tmp/page"]),
        &|| stockade.ok(&["file", "read", &id, "/tmp/page"]),
        &preview,
    ];
    for (action, state) in [("pause", "paused"), ("stop", "stopped")] {
        for wake in wakers {
            stockade.ok(&[action, &id, &id]);
            assert_eq!(stockade.inspect(&id)["state"], state);
            assert_eq!(wake(), "kept\n");
            assert_eq!(stockade.inspect(&id)["state"], "running");
        }
    }
    for (action, state) in [("pause", "paused"), ("stop", "stopped"), ("pause", "stopped"), ("resume", "running")] {
        assert_eq!(stockade.request("POST", &format!("/sandboxes/{id}/{action}"), "").expect(200)["state"], state);
    }
}

#[test]
fn an_idle_sandbox_runs_on_or_is_paused_as_it_asks() {
    let stockade = Stockade::running();
    let [kept, paused] = ["keep", "pause"].map(|action| stockade.create(&["--idle", "1", "--on-idle", action]));
    stockade.ok(&["code", "--lang", "python", "--sandbox", &paused, "x = 41"]);
    for _ in 0..2 {
        wait_for("it is paused", || stockade.inspect(&paused)["state"] == "paused");
        assert_eq!(stockade.ok(&["code", "--lang", "python", "--sandbox", &paused, "print(x + 1)"]), "42\n");
    }
    let kept = stockade.inspect(&kept);
    assert_eq!((&kept["state"], &kept["expires_at"]), (&json!("running"), &json!(null)));
}

#[test]
fn a_paused_sandbox_that_dies_is_found_stopped() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    for has_server in [true, false] {
        stockade.stdout(&id, "echo kept >> file");
        let pid = spin(&stockade, &id);
        stockade.ok(&["pause", &id]);
        if !has_server {
            stockade.end_server(Signal::KILL);
        }
        signal(stockade.agent_pid(), Signal::KILL);
        wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped" && !is_alive(pid));
    }
    assert_eq!(stockade.stdout(&id, "cat file"), "kept\nkept\n");
}

#[test]
fn deleting_twice_in_any_state_frees_the_quota() {
    let stockade = Stockade::running();
    let key = stockade.key_header(&["--project", "p", "--max-sandboxes", "1"]);
    let call = |method, path: &str| stockade.request_with(&key, method, &format!("/sandboxes{path}"), "{}");
    for action in ["resume", "pause", "stop", "fail"] {
        let id = call("POST", "").expect(201)["id"].as_str().unwrap().to_owned();
        if action == "fail" {
            signal(stockade.agent_pid(), Signal::KILL);
            wait_for("it has failed", || call("GET", &format!("/{id}")).expect(200)["state"] == "failed");
            call("POST", &format!("/{id}/pause")).error(409, "sandbox_not_running");
        } else {
            call("POST", &format!("/{id}/{action}")).expect(200);
            call("POST", &format!("/{id}/fork")).error(429, "quota_exceeded");
        }
        let statuses = std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| call("DELETE", &format!("/{id}")).status)).map(|it| it.join().unwrap())
        });
        assert!(statuses.contains(&204) && statuses.iter().all(|status| [204, 404].contains(status)), "{statuses:?}");
        assert!(stockade.instances().is_empty());
    }
}
