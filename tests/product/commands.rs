//! Running commands from the command line.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// Starts a client, and waits for its command's first line.
fn start(stockade: &Stockade, arguments: &[&str]) -> Child {
    let mut client = stockade.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_ne!(BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 0);
    client
}

#[test]
fn first_run_needs_no_set_up() {
    let stockade = Stockade::new();
    assert_eq!(stockade.ok(&["run", "--", "python3", "-c", "print(6*7)"]), "42\n");
    assert_eq!(stockade.ok(&["run", "python", "-c", "import socket; print(socket.gethostname())"]), "sandbox\n");
    assert!(stockade.ids().is_empty());
}

#[test]
fn exit_codes_are_a_shells() {
    let stockade = Stockade::running();
    let cases: [(&[&str], i32, &str); 5] = [
        (&["--", "sh", "-c", "echo oops >&2; exit 7"], 7, "oops"),
        (&["--", "sh", "-c", "kill -TERM $$"], 143, ""),
        (&["--", "no-such-program"], 127, "no-such-program: not found; check"),
        (&["--", "/etc/passwd"], 126, "permission denied"),
        (&["--timeout", "0.2", "--", "sleep", "600"], 124, "timed out"),
    ];
    for (arguments, code, message) in cases {
        let output = stockade.output(&[&["run"], arguments].concat());
        assert_eq!(output.status.code(), Some(code), "{arguments:?}");
        assert!(text(&output.stderr).contains(message), "{}", text(&output.stderr));
    }
}

#[test]
fn bytes_pass_unchanged_in_both_directions() {
    let stockade = Stockade::running();
    let mut input = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    let mut cat = stockade.command(&["run", "-i", "--", "tee", "/dev/stderr"]);
    let mut cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, sent) = (cat.stdin.take().unwrap(), &input);
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(sent).unwrap());
        cat.wait_with_output().unwrap()
    });
    assert!(output.status.success() && output.stdout == input && output.stderr == input);
}

#[test]
fn input_is_answered_line_by_line() {
    let stockade = Stockade::running();
    let mut cat =
        stockade.command(&["run", "-i", "--", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut lines) = (cat.stdin.take().unwrap(), BufReader::new(cat.stdout.take().unwrap()).lines());
    for word in ["one", "two", "three"] {
        writeln!(stdin, "{word}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), word);
    }
    drop(stdin);
    assert!(cat.wait().unwrap().success());
    assert_eq!(stockade.ok(&["run", "--", "wc", "-c"]), "0\n");
}

#[test]
fn json_prints_the_lean_result() {
    let stockade = Stockade::running();
    let output = stockade.output(&["run", "--json", "--", "sh", "-c", r"printf '1%%\r\033[32mdone\033[0m\n'; exit 3"]);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &result["exit_code"], &result["stdout"]), (Some(3), &json!(3), &json!("done\n")));
}

#[test]
fn a_background_child_neither_delays_the_result_nor_dies() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&[]);
    assert_eq!(stockade.stdout(&id, &format!("(sleep 0.1; seq 100000; exec sleep {nap}) & echo ok")), "ok\n");
    wait_for("the child has written past its pipe's size", || processes_with(&nap).len() == 1);
}

#[test]
fn timeout_kills_detached_grandchildren_and_no_others() {
    let (stockade, doomed, bystander) = (Stockade::running(), unique_sleep(), unique_sleep());
    let id = stockade.create(&[]);
    stockade.stdout(&id, &format!("sleep {bystander} &"));
    let command = format!("trap '' TERM; (setsid sh -c 'echo a; exec sleep {doomed}' &); sleep 600");
    let result = stockade.exec(&id, json!({ "command": command, "timeout_s": 2 }));
    assert_eq!(
        [&result["exit_code"], &result["timed_out"], &result["stdout"]],
        [&json!(124), &json!(true), &json!("a\n")]
    );
    assert_eq!((processes_with(&doomed).len(), processes_with(&bystander).len()), (0, 1));
}

#[test]
fn ctrl_c_reaches_the_command() {
    let stockade = Stockade::running();
    let (id, script) =
        (stockade.create(&[]), "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.1; done");
    for front in [&["run"][..], &["exec", &id]] {
        let client = start(&stockade, &[front, &["--", "sh", "-c", script]].concat());
        signal(client.id(), Signal::INT);
        let output = client.wait_with_output().unwrap();
        assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(5), "caught\n"));
    }
}

#[test]
fn a_command_that_ignores_termination_is_killed() {
    let stockade = Stockade::running();
    let mut client = start(&stockade, &["run", "--", "sh", "-c", "trap '' TERM; echo ready; sleep 600"]);
    signal(client.id(), Signal::TERM);
    assert_eq!(client.wait().unwrap().code(), Some(137));
}

#[test]
fn a_killed_run_client_leaves_no_sandbox() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    for script in [format!("echo ready; exec sleep {nap}"), format!("exec yes {nap}")] {
        let mut client = start(&stockade, &["run", "--", "sh", "-c", &script]);
        client.kill().and_then(|()| client.wait()).unwrap();
        wait_for("the sandbox is gone", || stockade.ids().is_empty() && stockade.instances().is_empty());
        assert!(processes_with(&nap).is_empty());
    }
}

#[test]
fn a_closed_pipe_ends_the_command() {
    let (stockade, word) = (Stockade::running(), unique_sleep());
    let mut client = start(&stockade, &["exec", &stockade.create(&[]), "--", "yes", &word]);
    drop(client.stdout.take());
    assert_eq!(client.wait().unwrap().code(), Some(141));
    wait_for("yes has ended", || processes_with(&word).is_empty());
}

#[test]
fn a_stalled_reader_holds_up_only_its_own_command() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let mut stalled =
        start(&stockade, &["exec", &id, "--", "sh", "-c", "echo ready; head -c 64M /dev/zero; touch done"]);
    assert_eq!(stockade.stdout(&id, "seq 200000 | tail -1; ls"), "200000\n");
    let rest = std::io::copy(&mut stalled.stdout.take().unwrap().take(u64::MAX), &mut std::io::sink()).unwrap();
    assert!(stalled.wait().unwrap().success() && rest > (64 << 20) - 8192);
}

#[test]
fn a_cut_stream_never_looks_like_success() {
    let stockade = Stockade::running();
    let client = start(&stockade, &["run", "--", "sh", "-c", "echo ready; sleep 600"]);
    stockade.end_server(Signal::KILL);
    let output = client.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(text(&output.stderr).contains("lost the connection"));
}

#[test]
fn non_blocking_and_unreadable_streams_are_handled() {
    let stockade = Stockade::running();
    let ((theirs_in, mut feed), (mut drain, theirs_out)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&theirs_in, true).and(rustix::io::ioctl_fionbio(&theirs_out, true)).unwrap();
    let script = "head -c 1M /dev/zero; cat";
    let mut client =
        stockade.command(&["run", "-i", "--", "sh", "-c", script]).stdin(theirs_in).stdout(theirs_out).spawn().unwrap();
    wait_for("the pipe is filling", || rustix::io::ioctl_fionread(&drain).unwrap() > 0);
    feed.write_all(b"end").unwrap();
    drop(feed);
    let mut output = Vec::new();
    drain.read_to_end(&mut output).unwrap();
    assert!(client.wait().unwrap().success() && output.len() == (1 << 20) + 3);

    let folder = std::fs::File::open("/").unwrap();
    let output = stockade.command(&["run", "-i", "--", "cat"]).stdin(folder).output().unwrap();
    assert!(output.status.code() == Some(125) && text(&output.stderr).contains("cannot read standard input"));
}
