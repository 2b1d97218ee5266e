//! Mixed lifecycles, while the server is killed again and again. `STOCKADE_SOAK` is how many, and `STOCKADE_SEED` chooses
//! others.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const CLIENTS: usize = 4;
/// The mean number of requests between kills.
const KILL_EVERY: u64 = 80;

struct Soak {
    stockade: Stockade,
    requests: AtomicU64,
    acknowledged: Mutex<BTreeSet<String>>,
}

/// A sandbox, and the numbers of the files that it has been told it has.
#[derive(Clone)]
struct Model {
    id: String,
    files: Vec<u32>,
}

impl Soak {
    /// Nothing if the server has died before its whole reply.
    fn attempt(&self, method: &str, path: &str, body: &str) -> Option<(u16, Value)> {
        let (mut socket, mut reply) = (None, String::new());
        wait_for("a server listens", || {
            socket = UnixStream::connect(self.stockade.data().join("run/api.sock")).ok();
            socket.is_some()
        });
        let head =
            format!("{method} /api/v1{path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
        socket
            .as_ref()?
            .write_all((head + body).as_bytes())
            .and_then(|()| socket.as_ref().unwrap().read_to_string(&mut reply))
            .ok()?;
        self.requests.fetch_add(1, Relaxed);
        let (head, body) = reply.split_once("\r\n\r\n")?;
        let status = head[9..12].parse().unwrap();
        Some((status, if status == 204 { Value::Null } else { serde_json::from_str(body).ok()? }))
    }

    /// Sends it until there is a reply. That may be the status `again` if an earlier try was cut off, and may have worked.
    #[track_caller]
    fn call_or(&self, again: u16, method: &str, path: &str, body: &str) -> Value {
        let (tries, (status, reply)) =
            (0..).find_map(|tries| Some((tries, self.attempt(method, path, body)?))).unwrap();
        assert!((200..300).contains(&status) || tries > 0 && status == again, "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call_or(0, "POST", path, &body.to_string())
    }

    fn create(&self, name: &str, mut request: Value, files: Vec<u32>) -> Model {
        (request["name"], request["reuse"]) = (name.into(), true.into());
        let id = self.post("/sandboxes", request)["id"].as_str().unwrap().to_owned();
        self.acknowledged.lock().unwrap().insert(id.clone());
        Model { id, files }
    }

    #[track_caller]
    fn check(&self, model: &Model) {
        let found = self.post(&format!("/sandboxes/{}/exec", model.id), json!({ "command": "cat f[0-9]* </dev/null" }));
        assert_eq!(
            found["stdout"],
            model.files.iter().map(|number| format!("{number}\n")).collect::<String>(),
            "{found}"
        );
    }

    #[track_caller]
    fn delete(&self, path: &str) {
        self.call_or(404, "DELETE", path, "");
    }

    fn check_and_delete(&self, model: &Model) {
        self.check(model);
        let path = format!("/sandboxes/{}", model.id);
        self.delete(&path);
        assert_eq!((0..).find_map(|_| self.attempt("GET", &path, "")).unwrap().0, 404);
    }

    fn lifecycle(&self, name: &str, rng: &mut fastrand::Rng) {
        let volumes = (rng.u8(..8) == 0).then(|| {
            self.call_or(409, "POST", "/volumes", &json!({ "name": name }).to_string());
            json!([{ "name": name, "path": "/data" }])
        });
        let mut model = self.create(name, json!({ "volumes": volumes, "idle_s": 3600 }), Vec::new());
        let path = format!("/sandboxes/{}", model.id);
        for step in 0..rng.u32(1..6) {
            match rng.u8(..12) {
                0 | 1 => {
                    self.post(&format!("{path}/exec"), json!({ "command": format!("echo {step} 1<>f{step}") }));
                    model.files.push(step);
                }
                2 | 3 => {
                    self.call_or(0, "PUT", &format!("{path}/files?path=f{step}"), &format!("{step}\n"));
                    model.files.push(step);
                }
                4 => drop(self.post(&format!("{path}/exec"), json!({ "command": "exec sleep 3600", "detach": true }))),
                5..=7 => {
                    let (action, state) = [("pause", "paused"), ("stop", "stopped")][rng.usize(..2)];
                    let entered = self.post(&format!("{path}/{action}"), json!({}))["state"].take();
                    assert!(
                        (entered == state || entered == "stopped")
                            && self.call_or(0, "GET", &path, "")["state"] == entered
                    );
                }
                8 => {
                    let snapshot = format!("{name}-{step}");
                    self.call_or(409, "POST", &format!("{path}/snapshots"), &json!({ "name": snapshot }).to_string());
                    self.post(&format!("{path}/exec"), json!({ "command": "rm -f f[0-9]*" }));
                    self.check_and_delete(&self.create(
                        &snapshot,
                        json!({ "template": snapshot }),
                        model.files.clone(),
                    ));
                    self.post(&format!("{path}/restore"), json!({ "snapshot": snapshot }));
                    self.delete(&format!("/snapshots/{snapshot}"));
                }
                9 => {
                    let fork =
                        self.post(&format!("{path}/fork"), json!({}))["items"][0]["id"].as_str().unwrap().to_owned();
                    self.check_and_delete(&Model { id: fork, ..model.clone() });
                    // One that was not acknowledged may have been made all the same.
                    let all = self.call_or(0, "GET", "/sandboxes", "")["items"].take();
                    for fork in all.as_array().unwrap().iter().filter(|it| it["parent"] == model.id) {
                        self.delete(&format!("/sandboxes/{}", fork["id"].as_str().unwrap()));
                    }
                }
                10 => assert_eq!(self.post("/run", json!({ "argv": ["echo", name] }))["stdout"], format!("{name}\n")),
                _ => self.check(&model),
            }
        }
        self.check_and_delete(&model);
        volumes.iter().for_each(|_| self.delete(&format!("/volumes/{name}")));
    }

    /// Gives how often it has killed the server.
    fn run(&self, numbers: std::ops::Range<u64>, seed: u64, kills: bool) -> u32 {
        let (numbers, mut rng, mut killed) = (Mutex::new(numbers), fastrand::Rng::with_seed(seed), 0);
        let client = || {
            for number in std::iter::from_fn(|| numbers.lock().unwrap().next()) {
                self.lifecycle(&format!("s{number}"), &mut fastrand::Rng::with_seed(seed << 32 | number));
            }
        };
        std::thread::scope(|scope| {
            let (clients, mut due) = ([(); CLIENTS].map(|()| scope.spawn(client)), KILL_EVERY);
            while !clients.iter().all(|it| it.is_finished()) {
                std::thread::sleep(Duration::from_millis(rng.u64(1..20)));
                if kills && self.requests.load(Relaxed) >= due {
                    self.stockade.end_server(Signal::KILL);
                    self.stockade.ok(&["volume", "ls"]);
                    (due, killed) = (self.requests.load(Relaxed) + rng.u64(..2 * KILL_EVERY), killed + 1);
                }
            }
        });
        killed
    }

    fn descriptors(&self) -> Vec<std::path::PathBuf> {
        fs::read_dir(format!("/proc/{}/fd", self.stockade.server_pid().unwrap()))
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect()
    }
}

#[test]
fn lifecycles_under_kills_leave_nothing_behind_and_lose_nothing() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, seed) = (setting("STOCKADE_SOAK", 60), setting("STOCKADE_SEED", 1));
    let soak = Soak { stockade: Stockade::alone(), requests: 0.into(), acknowledged: Mutex::default() };
    let (stockade, before) = (&soak.stockade, KernelObjects::now());
    stockade.configure("pool = 2\nlinger = '1h'");
    stockade.ok(&["run", "--", "true"]);
    wait_for("the pool is full", || stockade.instances().len() == 2);
    let descriptors = soak.descriptors().len();

    // The last tenth is on one server, where a descriptor that leaks would show.
    let kills = soak.run(0..count - count / 10, seed, true);
    soak.run(count - count / 10..count, seed, false);
    println!("{count} lifecycles, {} requests, {kills} kills", soak.requests.load(Relaxed));
    assert!(kills > 0 && stockade.ids().is_empty());
    wait_for("the server has no more descriptors than it had", || soak.descriptors().len() <= descriptors + 4);
    // The filesystem that holds root's disks is in no mount table.
    let disks = || {
        soak.descriptors()
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .filter(|it| it.path().extension().is_some_and(|it| it == "img" || it == "new"))
            .count()
    };
    wait_for("only the pool has disks", || disks() <= 2);

    let mut unrecorded = soak.acknowledged.lock().unwrap().clone();
    for line in stockade.verified_log().lines().filter(|line| line.contains(r#""kind":"create""#)) {
        let record: Value = serde_json::from_str(line).unwrap();
        if record["outcome"] == "ok" {
            unrecorded.remove(record["sandbox"].as_str().unwrap());
        }
    }
    assert_eq!(unrecorded, BTreeSet::new());
    stockade.end_server(Signal::TERM);
    assert_eq!(stockade.on_host("cd data; find sandboxes snapshots volumes run/scratch -mindepth 1"), "");
    let rows =
        "SELECT id FROM operations WHERE outcome IS NULL UNION SELECT id FROM sandboxes UNION SELECT id FROM snapshots";
    assert!(stockade.query(rows).is_empty());
    wait_for("the kernel is as it was", || {
        let left = KernelObjects::now().added_since(&before);
        left.iter().take(3).for_each(|it| println!("left: {it}"));
        left.is_empty()
    });
}
