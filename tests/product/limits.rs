//! Running into a limit hurts only the command that did, and is reported by name. Every load here is bounded.

use serde_json::json;

use crate::harness::*;
use crate::need;

/// Forks until refused, 200 times at most, and leaves the children sleeping.
const FORKER: &str = "import os, time\nn = 0\ntry:\n  while n < 200:\n    if os.fork() == 0:\n      time.sleep(600)\n    n += 1\n\
                      except OSError:\n  pass\nprint(n)";

#[test]
fn out_of_memory_kills_only_the_culprit() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    need!(stockade.enforces("memory_mib"), "this user has no memory cgroup");
    let id = stockade.create(&["--memory", "64M"]);
    stockade.stdout(&id, &format!("sleep {nap} &"));
    let hog = "python3 -c 'x = b\"x\" * (300 << 20)'";
    let result = stockade.sh(&id, hog);
    assert_eq!((&result["exit_code"], &result["oom_killed"]), (&json!(137), &json!(true)));
    let output = stockade.output(&["exec", &id, "--", "sh", "-c", &format!("{hog}; true")]);
    assert!(output.status.success() && text(&output.stderr).contains("out of memory"));
    let next = stockade.sh(&id, "python3 -c 'x = b\"x\" * (20 << 20)'; exit 1");
    assert_eq!((&next["exit_code"], next.get("oom_killed")), (&json!(1), None));
    assert_eq!(processes_with(&nap).len(), 1);
}

#[test]
fn full_shared_memory_leaves_room_for_the_next_command() {
    let stockade = Stockade::running();
    need!(stockade.enforces("memory_mib"), "this user has no memory cgroup");
    let id = stockade.create(&["--memory", "64M"]);
    assert_ne!(stockade.sh(&id, "head -c 200M /dev/zero > /dev/shm/fill")["exit_code"], 0);
    assert_eq!(stockade.stdout(&id, "python3 -c 'print(1)'"), "1\n");
}

#[test]
fn a_fork_bomb_hurts_only_itself() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    need!(stockade.enforces("pids"), "the process limit cannot be enforced here");
    let id = stockade.create(&["--pids", "32"]);
    stockade.stdout(&id, &format!("sleep {nap} &"));
    let bounded = stockade.exec(&id, json!({ "argv": ["python3", "-c", FORKER] }));
    let forks: u32 = bounded["stdout"].as_str().unwrap().trim().parse().unwrap();
    assert!((20..32).contains(&forks) && bounded["pids_exhausted"] == true, "{bounded}");
    assert_eq!(stockade.sh(&id, "echo a | cat | cat")["stdout"], "a\n");

    // The limit has been seen to hold, so the real thing is safe. Its own clock bounds it too.
    let bomb =
        "import os, time\nend = time.time() + 60\nwhile time.time() < end:\n  try: os.fork()\n  except OSError: pass";
    let result = stockade.exec(&id, json!({ "argv": ["python3", "-c", bomb], "timeout_s": 3 }));
    assert!(result["timed_out"] == true && result["pids_exhausted"] == true, "{result}");
    assert!(processes_with(bomb).is_empty());

    // One that outlives its command is cleared away too.
    let bomb = format!("open('gone-off', 'w').close()\n{bomb}\nopen('burnt-out', 'w').close()");
    stockade.exec(&id, json!({ "command": "python3 -c \"$BOMB\" &", "env": { "BOMB": bomb } }));
    let has_gone_off = || stockade.output(&["file", "stat", &id, "gone-off"]).status.success();
    wait_for("it has gone off and been cleared", || {
        processes_with(&bomb).is_empty() && has_gone_off() && processes_with(&bomb).is_empty()
    });
    let next = stockade.sh(&id, "[ -e burnt-out ] || echo a | cat | cat");
    assert_eq!((&next["stdout"], next.get("pids_exhausted"), processes_with(&nap).len()), (&json!("a\n"), None, 1));
}

#[test]
fn a_full_disk_is_named_and_can_be_cleared() {
    let stockade = Stockade::running();
    need!(stockade.enforces("disk_mib"), "without root a sandbox has no disk of its own");
    let (id, neighbour) = (stockade.create(&["--disk", "32M"]), stockade.create(&[]));
    let result = stockade.sh(&id, "echo old > kept; head -c 100M /dev/zero > /tmp/fill");
    assert!(result["exit_code"] == 1 && result["disk_full"] == true, "{result}");
    let size: u64 = stockade.stdout(&id, "stat -c %s /tmp/fill").trim().parse().unwrap();
    assert!((16 << 20..32 << 20).contains(&size), "{size}");
    assert_eq!(stockade.sh(&id, "true").get("disk_full"), None);

    stockade.request("PUT", &format!("/sandboxes/{id}/files?path=kept"), &"x".repeat(4 << 20)).error(507, "disk_full");
    assert_eq!(stockade.stdout(&id, "cat kept; ls -A"), "old\nkept\n");
    stockade.stdout(&neighbour, "head -c 40M /dev/zero > fill && sync fill");
    stockade.stdout(&id, "rm /tmp/fill && sync && head -c 8M /dev/zero > again");
}

#[test]
fn cpu_time_is_capped() {
    let stockade = Stockade::running();
    need!(stockade.enforces("cpus"), "this user has no cpu cgroup");
    // A busy host only lowers the share, so this cannot fail by chance.
    let spin = "import time\nwall, cpu = time.time(), time.process_time()\nwhile time.time() < wall + 3: pass\n\
                print((time.process_time() - cpu) / (time.time() - wall))";
    let share: f64 = stockade.ok(&["run", "--cpus", "0.1", "--", "python3", "-c", spin]).trim().parse().unwrap();
    assert!(share < 0.15, "{share}");
    assert_eq!(stockade.ok(&["run", "--cpus", "1", "--", "nproc"]), "1\n");
}

#[test]
fn a_limit_is_enforced_or_refused_never_ignored() {
    let stockade = Stockade::running();
    for (limit, value) in [("cpus", 1), ("memory_mib", 128), ("disk_mib", 128), ("pids", 128)] {
        let response = stockade.request("POST", "/sandboxes", &json!({ "limits": { limit: value } }).to_string());
        if stockade.enforces(limit) {
            assert_eq!(response.expect(201)["limits"][limit].as_f64(), Some(value.into()));
        } else {
            assert!(response.error(400, "unenforceable_limit").contains(limit));
        }
    }
}

#[test]
fn a_disk_larger_than_the_hosts_room_fills_without_harming_a_neighbour() {
    need!(is_root(), "without root a sandbox has no disk of its own");
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        stockade.put_data_on_a_disk_of(400);
        let (greedy, neighbour) = (stockade.create(&[]), stockade.create(&[]));
        stockade.stdout(&neighbour, "head -c 1M /dev/urandom > unflushed");
        let result = stockade.sh(&greedy, "head -c 600M /dev/zero > fill");
        assert!(result["exit_code"] == 1 && result["disk_full"] == true, "{result}");
        // Nothing that was accepted is lost.
        stockade.stdout(&greedy, "sync fill");
        stockade.stdout(&neighbour, "head -c 10M /dev/zero > still-room && sync unflushed still-room");
        stockade.ok(&["rm", &greedy]);
        wait_for("there is room again", || stockade.sh(&neighbour, "head -c 100M /dev/zero > more")["exit_code"] == 0);
    });
}

#[test]
fn a_sandbox_with_a_full_disk_wakes() {
    let stockade = Stockade::running();
    need!(stockade.enforces("disk_mib"), "without root a sandbox has no disk of its own");
    stockade.create(&["--name", "full", "--disk", "16M", "--idle", "2"]);
    let fill = "head -c 100M /dev/zero > fill; sync; for n in $(seq 2000); do mkdir $n || break; done";
    stockade.sh(
        "full",
        &format!("mkdir many; seq -f many/%g 20000 | xargs touch; rm many/1??; {fill}; touch many/1{{00..99}}"),
    );
    wait_for("it has stopped", || stockade.inspect("full")["state"] == "stopped");
    assert_eq!(stockade.stdout("full", "rm -r many fill; sync; echo ok > new; cat new"), "ok\n");
}
