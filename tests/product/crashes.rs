//! A kill or a full disk at each step of a snapshot, a restore, a stop and a promotion. `strace` finds the steps: it kills
//! the process at its Nth system call of one kind, or makes that call fail.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::*;
use crate::need;

const FAULTS: [&str; 2] = ["signal=KILL", "error=ENOSPC"];

fn strace(stockade: &Stockade, call: &str, fault: &str, nth: u32) -> Command {
    let mut strace = stockade.program("strace");
    // The mark lets it pass over a call that this architecture lacks.
    strace.args([
        "-f",
        "-o",
        "trace",
        "-e",
        &format!("trace=?{call}"),
        "-e",
        &format!("inject=?{call}:{fault}:when={nth}"),
    ]);
    strace
}

fn has_struck(stockade: &Stockade) -> bool {
    let trace = fs::read_to_string(stockade.path("trace")).unwrap();
    trace.contains("(INJECTED)") || trace.contains("killed by SIGKILL")
}

/// Calls `round` with each fault at each step, until it no longer strikes. Gives how often it did.
fn at_each_step(stockade: &Stockade, calls: &str, mut round: impl FnMut(Command, &str)) -> u32 {
    let mut struck = 0;
    for (call, fault) in calls.split(' ').flat_map(|call| FAULTS.map(|fault| (call, fault))) {
        // The database writes each page by itself, and one of them is like the next.
        for nth in std::iter::successors(Some(1), |nth| Some(if call == "pwrite64" { 3 * nth } else { nth + 1 })) {
            round(strace(stockade, call, fault, nth), &format!("{fault} at {call} {nth}"));
            if !has_struck(stockade) {
                break;
            }
            struck += 1;
        }
    }
    struck
}

/// Says whether the request was acknowledged.
fn under_fault(stockade: &Stockade, mut strace: Command, path: &str, body: &str) -> bool {
    let pid = stockade.server_pid().unwrap();
    let mut strace = strace.args(["-p", &pid.to_string()]).stderr(Stdio::null()).spawn().unwrap();
    let is_traced = |task: fs::DirEntry| {
        !fs::read_to_string(task.path().join("status")).is_ok_and(|it| it.contains("TracerPid:\t0"))
    };
    wait_for("it is traced", || {
        fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().all(is_traced)
    });
    let status = stockade.request("POST", path, body).status;
    wait_for("the trace is written", || status != 0 || has_struck(stockade));
    // Asked politely, it may wait for ever for a process that it has killed.
    strace.kill().and_then(|()| strace.wait()).unwrap();
    wait_for("the server has ended", || status != 0 || stockade.server_pid() != Some(pid));
    // The fault may have met the audit log's writer, and then nothing is done until that has worked again.
    wait_for("the log is written", || {
        status == 0 || stockade.output(&["audit", "--after", "1000000"]).status.success()
    });
    (200..300).contains(&status)
}

/// The server's steps, for root, whose copies it makes itself.
const SERVER_CALLS: &str = "mkdir ioctl rename fsync syncfs unlink pwrite64";
const WHOLE: &str = "cat a b | sort -u";

fn sandbox_with(stockade: &Stockade, content: &str) {
    stockade.stdout("s", &format!("yes {content} | head -9999 | tee a > b"));
}

#[test]
fn a_fault_at_each_step_of_a_snapshot_or_a_restore_leaves_the_old_or_the_new() {
    need!(is_root(), "only root may be sure to trace the server");
    let stockade = Stockade::running();
    stockade.create(&["--name", "s"]);
    let mut count = 0;
    let struck = at_each_step(&stockade, SERVER_CALLS, |strace, step| {
        count += 1;
        sandbox_with(&stockade, &count.to_string());
        let is_taken = under_fault(&stockade, strace, "/sandboxes/s/snapshots", r#"{"name": "new"}"#);
        assert_eq!(stockade.stdout("s", &format!("{WHOLE}; touch c; sync c")), format!("{count}\n"), "{step}");
        if stockade.ok(&["snapshot", "ls"]).contains("new") || is_taken {
            assert_eq!(stockade.ok(&["run", "--template", "new", "-c", WHOLE]), format!("{count}\n"), "{step}");
            stockade.ok(&["snapshot", "rm", "new"]);
        }
    });
    assert!(struck >= 16, "{struck}");

    sandbox_with(&stockade, "then");
    stockade.ok(&["snapshot", "create", "s", "--name", "then"]);
    let struck = at_each_step(&stockade, "ioctl rename fsync syncfs", |strace, step| {
        sandbox_with(&stockade, "now");
        stockade.ok(&["stop", "s"]);
        let is_restored = under_fault(&stockade, strace, "/sandboxes/s/restore", r#"{"snapshot": "then"}"#);
        let found = stockade.stdout("s", WHOLE);
        assert!(found == "then\n" || found == "now\n" && !is_restored, "{step}: {found}");
    });
    assert!(struck >= 8, "{struck}");
    stockade.end_server(Signal::TERM);
    assert_eq!((stockade.ids().len(), stockade.data().join("snapshots").read_dir().unwrap().count()), (1, 1));
}

#[test]
fn a_fault_at_each_step_of_a_stop_loses_no_file() {
    need!(is_root(), "only root may be sure to trace the server");
    let (stockade, mut count) = (Stockade::running(), 0);
    stockade.create(&["--name", "s"]);
    let struck =
        at_each_step(&stockade, "pidfd_send_signal rmdir flock fsync syncfs unlink pwrite64", |strace, step| {
            count += 1;
            sandbox_with(&stockade, &count.to_string());
            if under_fault(&stockade, strace, "/sandboxes/s/stop", "") {
                assert_eq!(stockade.inspect("s")["state"], "stopped", "{step}");
            }
            assert_eq!(stockade.stdout("s", WHOLE), format!("{count}\n"), "{step}");
        });
    assert!(struck >= 16, "{struck}");
}

#[test]
fn a_fault_at_each_step_of_a_promotion_leaves_the_old_folder_or_the_new() {
    let stockade = Stockade::running();
    stockade.make_project("mkdir d; for f in a b d/e; do echo $f > $f; done");
    stockade.work(&[], "echo 1 >> a; rm -r b d; mkdir b; echo 1 > b/c; ln -s a d");
    let hash = stockade.json(&["diff", "w"])["hash"].as_str().unwrap().to_owned();
    let promote = ["promote", "w", "--yes", "--review", &hash, "--to", "copy"];
    let fresh_copy = || stockade.on_host("rm -rf copy; cp -a project copy");
    let (old, new) = (stockade.picture("project"), (fresh_copy(), stockade.ok(&promote), stockade.picture("copy")).2);
    let struck = at_each_step(&stockade, "mkdir mkdirat symlink fsync rename renameat2 unlink", |mut strace, step| {
        fresh_copy();
        let status = strace.arg(binary()).args(promote).output().unwrap().status;
        if status.code().is_none() {
            // Any next promotion to the folder mends it first.
            stockade.refused(&["promote", "none", "--to", "copy"]);
        }
        let found = stockade.picture("copy");
        assert!(found == new || found == old && !status.success(), "{step}: {found}");
    });
    assert!(struck >= 30, "{struck}");

    // A journal that was not written here is not acted on.
    fresh_copy();
    strace(&stockade, "renameat2", FAULTS[0], 2).arg(binary()).args(promote).output().unwrap();
    stockade.on_host("cp -a copy clone");
    assert!(stockade.refused(&["promote", "w", "--yes", "--to", "clone"]).contains("copied here"));
    stockade.ok(&promote);
    assert_eq!(stockade.picture("copy"), new);

    // A file that is edited before the mending stays, and all others come back.
    fresh_copy();
    strace(&stockade, "renameat2", FAULTS[0], 6).arg(binary()).args(promote).output().unwrap();
    assert!(
        stockade.on_host("cat copy/a; echo mine >> copy/a") == "a\n1\n"
            && stockade.refused(&promote).contains("edited since")
    );
    assert_eq!(stockade.on_host("cd copy; cat a b d/e .stockade-promotion/old/* | xargs"), "a 1 mine b d/e a\n");

    // The server's end, before and after the writing.
    for nth in (1..4).filter(|_| is_root()) {
        fresh_copy();
        let mut strace = strace(&stockade, "pwrite64,fsync", FAULTS[0], nth);
        let pid = stockade.server_pid().unwrap().to_string();
        let mut strace = strace.args(["-p", &pid]).stderr(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(strace.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        let is_done = stockade.output(&promote).status.success();
        assert_eq!(&stockade.picture("copy"), if is_done { &new } else { &old });
        strace.kill().and_then(|()| strace.wait()).unwrap();
        stockade.ok(&promote);
    }
}

#[test]
fn on_a_disk_that_is_really_full_each_is_refused_or_whole() {
    in_own_namespaces(|| {
        // With and without the filesystem that root's disks share.
        for mib in if is_root() { &[200, 1200][..] } else { &[200] } {
            let stockade = Stockade::new();
            stockade.put_data_on_a_disk_of(*mib);
            stockade.configure("pool = 0");
            stockade.make_project("echo old > a");
            stockade.work(&[], "head -c 3M /dev/urandom > big; echo new > a; sync big a");
            let (sums, hash) = (stockade.stdout("w", "sha256sum *"), stockade.json(&["diff", "w"])["hash"].clone());
            stockade.on_host("cp -a project data/copy; fallocate -l $(($(df -B1 --output=avail data | tail -1) - 1000000)) data/filler");
            let before = stockade.picture("data/copy");
            assert!(stockade.refused(&["promote", "w", "--yes", "--to", "data/copy"]).contains("No space left"));
            assert_eq!(stockade.picture("data/copy"), before);
            stockade.on_host("cat /dev/zero >> data/filler 2>/dev/null || :");
            for action in [&["snapshot", "create", "w"][..], &["fork", "w"], &["diff", "w"]] {
                assert!(stockade.refused(action).contains("full"), "{action:?}");
            }
            stockade.output(&["stop", "w"]);
            stockade.end_server(Signal::KILL);
            fs::remove_file(stockade.data().join("filler")).unwrap();
            assert_eq!(stockade.stdout("w", "sha256sum *"), sums);
            assert_eq!(stockade.json(&["diff", "w"])["hash"], hash);
            assert_eq!(stockade.json(&["snapshot", "ls"])["items"], serde_json::json!([]));
        }
    });
}
