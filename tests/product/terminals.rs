//! Terminals, inside a real `tmux`.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_shell_has_job_control_follows_the_window_and_runs_top() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let (id, tmux) = (stockade.create(&[]), Tmux::start(&stockade));
    tmux.types(&format!(
        "before=$(stty -g); $S shell {id}; echo status $? $(test $before = $(stty -g) && echo restored)"
    ));
    tmux.shows("user@sandbox:~$");
    tmux.types("stty size");
    tmux.shows("30 100");
    tmux.run(&["resize-window", "-x", "90", "-y", "25"]);
    tmux.types("until [ \"$(stty size)\" = '25 90' ]; do sleep 0.01; done; echo re$((0))sized");
    tmux.shows("re0sized");

    tmux.types(&format!("sleep {nap}"));
    wait_for("it sleeps", || processes_with(&nap).len() == 1);
    tmux.run(&["send-keys", "C-z"]);
    tmux.shows("Stopped");
    tmux.types("clear; fg");
    wait_for("it is in the foreground again", || !tmux.shows("sleep").contains("Stopped"));
    wait_for("Ctrl-C has ended it", || (tmux.run(&["send-keys", "C-c"]), processes_with(&nap).is_empty()).1);

    tmux.types("top");
    assert!(tmux.shows("stockade-guest").contains("Tasks:"));
    tmux.run(&["send-keys", "q"]);
    tmux.shows("user@sandbox:~$");
    tmux.types("exit 7");
    tmux.shows("status 7 restored");
}

#[test]
fn vim_survives_leaving_a_restart_and_a_closed_window() {
    let stockade = Stockade::running();
    let (id, tmux) = (stockade.create(&[]), Tmux::start(&stockade));
    tmux.types(&format!("$S exec -it {id} -- vim -u NONE -N note"));
    tmux.shows("\"note\"");
    // The terminal's answers to vim's questions are input too, and must not come between Enter and `~d`.
    tmux.run(&["send-keys", "-l", "ihéllo 漢字"]);
    tmux.shows("héllo 漢字");
    tmux.types("");
    wait_for("the cursor is on the next line", || tmux.run(&["display-message", "-p", "#{cursor_y}"]) == "1\n");
    tmux.run(&["send-keys", "-l", "~d"]);
    assert!(!tmux.shows("stockade attach").contains("héllo"));

    let attach = format!("$S attach {id} {}", stockade.ok(&["ps", "-q", &id]).trim());
    tmux.types(&attach);
    tmux.shows("héllo 漢字");
    stockade.end_server(rustix::process::Signal::KILL);
    // Keys that are typed while the server is away may be lost.
    wait_for("keys arrive again", || (tmux.run(&["send-keys", "x"]), tmux.shows("héllo").contains("\nx")).1);
    drop(tmux);

    let tmux = Tmux::start(&stockade);
    tmux.types(&format!("{attach}; echo status $?"));
    tmux.shows("héllo 漢字");
    tmux.run(&["send-keys", "Escape"]);
    wait_for("vim takes commands", || !tmux.shows("héllo").contains("INSERT"));
    tmux.types(":2d|wq");
    tmux.shows("status 0");
    assert_eq!(stockade.stdout(&id, "cat note"), "héllo 漢字\n");
}

#[test]
fn a_terminal_works_over_rest() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let command =
        "test -t 0 -a -t 2 && stty size </dev/tty && printf '\\033[1m%s\\033[0m\\n' $TERM >&2; seq 3000 | tail -1";
    let result = stockade.exec(&id, json!({ "command": command, "tty": { "cols": 120, "rows": 40 } }));
    assert_eq!([&result["stdout"], &result["stderr"]], ["40 120\nxterm-256color\n3000\n", ""]);

    let shell = stockade.exec(&id, json!({ "tty": {}, "detach": true }));
    let at = format!("/sandboxes/{id}/processes/{}", shell["process"].as_str().unwrap());
    stockade.request("POST", &format!("{at}/resize"), r#"{"cols": 0}"#).error(400, "invalid_request");
    stockade.request("POST", &format!("{at}/resize"), r#"{"cols": 77, "rows": 11}"#).expect(204);
    stockade.request("POST", &format!("{at}/stdin?close=true"), "stty size; cat; (exit 4)\n").expect(204);
    let ended = stockade.request("GET", &format!("{at}/output?wait_s=100"), "").expect(200);
    assert!(ended["exit_code"] == 4 && ended["stdout"].as_str().unwrap().contains("11 77\n"), "{ended}");
}

#[test]
fn a_shell_at_its_prompt_is_idle_and_one_at_work_is_not() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&["--idle", "2"]);
    let shell = stockade.exec(&id, json!({ "tty": {}, "detach": true }));
    success(
        stockade.with_input(&["stdin", &id, shell["process"].as_str().unwrap()], format!("sleep {nap}\n").as_bytes()),
    );
    wait_for("it sleeps", || processes_with(&nap).len() == 1);
    let expiry = stockade.inspect(&id)["expires_at"].clone();
    wait_for("the idle time has been renewed", || stockade.inspect(&id)["expires_at"] != expiry);
    signal(processes_with(&nap)[0], rustix::process::Signal::KILL);
    wait_for("it has gone idle", || stockade.ids().is_empty());
}

#[test]
fn cp_shows_progress_on_a_terminal_only() {
    let stockade = Stockade::running();
    let (id, tmux) = (stockade.create(&[]), Tmux::start(&stockade));
    std::fs::write(stockade.path("big"), vec![1; 3 << 20]).unwrap();
    assert_eq!(stockade.output(&["cp", "big", &format!("{id}:")]).stderr, b"");
    tmux.types(&format!("$S cp {id}:big back"));
    tmux.shows("100%  3.0 MiB");
}
