//! What is special about the tiers that have a kernel of their own. `scripts/test` runs these on each, with the tests
//! of the other files that `tests/conformance` lists.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

const ON_OWN_KERNEL: &str = "it runs with STOCKADE_TEST_TIER=gvisor or microvm";

/// It counts the lines that it is sent, in memory alone.
fn start_counter(stockade: &Stockade, id: &str) {
    stockade.stdout(id, "mkfifo /dev/shm/{in,out}");
    stockade.detach(id, "exec 3<>/dev/shm/in 4<>/dev/shm/out; while read -r <&3; do echo $((++n)) >&4; done");
}

/// The count, the clock, some randomness, the boot's id and the sandbox's.
#[track_caller]
fn count(stockade: &Stockade, id: &str) -> Vec<String> {
    let ask = r#"echo >/dev/shm/in; read -r n </dev/shm/out; read -r boot </proc/sys/kernel/random/boot_id
        echo $n $EPOCHSECONDS $SRANDOM$SRANDOM ${boot:--} $STOCKADE_SANDBOX_ID"#;
    stockade.ok(&["exec", "--timeout", "60", id, "-c", ask]).split_whitespace().map(String::from).collect()
}

#[test]
fn an_absent_tier_is_an_error_with_its_remedy_and_never_a_weaker_one() {
    need!(tier() == "container", "the tier is there");
    let stockade = Stockade::running();
    let remedy = if is_root() { "stockade tier install microvm" } else { "as root" };
    assert!(
        stockade.request("POST", "/sandboxes", r#"{"tier": "microvm"}"#).error(400, "unsupported").contains(remedy)
    );
    stockade
        .request("POST", "/run", r#"{"command": "true", "policy": "tiers = ['microvm']"}"#)
        .error(400, "unsupported");
    assert!(stockade.ids().is_empty() && stockade.ok(&["doctor"]).contains(remedy));
    assert!(stockade.refused(&["tier", "install", "microvm", "--kernel", "nothing"]).contains("--modules"));
}

#[test]
fn a_process_goes_on_after_a_pause_a_restart_a_reboot_a_restore_and_in_five_forks() {
    need!(tier() != "container", ON_OWN_KERNEL);
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    start_counter(&stockade, &id);
    assert_eq!(count(&stockade, &id)[0], "1");
    stockade.ok(&["pause", &id]);
    stockade.end_server(Signal::KILL);
    assert_eq!(stockade.inspect(&id)["state"], "paused");
    assert_eq!(count(&stockade, &id)[0], "2");

    // A reboot leaves no process.
    stockade.ok(&["pause", &id]);
    stockade.end_server(Signal::KILL);
    let jail = stockade.agent_pid();
    stockade.kill_paused(jail);
    assert_eq!(stockade.inspect(&id)["state"], "paused");
    assert!(count(&stockade, &id)[0] == "3" && stockade.agent_pid() != jail);

    assert_eq!(stockade.json(&["snapshot", "create", &id, "--name", "three"])["memory_carried"], true);
    let forked = stockade.json(&["fork", &id, "--count", "5"]);
    assert_eq!(forked["memory_carried"], true);
    let (ids, before) = (stockade.ids(), jiff::Timestamp::now().as_second());
    let counted: Vec<_> = ids.iter().map(|id| count(&stockade, id)).collect();
    assert!(
        counted
            .iter()
            .zip(&ids)
            .all(|(it, id)| it[0] == "4" && it[1].parse::<i64>().unwrap() >= before - 1 && it[4] == *id),
        "{counted:?}"
    );
    let distinct = |at: usize| counted.iter().map(|it| &it[at]).collect::<BTreeSet<_>>().len();
    assert!(distinct(2) == 6 && (distinct(3) == 6 || tier() == "gvisor"), "{counted:?}");
    ids.iter().filter(|it| **it != id).for_each(|fork| drop(stockade.ok(&["rm", fork])));

    assert_eq!(count(&stockade, &id)[0], "5");
    assert_eq!(stockade.json(&["snapshot", "restore", &id, "three"])["memory_carried"], true);
    assert_eq!(count(&stockade, &id)[0], "4");
    stockade.ok(&["stop", &id]);
    assert_eq!(stockade.sh(&id, "ls /dev/shm")["restarted"], true);
}

#[test]
fn a_snapshots_files_start_on_any_tier_and_when_its_memory_does_not_fit_or_load() {
    need!(tier() != "container", ON_OWN_KERNEL);
    let stockade = Stockade::running();
    let first = stockade.create(&["--tier", "container"]);
    stockade.stdout(&first, "echo container > f; echo hidden > /tmp/h");
    stockade.ok(&["snapshot", "create", &first, "--name", "one"]);
    let id = stockade.create(&["--template", "one", "--tier", &tier()]);
    stockade.stdout(&id, "echo own >> f; touch /dev/shm/memory; cat /tmp/h");
    let snapshot = stockade.ok(&["snapshot", "create", &id, "--name", "two"]);
    let look = |options: &[&str]| {
        stockade.ok(&[&["run", "--template", "two"], options, &["-c", "cat f /tmp/h; ls /dev/shm"]].concat())
    };
    assert_eq!(look(&[]), "container\nown\nhidden\nmemory\n");
    assert_eq!(look(&["--tier", "container"]), "container\nown\nhidden\n");
    fs::write(stockade.path("policy.toml"), "files.hidden = ['/tmp/h']").unwrap();
    assert_eq!(look(&["--policy-file", "policy.toml"]), "container\nown\n");

    for file in fs::read_dir(stockade.data().join("snapshots").join(snapshot.trim()).join("memory")).unwrap().flatten()
    {
        if file.file_name() != "fingerprint" {
            fs::write(file.path(), "damaged").unwrap();
        }
    }
    assert_eq!(look(&[]), "container\nown\nhidden\n");
}

#[test]
fn a_file_that_is_open_and_removed_costs_no_process_its_life() {
    need!(tier() != "container", ON_OWN_KERNEL);
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let holder =
        stockade.detach(&id, "echo kept > f; exec 5<f; rm f; touch held; until [ -e go ]; do sleep 0.1; done; cat <&5");
    stockade.stdout(&id, "until [ -e held ]; do sleep 0.1; done");
    let forked = stockade.json(&["fork", &id]);
    assert_eq!(forked["memory_carried"], tier() == "microvm");
    stockade.ok(&["pause", &id]);
    for id in [&*id].into_iter().chain(forked["items"][0]["id"].as_str().filter(|_| tier() == "microvm")) {
        stockade.stdout(id, "touch go");
        stockade.ok(&["wait", id, &holder]);
        assert_eq!(stockade.ok(&["logs", id, &holder]), "kept\n");
    }
}

#[test]
fn limits_and_timeouts_end_the_culprit_and_nothing_else() {
    need!(tier() != "container", ON_OWN_KERNEL);
    let stockade = Stockade::running();
    let id = stockade.create(&["--memory", "64M", "--pids", "24"]);
    stockade.stdout(&id, "sleep 601 &");
    let hog = stockade.sh(&id, "head -c 400M /dev/zero | tail");
    assert_eq!((&hog["exit_code"], &hog["oom_killed"]), (&json!(137), &json!(true)), "{hog}");
    let forks = stockade.exec(&id, json!({ "argv": ["sh", "-c", "for n in $(seq 40); do sleep 602 & echo $n; done"] }));
    assert!(
        forks["exit_code"] != 0 && (10..24).contains(&forks["stdout"].as_str().unwrap().lines().count()),
        "{forks}"
    );
    stockade.sh(&id, "exec pkill -f '^sleep 602'");
    let late = stockade.exec(&id, json!({ "command": "(setsid sleep 603 &); sleep 603", "timeout_s": 2 }));
    assert_eq!(late["timed_out"], true);
    assert_eq!(stockade.stdout(&id, "pgrep -a sleep | grep -o '60.$'"), "601\n");
}

#[test]
fn its_kernel_is_its_own_and_is_run_without_privilege() {
    need!(tier() != "container", ON_OWN_KERNEL);
    let stockade = Stockade::running();
    let id = stockade.create(&["--name", "s"]);
    assert_ne!(stockade.stdout(&id, "uname -rv"), stockade.on_host("uname -rv"));
    stockade.exec(&id, json!({ "command": "kill -KILL -1", "user": "root" }));
    stockade.end_server(Signal::KILL);
    stockade.ok(&["ls"]);
    let next = stockade.sh(&id, "echo alive > /dev/stdout; ls /private /tools /programs");
    assert_eq!((&next["stdout"], &next["restarted"]), (&json!("alive\n"), &Value::Null));

    let name = if tier() == "gvisor" { "runsc-sandbox" } else { "microvm,pic=off,rtc=on" };
    let group = |pid: u32| fs::read_to_string(format!("/proc/{pid}/cgroup")).ok();
    let kernel = processes_with(name).into_iter().find(|pid| group(*pid) == group(stockade.agent_pid())).unwrap();
    let status = fs::read_to_string(format!("/proc/{kernel}/status")).unwrap();
    assert!(status.contains("Seccomp:\t2") && !status.contains("Uid:\t0\t"), "{status}");
    assert!(tier() == "gvisor" || status.contains("CapEff:\t0000000000000000"), "{status}");
    assert!(!fs::exists(format!("/proc/{kernel}/root{}", stockade.data().display())).unwrap());
    assert!(stockade.usage(&id)["cpu_active_s"].as_f64() > Some(0.0));
    stockade.ok(&["rm", &id]);
    assert!(!is_alive(kernel) && stockade.instances().is_empty());
}

#[test]
fn a_user_can_open_none_of_the_agents_files_and_a_receipt_has_the_versions() {
    need!(tier() != "container", "it is for the tiers with a kernel of their own");
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let attempts = "for fd in /proc/1/fd/{3..20}; do [ -f $fd ] && true 3<$fd && readlink $fd; done 2>/dev/null; true";
    assert_eq!(stockade.stdout(&id, attempts), "");
    let versions = &stockade.records(&["--kind", "create"])[0]["detail"]["versions"];
    let (doctor, own) =
        (stockade.ok(&["doctor"]), if tier() == "gvisor" { &["runsc"][..] } else { &["qemu", "guest_kernel"] });
    for name in own.iter().chain(&["kernel"]) {
        let version = versions[name].as_str().unwrap();
        assert!(version.contains('.') && doctor.contains(version), "{name}: {version}");
    }
}

#[test]
fn emulation_has_to_be_allowed_and_shows_on_the_sandbox_and_its_receipt() {
    need!(tier() == "microvm", "only that tier is emulated");
    let stockade = Stockade::running();
    let id = stockade.create(&["--name", "s"]);
    need!(stockade.inspect(&id)["emulated"] == true, "KVM works here");
    stockade.verified_log();
    fs::write(stockade.path("receipt"), stockade.ok(&["receipt", &id])).unwrap();
    assert!(stockade.ok(&["receipt", "verify", "receipt", "--key", "key"]).contains("EMULATED"));
    stockade.ok(&["stop", &id]);
    stockade.end_server(Signal::TERM);
    fs::write(stockade.data().join("config.toml"), "pool = 0").unwrap();
    for refused in [&["create", "--tier", "microvm"][..], &["resume", &id]] {
        assert!(stockade.refused(refused).contains("--allow-emulation"));
    }
}

/// From the pool of a server that has `pool = 2`.
fn take_warm(stockade: &Stockade) -> String {
    // The containers' pool has two as well, and a pool's second is begun once its first is ready.
    wait_for("the pool has one ready", || stockade.instances().len() == stockade.ids().len() + 4);
    let (earlier, id) = (stockade.instances(), stockade.create(&[]));
    assert!(
        earlier.iter().any(|it| fs::read_link(it.join("owner")).is_ok_and(|owner| owner == std::path::Path::new(&id)))
    );
    id
}

#[test]
fn a_warm_gvisor_sandbox_may_begin_with_a_file_a_terminal_or_a_pause() {
    need!(tier() == "gvisor", "only there does a child wait in the pool");
    let stockade = Stockade::with_config("pool = 2");
    stockade.create(&[]);
    fs::write(stockade.path("file"), "sent").unwrap();
    let id = take_warm(&stockade);
    stockade.ok(&["cp", "file", &format!("{id}:file")]);
    assert_eq!(stockade.stdout(&id, "cat file"), "sent");

    let on_terminal = json!({ "command": "test -t 1", "tty": { "cols": 80, "rows": 24 } });
    assert_eq!(stockade.exec(&take_warm(&stockade), on_terminal)["exit_code"], 0);

    let id = take_warm(&stockade);
    assert_eq!(stockade.json(&["snapshot", "create", &id, "--name", "early"])["memory_carried"], true);
    for id in [id, stockade.create(&["--template", "early"])] {
        assert_eq!(stockade.stdout(&id, "echo here"), "here\n");
    }
}

#[test]
fn a_warm_gvisor_sandbox_shows_nothing_of_its_rehearsal_and_has_a_containers_capabilities() {
    need!(tier() == "gvisor", "only gvisor rehearses");
    let stockade = Stockade::with_config("pool = 2");
    stockade.create(&[]);
    let id = take_warm(&stockade);
    assert_eq!(stockade.request("GET", &format!("/sandboxes/{id}/processes"), "").expect(200)["items"], json!([]));
    let bounding = "grep CapBnd /proc/self/status";
    assert_eq!(stockade.stdout(&id, bounding), stockade.stdout(&stockade.create(&["--tier", "container"]), bounding));
}
