//! The server may die at any moment.

use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_restart_adopts_sandboxes_with_their_processes_and_files() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&["--env", "A=kept"]);
    stockade.stdout(&id, &format!("echo kept > file; sleep {nap} &"));
    wait_for("it sleeps", || processes_with(&nap).len() == 1);
    let before = processes_with(&nap);
    for how in [Signal::KILL, Signal::TERM] {
        stockade.end_server(how);
        assert_eq!(stockade.stdout(&id, "cat file; echo $A"), "kept\nkept\n");
        assert_eq!(processes_with(&nap), before);
    }
    stockade.ok(&["rm", &id]);
    assert!(processes_with(&nap).is_empty() && stockade.instances().is_empty());
}

#[test]
fn a_command_runs_on_through_a_restart_and_keeps_its_sandbox_busy() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&["--idle", "2"]);
    let script = format!("sleep {nap} & wait $!; seq 500000; exec sleep {nap}1");
    let mut client = stockade.command(&["exec", &id, "--", "sh", "-c", &script]).stderr(Stdio::null()).spawn().unwrap();
    wait_for("it sleeps", || processes_with(&nap).len() == 1);
    // Stopped, so that it neither leaves before the server does nor starts the next.
    signal(client.id(), Signal::STOP);
    stockade.end_server(Signal::KILL);
    client.kill().and_then(|()| client.wait()).unwrap();
    signal(processes_with(&nap)[0], Signal::KILL);
    wait_for("it has written its output with nobody reading", || processes_with(&format!("{nap}1")).len() == 1);

    let expiry = stockade.inspect(&id)["expires_at"].clone();
    assert_eq!(stockade.query("SELECT outcome FROM operations WHERE kind = 'exec'"), ["interrupted"]);
    wait_for("the idle time has been renewed", || stockade.inspect(&id)["expires_at"] != expiry);
    signal(processes_with(&format!("{nap}1"))[0], Signal::KILL);
    wait_for("it has gone idle", || stockade.ids().is_empty());
}

#[test]
fn what_died_with_the_server_down_is_marked_or_removed() {
    let stockade = Stockade::running();
    for (options, state) in [(&[][..], "failed"), (&["--name", "named"], "stopped")] {
        let id = stockade.create(options);
        stockade.stdout(&id, "echo kept > file");
        stockade.end_server(Signal::KILL);
        let agent = stockade.agent_pid();
        signal(agent, Signal::KILL);
        wait_for("the agent has ended", || !is_alive(agent));
        assert_eq!(stockade.inspect(&id)["state"], state);
        assert_eq!(stockade.instances().len(), usize::from(state == "stopped"));
    }
    assert_eq!(stockade.stdout("named", "cat file"), "kept\n");
}

#[test]
fn a_server_leaves_another_data_directorys_sandboxes_alone() {
    let (ours, theirs) = (Stockade::running(), Stockade::running());
    let id = theirs.create(&[]);
    theirs.end_server(Signal::KILL);
    ours.end_server(Signal::KILL);
    assert!(ours.ids().is_empty());
    assert_eq!(theirs.stdout(&id, "echo alive"), "alive\n");
}

#[test]
fn a_dead_spawner_is_replaced() {
    let stockade = Stockade::running();
    let parent = format!("PPid:\t{}\n", stockade.server_pid().unwrap());
    let is_ours =
        |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains(&parent));
    let spawner = processes_with("__spawner").into_iter().find(is_ours).unwrap();
    let id = stockade.create(&[]);
    signal(spawner, Signal::KILL);
    wait_for("it has ended", || !is_alive(spawner));
    assert_eq!(stockade.ok(&["run", "--", "echo", "ok"]), "ok\n");
    stockade.ok(&["rm", &id]);
}

#[test]
fn killing_the_server_amid_work_leaks_nothing_and_loses_nothing() {
    let stockade = Stockade::alone();
    let (before, mut rng, nap) = (KernelObjects::now(), fastrand::Rng::with_seed(7), unique_sleep());
    stockade.configure("pool = 2");
    let run = format!(r#"{{"argv": ["sleep", "{nap}"]}}"#);
    for _ in 0..6 {
        let doomed = stockade.ids();
        // Creates, deletes and runs, all at once.
        let parallel = |method, paths: Vec<String>, body: &str| {
            let mut curl = stockade.curl(method, "//healthz");
            curl.args(["--parallel", "--parallel-immediate", "--parallel-max", "100", "-d", body]);
            curl.args(paths.iter().map(|path| format!("http://localhost/api/v1/{path}")));
            curl.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
        };
        let creates = parallel("POST", vec!["sandboxes".into(); 100], "{}");
        let others = [
            parallel("DELETE", doomed.iter().map(|id| format!("sandboxes/{id}")).collect(), ""),
            parallel("POST", vec!["run".into(); 5], &run),
        ];
        let (moment, count) = (rng.usize(3..60), || stockade.instances().len());
        let old = stockade.instances();
        wait_for("the burst is under way", || {
            count() >= moment && stockade.instances().iter().any(|it| !old.contains(it))
        });
        stockade.end_server(Signal::KILL);
        others.into_iter().for_each(|curl| drop(curl.wait_with_output()));

        let replies = text(&creates.wait_with_output().unwrap().stdout);
        let listed = stockade.ids();
        for acknowledged in replies.split(r#"{"id":""#).skip(1) {
            assert!(listed.contains(&acknowledged[..16].to_owned()));
        }
        for id in &listed {
            assert_eq!(stockade.sh(id, "echo alive")["stdout"], "alive\n");
        }
        assert!(processes_with(&nap).is_empty());
    }
    stockade.ids().iter().for_each(|id| drop(stockade.request("DELETE", &format!("/sandboxes/{id}"), "").expect(204)));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", stockade.server_pid().unwrap())).unwrap().count();
    assert!(descriptors < 45, "{descriptors}");
    stockade.end_server(Signal::TERM);
    assert!(stockade.instances().is_empty());
    assert!(
        stockade.query("SELECT id FROM operations WHERE outcome IS NULL UNION SELECT id FROM sandboxes").is_empty()
    );
    wait_for("the kernel is as it was", || {
        let left = KernelObjects::now().added_since(&before);
        println!("{left:?}");
        left.is_empty()
    });
}

#[test]
fn ending_the_server_ends_its_runs() {
    let (stockade, nap) = (Stockade::with_config("pool = 0\ndrain = 1"), unique_sleep());
    std::thread::scope(|scope| {
        scope.spawn(|| stockade.refused(&["run", "--", "sh", "-c", &format!("exec sleep {nap}")]));
        wait_for("it sleeps", || !processes_with(&nap).is_empty());
        stockade.end_server(Signal::TERM);
    });
    assert!(processes_with(&nap).is_empty() && stockade.instances().is_empty());
}

#[test]
fn ending_the_server_lets_streams_in_hand_finish_until_a_second_signal() {
    let stockade = Stockade::with_config("pool = 0\ndrain = '1h'");
    let naps = [(); 2].map(|()| unique_sleep());
    let start = |nap: &String| {
        let mut lines = stockade.lines(
            "POST",
            "/run/stream",
            &format!(r#"{{"command": "sleep {nap} & wait 2>/dev/null; echo last"}}"#),
        );
        lines.next();
        wait_for("it sleeps", || processes_with(nap).len() == 1);
        lines
    };
    let ([mut finished, _cut], pid) = (naps.each_ref().map(start), stockade.server_pid().unwrap());
    signal(pid, Signal::TERM);
    wait_for("it takes no more requests", || stockade.request("GET", "/sandboxes", "").status == 0);
    signal(processes_with(&naps[0])[0], Signal::TERM);
    assert!(finished.next()["data"] == "bGFzdAo=" && finished.next()["exit_code"] == 0 && is_alive(pid));
    stockade.end_server(Signal::TERM);
    assert!(processes_with(&naps[1]).is_empty());
}

#[test]
fn a_feed_does_not_hold_up_the_end_and_a_command_waits_for_the_next_server() {
    in_own_namespaces(|| {
        let (mut stockade, nap) = (Stockade::with_config("pool = 0\ndrain = '1h'"), unique_sleep());
        stockade.serve();
        let (id, pid) = (stockade.create(&[]), stockade.server_pid().unwrap());
        let mut feed = stockade.lines("GET", "/audit?follow=true", "");
        let mut held = stockade.lines(
            "POST",
            &format!("/sandboxes/{id}/exec/stream"),
            &format!(r#"{{"command": "exec sleep {nap}"}}"#),
        );
        drop((feed.next(), held.next()));
        wait_for("it sleeps", || processes_with(&nap).len() == 1);
        signal(pid, Signal::TERM);
        wait_for("it takes no more requests", || stockade.request("GET", "/sandboxes", "").status == 0);
        let mut waiting = stockade.command(&["exec", &id, "--", "true"]).spawn().unwrap();
        let log = stockade.data().join("server.log");
        let refusals = || std::fs::read_to_string(&log).unwrap_or_default().matches("another server").count();
        wait_for("the command has found the folder in use", || refusals() > 0);
        signal(processes_with(&nap)[0], Signal::TERM);
        wait_for("the server has ended", || stockade.server_pid().is_none());
        stockade.serve();
        assert!(waiting.wait().unwrap().success());
        assert_eq!(refusals(), 1);
    });
}
