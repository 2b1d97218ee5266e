//! Six scripted tasks of an agent's, in a sandbox and in one shell on the host.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use stockade_api::{Error, ExecRequest, Result, Tier, UrlRequest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::fixtures::{CLONE, Fixtures, INSTALL, TEST};
use super::measures::PAUSE;
use super::samples::{Samples, Summary};
use crate::print;
use crate::scratch::Server;

const MAX_ROUNDS: u32 = 7;
/// Usual for English and code. No tokenizer is built in.
const BYTES_IN_A_TOKEN: usize = 4;
/// In place of a command: fetch the page at `$PORT`.
const FETCH: &str = "fetch";
const END: &str = "\u{1e}";
const PATIENCE: Duration = Duration::from_secs(60);

/// Each with its steps, and what the last must show.
const TASKS: [(&str, &[&str], &str); 6] = [
    ("run a script", &["echo 'print(sum(n * n for n in range(1000)))' >squares.py", "python3 squares.py"], "332833500"),
    (
        "install a dependency",
        &[INSTALL, "PYTHONPATH=deps python3 -c 'import greeting; print(greeting.greet(7))'"],
        "hello, 7",
    ),
    (
        "compile a C program",
        &[
            r#"printf '#include <stdio.h>\nint main(void) { printf("%%d", 6 * 7); }' >main.c"#,
            "cc -O2 -o main main.c",
            "./main",
        ],
        "42",
    ),
    (
        "keep state over several calls",
        &["mkdir notes && cd notes", "export COUNT=41", "echo $((COUNT + 1)) >count", "cat ../notes/count"],
        "42",
    ),
    (
        "serve a page and fetch its preview",
        &["echo '<h1>It works</h1>' >index.html", "python3 -m http.server --bind 127.0.0.1 $PORT &>/dev/null &", FETCH],
        "It works",
    ),
    ("clone a repository and run its tests", &[CLONE, INSTALL, TEST], "OK"),
];

#[derive(Serialize)]
pub struct Task {
    pub task: &'static str,
    pub stockade: Side,
    pub host: Side,
}

#[derive(Serialize)]
pub struct Side {
    pub steps: usize,
    /// An estimate, from the length of the commands and of what came back.
    pub tokens: usize,
    pub wall: Option<Summary>,
}

/// What an agent would have sent and been shown, for each step.
type Transcript = Vec<(&'static str, String)>;

#[derive(Default)]
struct Rounds(Samples, Transcript);

impl Rounds {
    fn add<E>(&mut self, began: Instant, done: std::result::Result<Transcript, E>, expected: &str) {
        self.1 = done.unwrap_or_default();
        self.0.add(began, usize::from(!self.1.last().is_some_and(|(_, shown)| shown.contains(expected))));
    }

    fn side(self) -> Side {
        let bytes: usize = self.1.iter().map(|(sent, shown)| sent.len() + shown.len()).sum();
        Side { steps: self.1.len(), tokens: bytes.div_ceil(BYTES_IN_A_TOKEN), wall: self.0.summary() }
    }
}

pub async fn measure(server: &Server, fixtures: &Fixtures, runs: u32) -> Result<Vec<Task>> {
    let mut measured = Vec::new();
    for (task, steps, expected) in TASKS {
        let (mut ours, mut theirs) = (Rounds::default(), Rounds::default());
        for _ in 0..runs.min(MAX_ROUNDS) {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|it| it.local_addr())
                .map_err(Error::internal)?
                .port();
            tokio::time::sleep(PAUSE).await;
            theirs.add(Instant::now(), on_host(server, fixtures, steps, port).await, expected);
            tokio::time::sleep(PAUSE).await;
            ours.add(Instant::now(), in_sandbox(server, fixtures, steps, port).await, expected);
        }
        measured.push(Task { task, stockade: ours.side(), host: theirs.side() });
    }
    Ok(measured)
}

/// `POST /sandboxes` is no step of the agent's, and is timed all the same. So is the deletion.
async fn in_sandbox(server: &Server, fixtures: &Fixtures, steps: &[&'static str], port: u16) -> Result<Transcript> {
    let (client, mut request) = (&server.client, fixtures.sandbox(Tier::Container));
    request.env.get_or_insert_default().insert("PORT".into(), port.to_string());
    let (id, mut transcript) = (client.create(&request).await?.id.to_string(), Vec::new());
    for &step in steps {
        if step == FETCH {
            let url = client.signed_url(&id, port, UrlRequest::default()).await?.url;
            let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap_or_default();
            let page = fetch(server.address, host, path).await.map_err(Error::internal)?;
            transcript.extend([("url", url), (step, page)]);
            continue;
        }
        let request =
            ExecRequest { command: Some(step.into()), shell_name: "agent".parse().ok(), ..ExecRequest::default() };
        transcript.push((step, serde_json::to_string(&client.exec(&id, &request).await?).map_err(Error::internal)?));
    }
    client.delete(&id).await.map(|()| transcript)
}

async fn on_host(server: &Server, fixtures: &Fixtures, steps: &[&'static str], port: u16) -> io::Result<Transcript> {
    let (home, mut bash) = (tempfile::tempdir_in(&server.dir)?, tokio::process::Command::new("bash"));
    bash.env_clear().envs(fixtures.variables(&home.path().to_string_lossy())).env("PORT", port.to_string());
    let mut bash = bash.current_dir(&home).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = bash.stdin.take().zip(bash.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let work = async {
        let (mut output, mut transcript) = (BufReader::new(output), Vec::new());
        for &step in steps {
            let mut shown = Vec::new();
            if step == FETCH {
                shown = fetch((Ipv4Addr::LOCALHOST, port).into(), "localhost", "").await?.into();
            } else {
                input.write_all(format!("{{ {step}\n}} </dev/null 2>&1; printf {END}\n").as_bytes()).await?;
                output.read_until(END.as_bytes()[0], &mut shown).await?;
            }
            transcript.push((step, String::from_utf8_lossy(&shown).replace(END, "")));
        }
        Ok(transcript)
    };
    let done = work.await;
    let _ = bash.id().and_then(|pid| Pid::from_raw(pid as i32)).map(|group| kill_process_group(group, Signal::KILL));
    bash.wait().await.and(done)
}

/// Gives the body, once something listens.
async fn fetch(address: SocketAddr, host: &str, path: &str) -> io::Result<String> {
    let (began, mut reply) = (Instant::now(), String::new());
    let mut connection = loop {
        match TcpStream::connect(address).await {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(2)).await,
            connection => break connection?,
        }
    };
    connection
        .write_all(format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())
        .await?;
    connection.read_to_string(&mut reply).await?;
    Ok(reply.split_once("\r\n\r\n").unwrap_or_default().1.into())
}

pub fn print(tasks: &[Task]) -> Result<()> {
    let rows = tasks.iter().map(|Task { task, stockade, host }| {
        let both = |of: fn(&Side) -> String| format!("{} / {}", of(stockade), of(host));
        [
            (*task).into(),
            both(|it| it.steps.to_string()),
            both(|it| it.tokens.to_string()),
            both(|it| print::or_dash(it.wall.as_ref().map(|it| format!("{:.0}", it.p50_ms)))),
            both(|it| print::or_dash(it.wall.as_ref().map(|it| it.failures))),
        ]
    });
    print::table(["TASK (sandbox / host)", "STEPS", "TOKENS (estimated)", "WALL (ms)", "FAILED"], rows)
}
