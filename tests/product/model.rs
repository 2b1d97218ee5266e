//! Random lifecycle operations from several threads at once, beside a model of what each sandbox's files must be.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::harness::*;

type Files = BTreeMap<char, u32>;

struct Model<'a> {
    stockade: &'a Stockade,
    /// A thread takes a sandbox out for as long as it changes or reads its files.
    sandboxes: Mutex<Vec<(String, Files)>>,
    snapshots: Mutex<Vec<(String, Files)>>,
    /// Of all that ever were.
    ids: Mutex<Vec<String>>,
}

impl Model<'_> {
    /// Another thread may stop the sandbox during a command, so each is one that can be repeated.
    fn run(&self, id: &str, command: &str) -> String {
        let mut output = None;
        wait_for("a command gets through", || {
            let reply = self.stockade.request(
                "POST",
                &format!("/sandboxes/{id}/exec"),
                &json!({ "command": command }).to_string(),
            );
            output = Some(reply)
                .filter(|reply| reply.status != 409)
                .map(|reply| reply.expect(200))
                .filter(|it| it["exit_code"] == 0);
            output.is_some()
        });
        output.unwrap()["stdout"].as_str().unwrap().into()
    }

    fn check(&self, id: &str, files: &Files) {
        let expected: String = files.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        assert_eq!(self.run(id, "grep -sH . [a-e]; :"), expected, "in {id}");
    }

    fn post(&self, path: &str, body: serde_json::Value, status: u16) -> serde_json::Value {
        self.stockade.request("POST", path, &body.to_string()).expect(status)
    }

    fn add(&self, sandbox: &serde_json::Value, files: Files) {
        let id = sandbox["id"].as_str().unwrap().to_owned();
        self.ids.lock().unwrap().push(id.clone());
        self.sandboxes.lock().unwrap().push((id, files));
    }

    fn step(&self, rng: &mut fastrand::Rng) {
        let mut all = self.sandboxes.lock().unwrap();
        let (count, snapshot) = (all.len(), rng.choice(self.snapshots.lock().unwrap().clone()));
        let taken = (count > 0).then(|| all.swap_remove(rng.usize(..count)));
        drop(all);
        let Some((id, mut files)) = taken else {
            return self.add(&self.post("/sandboxes", json!({}), 201), Files::new());
        };
        let (name, path) = (rng.char('a'..='e'), format!("/sandboxes/{id}"));
        match (rng.u8(..12), snapshot) {
            (0, _) => drop((files.remove(&name), self.run(&id, &format!("rm -f {name}")))),
            (1, _) => {
                let snapshot = self.post(&format!("{path}/snapshots"), json!({}), 201)["id"].as_str().unwrap().into();
                self.snapshots.lock().unwrap().push((snapshot, files.clone()));
            }
            (2 | 3, Some((snapshot, then))) => {
                files = (self.post(&format!("{path}/restore"), json!({ "snapshot": snapshot }), 200), then).1
            }
            (4, Some((snapshot, then))) => {
                self.add(&self.post("/sandboxes", json!({ "template": snapshot }), 201), then)
            }
            (5, _) => {
                let forked = self.post(&format!("{path}/fork"), json!({ "count": rng.u8(1..3) }), 201);
                forked["items"].as_array().unwrap().iter().for_each(|fork| self.add(fork, files.clone()));
            }
            (6 | 7, _) if count > 2 => {
                self.check(&id, &files);
                return drop(self.stockade.request("DELETE", &path, "").expect(204));
            }
            (8, _) => self.check(&id, &files),
            _ => {
                let value = rng.u32(..);
                self.run(&id, &format!("echo {value} > {name}"));
                files.insert(name, value);
            }
        }
        self.sandboxes.lock().unwrap().push((id, files));
    }

    /// What changes no file, to sandboxes that other threads are working on.
    fn disturb(&self, rng: &mut fastrand::Rng) {
        let Some(id) = rng.choice(self.ids.lock().unwrap().clone()) else { return };
        let call = |action: &str, body| {
            let reply = self.stockade.request("POST", &format!("/sandboxes/{id}/{action}"), body);
            assert!([200, 201, 404].contains(&reply.status), "{action}: {}", text(&reply.body));
        };
        match rng.u8(..4) {
            0 => call("stop", ""),
            1 => call("reviews", r#"{"path": "/home/user"}"#),
            2 => drop(self.stockade.ok(&["ls"])),
            // A command that has begun waits until somebody resumes it.
            _ => drop((call("pause", ""), call("resume", ""))),
        }
    }
}

#[test]
fn files_are_what_the_model_says_whatever_happens_at_once() {
    let (stockade, is_over) = (Stockade::running(), AtomicBool::new(false));
    let model =
        &Model { stockade: &stockade, sandboxes: Mutex::default(), snapshots: Mutex::default(), ids: Mutex::default() };
    for round in 0..2 {
        is_over.store(false, Ordering::Relaxed);
        std::thread::scope(|scope| {
            let work = |seed| {
                scope.spawn(move || {
                    (0..25).fold(fastrand::Rng::with_seed(seed), |mut rng, _| (model.step(&mut rng), rng).1)
                })
            };
            let (workers, is_over) = ([1, 2, 3].map(|seed| work(10 * round + seed)), &is_over);
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(round);
                while !is_over.load(Ordering::Relaxed) {
                    model.disturb(&mut rng);
                }
            });
            let have_passed = workers.map(|worker| worker.join().is_ok());
            is_over.store(true, Ordering::Relaxed);
            assert_eq!(have_passed, [true; 3]);
        });
        stockade.end_server(rustix::process::Signal::KILL);
        let all = model.sandboxes.lock().unwrap().clone();
        assert_eq!((stockade.ids().len(), stockade.instances().len()), (all.len(), all.len()));
        all.iter().for_each(|(id, files)| model.check(id, files));
    }
    assert!(model.snapshots.lock().unwrap().len() > 3 && model.ids.lock().unwrap().len() > 10);
}
