//! Version 1 of the agent's protocol, spelled out in bytes, since later servers must go on speaking it.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

const OPEN: u8 = 1;
const EVENT: u8 = 2;
const STDOUT: u8 = 5;

struct Link(UnixStream);

impl Link {
    fn to_agent(stockade: &Stockade) -> Self {
        let instance = std::fs::File::open(&stockade.instances()[0]).unwrap();
        let mut link = Self(UnixStream::connect(format!("/proc/self/fd/{}/link.sock", instance.as_raw_fd())).unwrap());
        link.open(1, json!({ "hello": { "oldest": 1, "newest": 9 } }));
        assert_eq!(link.event(1), json!({ "welcome": { "version": 1 } }));
        link
    }

    fn open(&mut self, stream: u32, request: Value) {
        let payload = request.to_string().into_bytes();
        let frame = [&[OPEN][..], &stream.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), &payload];
        self.0.write_all(&frame.concat()).unwrap();
    }

    fn next(&mut self, stream: u32) -> (u8, Vec<u8>) {
        let mut header = [0; 9];
        self.0.read_exact(&mut header).unwrap();
        assert_eq!(header[1..5], stream.to_le_bytes());
        let mut payload = vec![0; u32::from_le_bytes(header[5..].try_into().unwrap()) as usize];
        self.0.read_exact(&mut payload).unwrap();
        (header[0], payload)
    }

    fn frame(&mut self, kind: u8, stream: u32) -> Vec<u8> {
        let (found, payload) = self.next(stream);
        assert_eq!(found, kind);
        payload
    }

    /// Gives its pid, all that it has put out, and its exit code or the kind of its failure.
    fn run(&mut self, more: &Value) -> (Value, String, Value) {
        let mut start = json!({ "process": "p", "identity": { "user": "user" }, "env": {}, "stdin": false });
        start.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.open(2, json!({ "start": start }));
        let (mut pid, mut output) = (Value::Null, Vec::new());
        loop {
            match self.next(2) {
                (EVENT, event) => match serde_json::from_slice::<Value>(&event).unwrap() {
                    it if it["started"].is_object() => pid = it["started"]["pid"].clone(),
                    it if it["exited"].is_object() => return (pid, text(&output), it["exited"]["code"].clone()),
                    it => return (pid, text(&output), it["failed"]["kind"].clone()),
                },
                (_, bytes) => output.extend(bytes),
            }
        }
    }

    /// Gives the host's pid of the child that then waits, and its own. On a busy machine it may be gone before it is seen.
    fn expect(&mut self, agent: u32) -> (u32, u32) {
        let mut found = None;
        wait_for("a standby", || {
            self.open(0, json!("expect"));
            found = grandchildren_of(agent).pop().and_then(|pid| Some((pid, status_of(pid, "NSpid:")?)));
            found.is_some()
        });
        found.unwrap()
    }

    fn event(&mut self, stream: u32) -> Value {
        serde_json::from_slice(&self.frame(EVENT, stream)).unwrap()
    }
}

fn grandchildren_of(agent: u32) -> Vec<u32> {
    children_of(agent).into_iter().flat_map(children_of).collect()
}

fn keepers_lend_memory() -> bool {
    cfg!(target_arch = "x86_64") && std::fs::read("/proc/sys/fs/suid_dumpable").unwrap() != b"1\n"
}

/// With a link of the test's own to its one container.
fn without_server() -> (Stockade, Link, u32) {
    let stockade = Stockade::running();
    stockade.create(&["--tier", "container"]);
    stockade.end_server(Signal::KILL);
    let (link, agent) = (Link::to_agent(&stockade), stockade.agent_pid());
    (stockade, link, agent)
}

#[test]
fn a_command_that_was_expected_is_like_any_other() {
    need!(keepers_lend_memory(), "this host may have no standbys");
    let (_stockade, mut link, agent) = without_server();
    let look =
        "id; pwd; umask; ls /proc/$$/fd; cat /proc/self/cgroup; grep -E '^(Cap|Sig[BI]|Seccomp:)' /proc/self/status
        cut -d ' ' -f 6 /proc/$$/stat | grep -cx $$; echo ${#LONG} >/dev/stdout; test -t 1; exit $(($? + 2))";
    let shell = json!({ "shell": look });
    let cases = [
        (json!({ "program": shell }), json!(3)),
        (json!({ "program": shell, "env": { "LONG": "x".repeat(20_000) } }), json!(3)),
        (json!({ "program": shell, "terminal": { "cols": 80, "rows": 24 } }), json!(2)),
        (json!({ "program": shell, "identity": { "user": "nobody-here" } }), json!("unknown_user")),
        (json!({ "program": shell, "identity": { "user": "user", "cwd": "/nowhere" } }), json!("no_path")),
        (json!({ "program": { "argv": ["no-such-program"] } }), json!(127)),
        (json!({ "program": { "argv": vec!["echo"; 1100] } }), json!(0)),
    ];
    for (start, ending) in &cases {
        let (_, output, found) = link.run(start);
        assert_eq!(found, *ending, "{output}");
        link.expect(agent);
        let (_, expected_output, found) = link.run(start);
        assert_eq!((expected_output, &found), (output, ending));
    }
    wait_for("the standby becomes the command", || link.expect(agent).1 == link.run(&cases[0].0).0);
}

#[test]
fn a_standby_ends_by_itself_and_is_never_beside_a_workload() {
    need!(keepers_lend_memory(), "this host may have no standbys");
    let (_stockade, mut link, agent) = without_server();
    let echo = json!({ "program": { "argv": ["echo", "here"] } });
    link.expect(agent);
    wait_for("it and its keeper have ended", || children_of(agent).is_empty());

    let (standby, _) = link.expect(agent);
    let _ = rustix::process::kill_process(Pid::from_raw(standby as i32).unwrap(), Signal::KILL);
    wait_for("its keeper has ended", || children_of(agent).is_empty());
    assert_eq!(link.run(&echo).1, "here\n");

    link.run(&json!({ "program": { "shell": "sleep 600 >/dev/null 2>&1 &" } }));
    link.open(0, json!("expect"));
    link.open(3, json!("activity"));
    link.event(3);
    let [keeper] = children_of(agent)[..] else { panic!("there is more than the keeper of `sleep`") };

    let stray = children_of(keeper);
    signal(keeper, Signal::KILL);
    wait_for("the agent has collected the keeper", || children_of(agent) == stray);
    link.open(0, json!("expect"));
    link.open(3, json!("activity"));
    link.event(3);
    assert_eq!(children_of(agent), stray);
}

#[test]
fn a_pause_ends_a_standby() {
    need!(keepers_lend_memory(), "this host may have no standbys");
    let (_stockade, mut link, agent) = without_server();
    link.expect(agent);
    link.open(3, json!({ "pause": { "by_signal": true } }));
    assert_eq!(link.event(3), "done");
    wait_for("nothing is left stopped", || children_of(agent).is_empty());
}

#[test]
fn there_is_no_standby_under_a_low_limit_of_processes() {
    let stockade = Stockade::running();
    need!(stockade.enforces("pids"), "this server cannot limit processes");
    stockade.create(&["--tier", "container", "--pids", "15"]);
    stockade.end_server(Signal::KILL);
    let mut link = Link::to_agent(&stockade);
    link.open(0, json!("expect"));
    link.open(3, json!("activity"));
    link.event(3);
    assert!(children_of(stockade.agent_pid()).is_empty());
}

#[test]
fn a_new_link_resumes_output_by_offset() {
    let stockade = Stockade::running();
    stockade.create(&[]);
    stockade.end_server(Signal::KILL);

    let mut first = Link::to_agent(&stockade);
    let start = json!({
        "process": "p", "program": { "shell": "echo one; read; echo two; exit 4" }, "identity": { "user": "user" },
        "env": {}, "stdin": true, "a_later_field": 1,
    });
    first.open(2, json!({ "start": start }));
    assert!(first.event(2)["started"]["pid"].is_u64());
    assert_eq!(first.frame(STDOUT, 2), b"one\n");

    // Taking over closes the command's input, so it runs to its end.
    let mut second = Link::to_agent(&stockade);
    second.open(2, json!({ "a_later_request": {} }));
    assert_eq!(second.event(2)["failed"]["kind"], "unsupported");
    second.open(3, json!({ "attach": { "process": "p", "from": { "stdout": 4, "stderr": 0 } } }));
    assert!(second.event(3)["started"]["pid"].is_u64());
    assert_eq!(second.frame(STDOUT, 3), b"two\n");
    assert_eq!(second.event(3)["exited"]["code"], 4);
    second.open(4, json!({ "describe": { "process": "p" } }));
    assert_eq!(second.event(4)["status"]["output"], json!({ "stdout": 8, "stderr": 0 }));
    let read = json!({ "read": { "lines": { "skip": 0, "take": 1 } } });
    second.open(5, json!({ "file": { "identity": { "user": "user" }, "path": b"/etc/hostname", "operation": read } }));
    assert!(second.event(5)["started"].is_object());
    assert_eq!((second.frame(STDOUT, 5), second.event(5)), (b"sandbox\n".into(), json!("done")));
}
