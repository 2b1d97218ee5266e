//! Timers, the warm pool, and sandboxes that die.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn the_ttl_ends_a_sandbox_mid_command() {
    let stockade = Stockade::running();
    let said = stockade.refused(&["run", "--ttl", "2", "--", "sleep", "600"]);
    assert!(said.contains("ttl_s"), "{said}");
    stockade.create(&["--ttl", "1", "--name", "named"]);
    wait_for("both are gone", || stockade.ids().is_empty() && stockade.instances().is_empty());
}

#[test]
fn an_idle_sandbox_is_deleted_but_a_working_one_is_not() {
    let stockade = Stockade::running();
    let result = stockade.request("POST", "/run", r#"{"idle_s": 1, "command": "sleep 3; echo done"}"#).expect(200);
    assert_eq!(result["stdout"], "done\n");
    stockade.create(&["--idle", "1"]);
    wait_for("it is gone", || stockade.ids().is_empty() && stockade.instances().is_empty());
}

#[test]
fn an_idle_named_sandbox_stops_and_wakes_with_its_files() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    stockade.create(&["--name", "kept", "--idle", "2"]);
    stockade.stdout("kept", &format!("echo precious > file; sleep {nap} &"));
    wait_for("it has stopped", || stockade.inspect("kept")["state"] == "stopped" && processes_with(&nap).is_empty());
    assert!(stockade.inspect("kept")["expires_at"].is_null());
    stockade.end_server(Signal::KILL);
    stockade.ok(&["ls"]);
    let result = stockade.sh("kept", "cat file");
    assert_eq!((&result["stdout"], &result["restarted"]), (&json!("precious\n"), &json!(true)));
    wait_for("it has stopped again", || stockade.inspect("kept")["state"] == "stopped");
    stockade.ok(&["rm", "kept"]);
    assert!(stockade.instances().is_empty());
}

#[test]
fn timers_never_delete_changes_to_a_workspace() {
    let stockade = Stockade::running();
    fs::create_dir(stockade.path("folder")).unwrap();
    for timer in ["--idle", "--ttl"] {
        let options = ["--workspace", "folder", timer, "4"];
        let (untouched, changed) = (stockade.create(&options), stockade.create(&options));
        stockade.stdout(&changed, "echo work > result");
        wait_for("the timer has run out", || {
            stockade.inspect(&changed)["state"] == "stopped" && !stockade.ids().contains(&untouched)
        });
        assert_eq!(stockade.stdout(&changed, "cat result"), "work\n");
    }
}

#[test]
fn a_pooled_sandbox_is_used_once() {
    let stockade = Stockade::with_config("pool = 1");
    for _ in 0..3 {
        wait_for("the pool is full", || matches!(&stockade.instances()[..], [one] if one.join("init").is_symlink()));
        assert!(stockade.ids().is_empty());
        let id = stockade.create(&[]);
        assert_eq!(stockade.stdout(&id, "ls -A ~ /tmp | xargs; touch ~/mark /tmp/mark"), "/home/user: /tmp:\n");
        let taken = stockade.instances().into_iter().find(|instance| instance.join("owner").is_symlink()).unwrap();
        stockade.ok(&["rm", &id]);
        assert!(!taken.exists());
    }
    stockade.end_server(Signal::TERM);
    assert!(stockade.instances().is_empty());
}

#[test]
fn a_sandbox_killed_from_outside_is_marked_failed() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    signal(stockade.agent_pid(), Signal::KILL);
    wait_for("it has failed", || stockade.inspect(&id)["state"] == "failed" && stockade.instances().is_empty());
    assert!(stockade.refused(&["exec", &id, "--", "true"]).contains("killed from outside"));
    stockade.ok(&["rm", &id]);
    assert!(stockade.ids().is_empty());
}

#[test]
fn deleting_ends_a_running_command_and_removes_awkward_files() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&[]);
    let user = if stockade.has_root_user() { "root" } else { "user" };
    let litter = "import os\nos.chdir('/tmp')\nfor _ in range(300): os.mkdir('d'); os.chdir('d')\nopen('f', 'w'); os.chmod('/tmp/d', 0)";
    stockade.ok(&["exec", "--user", user, &id, "--", "python3", "-c", litter]);
    std::thread::scope(|scope| {
        let exec = scope.spawn(|| stockade.refused(&["exec", &id, "--", "sh", "-c", &format!("exec sleep {nap}")]));
        wait_for("it sleeps", || !processes_with(&nap).is_empty());
        stockade.ok(&["rm", &id]);
        assert!(exec.join().unwrap().contains("ended during the request"));
    });
    assert!(stockade.instances().is_empty());
}
