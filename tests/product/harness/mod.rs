//! A data directory with its server, and ways to talk to it.

mod clients;
mod evidence;
mod http;
mod images;
mod kernel;
mod namespace;
mod project;
mod site;
mod tmux;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use clients::{E2B_CONFIG, NO_CLIENTS, client_test, clients};
pub use evidence::{fingerprint, near};
pub use http::Response;
pub use kernel::{KernelObjects, children_of, is_alive, processes_with, status_of};
pub use namespace::in_own_namespaces;
pub use project::GIT;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
pub use site::{SITE_CONFIG, Site, WEBSOCKET};
pub use tmux::Tmux;

/// Generous, because it only bounds a failure, and hosts may be emulated.
const PATIENCE: Duration = Duration::from_secs(120);

pub const ADMIN_KEY: &str = "stk_0123456789abcdef0123456789abcdef";

/// Leaves the test, saying why, unless the condition holds.
#[macro_export]
macro_rules! need {
    ($condition:expr, $why:expr) => {
        if !$condition {
            // Written past the harness's capture, so that it shows.
            let line = format!("skipped {}: {}\n", std::thread::current().name().unwrap(), $why);
            std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
            return;
        }
    };
}

pub fn binary() -> PathBuf {
    std::env::var_os("STOCKADE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_stockade").into()).into()
}

/// The one that sandboxes get unless a test names another.
pub fn tier() -> String {
    std::env::var("STOCKADE_TEST_TIER").unwrap_or("container".into())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295")
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A number of seconds to `sleep` that no other process on the host has among its arguments.
pub fn unique_sleep() -> String {
    format!("600.{}", fastrand::u64(1 << 60..))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Standard output of a process that must have succeeded.
#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{}\n{}{}", output.status, text(&output.stdout), text(&output.stderr));
    text(&output.stdout)
}

pub struct Stockade {
    dir: tempfile::TempDir,
    /// Shared by all tests but one that looks at the whole host.
    _turn: File,
    server: Option<Child>,
}

impl Stockade {
    /// No server runs until a command starts one.
    pub fn new() -> Self {
        Self::in_turn(File::lock_shared)
    }

    /// With a running server.
    pub fn with_config(config: &str) -> Self {
        let stockade = Self::new();
        stockade.configure(config);
        stockade.ok(&["ls"]);
        stockade
    }

    pub fn running() -> Self {
        Self::with_config("pool = 0")
    }

    /// Waits until no other test has a sandbox.
    pub fn alone() -> Self {
        Self::in_turn(File::lock)
    }

    fn in_turn(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let turn = File::open(binary()).unwrap();
        lock(&turn).unwrap();
        let dir = tempfile::Builder::new().prefix("stockade-test-").tempdir().unwrap();
        fs::create_dir(dir.path().join("data")).unwrap();
        let stockade = Self { dir, _turn: turn, server: None };
        if tier() != "container" {
            // One boot serves all tests.
            for name in ["tiers", "kernels"] {
                let shared = Path::new(&std::env::var_os("STOCKADE_TEST_TIERS").unwrap()).join(name);
                fs::create_dir_all(&shared)
                    .and_then(|()| std::os::unix::fs::symlink(shared, stockade.data().join(name)))
                    .unwrap();
            }
            stockade.configure("pool = 0");
        }
        stockade
    }

    pub fn configure(&self, config: &str) {
        let chosen = (tier() != "container").then(|| format!("default_tier = '{}'\nallow_emulation = true\n", tier()));
        fs::write(self.data().join("config.toml"), chosen.unwrap_or_default() + config).unwrap();
    }

    /// For use inside [`in_own_namespaces`].
    pub fn put_data_on_a_disk_of(&self, mib: u64) {
        let script = match is_root() {
            true => "truncate -s $0M small.img; /sbin/mkfs.ext4 -q -m0 -b4096 small.img; mount -o loop small.img data",
            false => "mount -t tmpfs -o size=$0m tmpfs data",
        };
        success(self.program("sh").args(["-ec", script, &mib.to_string()]).output().unwrap());
    }

    /// A path for the test's own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn data(&self) -> PathBuf {
        self.path("data")
    }

    /// Gives `program` the environment in which `stockade` finds this data directory and nothing else of the user's.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_remove("TRACEPARENT")
            .env_remove("STOCKADE_URL")
            .env_remove("STOCKADE_API_KEY")
            .env("STOCKADE_DATA_DIR", self.data());
        command.env("XDG_CACHE_HOME", self.path("cache")).env("HOME", self.dir.path()).env_remove("XDG_CONFIG_HOME");
        // A server takes its proxy, its certificates and its mirrors from these.
        let is_of_machine = |name: &str| {
            ["_proxy", "ssl_", "_ca_", "pip_", "npm_", "cargo_registries"]
                .iter()
                .any(|part| name.to_lowercase().contains(part))
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_of_machine(name)) {
            command.env_remove(name);
        }
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        command
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        success(self.output(arguments))
    }

    /// `input` must fit a pipe.
    pub fn with_input(&self, arguments: &[&str], input: &[u8]) -> Output {
        let (stdin, mut feed) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut feed, input).map(|()| drop(feed)).unwrap();
        self.command(arguments).stdin(stdin).output().unwrap()
    }

    /// Starts shell text, and gives its process.
    #[track_caller]
    pub fn detach(&self, id: &str, command: &str) -> String {
        self.ok(&["exec", "--detach", id, "-c", command]).trim().into()
    }

    /// Standard error of a command that Stockade must refuse, with a hint.
    #[track_caller]
    pub fn refused(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert_eq!(output.status.code(), Some(125), "{arguments:?}: {}", text(&output.stderr));
        text(&output.stderr)
    }

    #[track_caller]
    pub fn create(&self, options: &[&str]) -> String {
        self.ok(&[&["create"], options].concat()).trim().into()
    }

    /// The result of shell text, over REST.
    #[track_caller]
    pub fn sh(&self, id: &str, command: &str) -> Value {
        self.exec(id, json!({ "command": command }))
    }

    #[track_caller]
    pub fn exec(&self, id: &str, request: Value) -> Value {
        self.request("POST", &format!("/sandboxes/{id}/exec"), &request.to_string()).expect(200)
    }

    /// Standard output of shell text that must succeed.
    #[track_caller]
    pub fn stdout(&self, id: &str, command: &str) -> String {
        self.ok(&["exec", id, "--", "bash", "-c", command])
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    pub fn inspect(&self, id: &str) -> Value {
        serde_json::from_str(&self.ok(&["inspect", id])).unwrap()
    }

    pub fn ids(&self) -> Vec<String> {
        self.ok(&["ls", "-q"]).lines().map(String::from).collect()
    }

    pub fn enforces(&self, limit: &str) -> bool {
        let id = self.create(&[]);
        let unenforced = self.inspect(&id)["unenforced"].as_array().unwrap().contains(&json!(limit));
        self.ok(&["rm", &id]);
        assert!(!(unenforced && is_root()), "root must enforce {limit}");
        !unenforced
    }

    pub fn has_root_user(&self) -> bool {
        self.output(&["run", "--user", "root", "--", "true"]).status.success()
    }

    pub fn instances(&self) -> Vec<PathBuf> {
        fs::read_dir(self.data().join("sandboxes")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// The host's pid for the agent of the only sandbox.
    pub fn agent_pid(&self) -> u32 {
        let [instance] = &self.instances()[..] else { panic!("not exactly one sandbox") };
        fs::read_link(instance.join("init")).unwrap().to_str().unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// On cgroup v1, a frozen process dies only once it is thawed.
    pub fn kill_paused(&self, pid: u32) {
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        signal(pid, Signal::KILL);
        if let Some((_, group)) = groups.lines().find_map(|line| line.split_once(":freezer:")) {
            fs::write(format!("/sys/fs/cgroup/freezer{group}/freezer.state"), "THAWED").unwrap();
        }
        wait_for("it has died", || !is_alive(pid));
    }

    pub fn server_pid(&self) -> Option<u32> {
        let lock = File::open(self.data().join("run/server.lock")).ok()?;
        lock.try_lock_shared().is_err().then(|| std::io::read_to_string(lock).ok()?.parse().ok())?
    }

    pub fn end_server(&self, how: Signal) {
        if let Some(pid) = self.server_pid() {
            signal(pid, how);
            wait_for("the server has ended", || !is_alive(pid) && self.server_pid() != Some(pid));
        }
    }

    /// Runs `stockade serve` on a loopback port, and gives its URL. For use inside [`in_own_namespaces`].
    pub fn serve(&mut self) -> String {
        let log = self.path("serve.log");
        let mut serve = self.command(&["serve", "--listen", "127.0.0.1:0", "--pool", "0"]);
        self.server =
            Some(serve.env("STOCKADE_API_KEY", ADMIN_KEY).stderr(File::create(&log).unwrap()).spawn().unwrap());
        let url = || {
            let log = fs::read_to_string(&log).unwrap();
            log.lines().find_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["url"].as_str()?.to_owned()))
        };
        wait_for("the server listens", || url().is_some());
        url().unwrap()
    }

    pub fn query(&self, sql: &str) -> Vec<String> {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let database = rusqlite::Connection::open_with_flags(self.data().join("stockade.db"), flags).unwrap();
        database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

impl Drop for Stockade {
    /// With its database emptied, a server owns nothing, so the next one removes every project's sandboxes.
    fn drop(&mut self) {
        self.end_server(Signal::TERM);
        let _ = self.server.take().map(|mut server| server.wait());
        let has_any = |folder| self.data().join(folder).read_dir().is_ok_and(|mut left| left.next().is_some());
        if has_any("sandboxes") || !is_root() && (has_any("snapshots") || has_any("volumes")) {
            let database = rusqlite::Connection::open(self.data().join("stockade.db"));
            database
                .and_then(|database| {
                    database.execute_batch("DELETE FROM sandboxes; DELETE FROM snapshots; DELETE FROM volumes")
                })
                .unwrap();
            self.configure("pool = 0");
            self.output(&["ls"]);
            self.end_server(Signal::TERM);
            assert!(std::thread::panicking() || self.instances().is_empty());
        }
        // An image's files may belong to other ids, which only a server can remove.
        if !is_root() && has_any("images/layers") {
            let database = rusqlite::Connection::open(self.data().join("stockade.db"));
            database.and_then(|database| database.execute("DELETE FROM templates", [])).unwrap();
            let _ = fs::remove_dir_all(self.data().join("images/steps"));
            self.output(&["template", "prune"]);
            self.end_server(Signal::TERM);
        }
        if fs::read_to_string("/proc/self/mounts").unwrap().contains(self.data().to_str().unwrap()) {
            self.program("umount").args(["--lazy", "data"]).status().unwrap();
        }
    }
}
