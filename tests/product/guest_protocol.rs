//! Version 1 of the agent's protocol, spelled out in bytes, since later servers must go on speaking it.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::harness::*;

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

    fn frame(&mut self, kind: u8, stream: u32) -> Vec<u8> {
        let mut header = [0; 9];
        self.0.read_exact(&mut header).unwrap();
        assert_eq!((header[0], &header[1..5]), (kind, &stream.to_le_bytes()[..]));
        let mut payload = vec![0; u32::from_le_bytes(header[5..].try_into().unwrap()) as usize];
        self.0.read_exact(&mut payload).unwrap();
        payload
    }

    fn event(&mut self, stream: u32) -> Value {
        serde_json::from_slice(&self.frame(EVENT, stream)).unwrap()
    }
}

#[test]
fn a_new_link_resumes_output_by_offset() {
    let stockade = Stockade::running();
    stockade.create(&[]);
    stockade.end_server(rustix::process::Signal::KILL);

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
