//! A sandbox of the `isolate` tier, which exists for one call.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use stockade_api::{Code, Error, ExecEvent, Language, Limits, Outcome, Piece, Result, SandboxId};
use stockade_isolate::{Call, Copy, Engines, Line, Order, Report};
use stockade_runtime::Check;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::Instant;

use super::network::Network;
use crate::interpreter::files::{Collected, exception};
use crate::{Cell, Events, Reading, Spent};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const SIGKILL: i32 = 9;

pub struct Isolate {
    pub id: SandboxId,
    pub network: Network,
    limits: Limits,
    state: Mutex<State>,
    interruption: watch::Sender<Option<Interruption>>,
    _slot: OwnedSemaphorePermit,
}

#[derive(Default)]
struct State {
    language: Option<Language>,
    running: Option<Copy>,
    /// The latest of [`Copy::counters`].
    counters: [u64; 3],
}

#[derive(Clone, Copy)]
pub enum Interruption {
    Signal(i32),
    Stop,
}

pub fn diagnose(data_dir: &Path) -> Check {
    match stockade_isolate::is_installed(data_dir) {
        true => Check::ok("isolate", "CPython and QuickJS are installed"),
        false => Check::limited(
            "isolate",
            "its engines are not installed",
            "run `stockade tier install isolate` on the server's host, or ask for the tier `container`",
        ),
    }
}

pub fn only_one_call() -> Error {
    Error::new(Code::Unsupported, "an isolate runs one piece of code, and nothing else", "use the `container` tier")
}

impl Isolate {
    pub fn new(id: SandboxId, limits: Limits, network: Network, slot: OwnedSemaphorePermit) -> Self {
        Self { id, network, limits, state: Mutex::default(), interruption: watch::Sender::new(None), _slot: slot }
    }

    /// Dropping the events ends the call.
    pub async fn evaluate(self: Arc<Self>, engines: &Engines, cell: Cell, output_bytes: u64) -> Result<Events> {
        if self.state.lock().language.replace(cell.language).is_some() {
            return Err(only_one_call());
        }
        let (copy, line) = engines.take(cell.language).await.map_err(|error| {
            let message = format!("the isolate tier's {} does not start: {error}", cell.language);
            Error::new(Code::HostUnsupported, message, "run `stockade tier install isolate` on the server's host")
        })?;
        self.state.lock().running = Some(copy);
        let started = ExecEvent::Started { sandbox: self.id.clone(), process: cell.process.clone(), pid: 1 };
        let (sender, mut events) = mpsc::channel(16);
        let mut call = Box::pin(async move {
            let ending = self.run(line, cell, output_bytes, &sender).await;
            for event in ending.map_or_else(|error| vec![Err(error)], |last| last.into_iter().map(Ok).collect()) {
                let _ = sender.send(event).await;
            }
        });
        // The code is sent from here, so that it does not wait for another thread to wake.
        if (&mut call).now_or_never().is_none() {
            tokio::spawn(call);
        }
        Ok(stream::iter([Ok(started)]).chain(stream::poll_fn(move |context| events.poll_recv(context))).boxed())
    }

    pub fn interrupt(&self, how: Interruption) {
        self.interruption.send_replace(Some(how));
        if matches!(how, Interruption::Stop) {
            self.end();
        }
    }

    pub fn language(&self) -> Option<Language> {
        self.state.lock().language
    }

    pub fn reading(&self) -> Reading {
        let [cpu_ns, memory_bytes, _] = self.counters();
        Reading { cpu_ns, memory_bytes, is_self_reported: false }
    }

    pub fn spent(&self) -> Spent {
        let [cpu_ns, _, peak] = self.counters();
        Spent { cpu_ns, peak_memory_bytes: Some(peak) }
    }

    fn counters(&self) -> [u64; 3] {
        let mut state = self.state.lock();
        state.counters = state.running.as_ref().and_then(Copy::counters).unwrap_or(state.counters);
        state.counters
    }

    fn end(&self) {
        self.counters();
        self.state.lock().running = None;
    }

    /// Gives its last events, once its process is gone.
    async fn run(&self, line: Line, cell: Cell, output_bytes: u64, events: &Sender) -> Result<Vec<ExecEvent>> {
        let (began, timeout) = (Instant::now(), cell.timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis));
        let (collected, mut interruption) = (Collected::new(cell.collect.clone()), self.interruption.subscribe());
        let mut talk = Talk { isolate: self, line, events, collected, room: output_bytes, last: Vec::new() };
        let outcome = tokio::select! {
            biased;
            how = async { interruption.wait_for(Option::is_some).await.ok().and_then(|how| *how) } => match how {
                Some(Interruption::Signal(signal)) => Some(killed_by(signal)),
                _ => None,
            },
            () = events.closed() => None,
            () = tokio::time::sleep(timeout) => Some(Outcome { exit_code: 124, timed_out: true, ..Outcome::default() }),
            ended = talk.hold(cell) => Some(ended.unwrap_or_else(|error| {
                let message = format!("the isolate's process ended before its code did ({error})");
                talk.last.push(exception("InterpreterEnded", &message));
                killed_by(SIGKILL)
            })),
        };
        self.end();
        let stopped =
            || Error::new(Code::SandboxNotRunning, format!("sandbox {} was stopped", self.id), "run it again");
        let outcome = Outcome { duration_ms: began.elapsed().as_millis() as u64, ..outcome.ok_or_else(stopped)? };
        // Of a call that was cut short, a file may be only a part.
        let is_cut = outcome.timed_out || outcome.signal.is_some();
        talk.last.extend(if is_cut { vec![ExecEvent::Exit(outcome)] } else { talk.collected.ending(outcome) });
        Ok(talk.last)
    }
}

type Sender = mpsc::Sender<Result<ExecEvent>>;

/// With the process, which may have been taken over.
struct Talk<'a> {
    isolate: &'a Isolate,
    line: Line,
    events: &'a Sender,
    collected: Collected,
    /// How much more it may put out.
    room: u64,
    last: Vec<ExecEvent>,
}

impl Talk<'_> {
    async fn hold(&mut self, cell: Cell) -> io::Result<Outcome> {
        let (Cell { code, cwd, sandbox_env, env, files, collect, .. }, limits) = (cell, self.isolate.limits);
        let (memory_bytes, disk_bytes) = (limits.memory_mib << 20, limits.disk_mib << 20);
        let contents = Vec::from_iter(files.iter().map(|(_, content)| &content[..])).concat();
        let files = files.into_iter().map(|(path, content)| (path, content.len())).collect();
        let call = Call {
            code,
            cwd,
            env: sandbox_env.into_iter().chain(env).collect(),
            memory_bytes,
            disk_bytes,
            files,
            collect,
        };
        self.line.send(&Order::Call(call), &contents).await?;
        let (mut written, mut has_raised) = ([0; 2], false);
        loop {
            let (report, bytes, size) = self.line.receive().await?;
            let cost = (size + bytes.len()) as u64;
            let event = match report {
                Report::Stdout | Report::Stderr => {
                    let which = usize::from(matches!(report, Report::Stderr));
                    written[which] += bytes.len() as u64;
                    [ExecEvent::Stdout, ExecEvent::Stderr][which](Piece::exact(bytes.into(), written[which]))
                }
                Report::Result(result) => ExecEvent::Result(result),
                Report::Exception(exception) => {
                    has_raised = true;
                    ExecEvent::Exception(exception)
                }
                Report::Fetch { host, port, tls } => {
                    match self.isolate.network.egress.fetch(&host, port, tls, &bytes).await {
                        Ok(response) => self.line.send(&Order::Fetched, &response).await?,
                        Err(error) => self.line.send(&Order::NotFetched(error.to_string()), &[]).await?,
                    }
                    continue;
                }
                Report::File { index } => {
                    self.collected.add(index, &bytes);
                    continue;
                }
                Report::Exit { code, is_out_of_memory: oom_killed, is_disk_full: disk_full } => {
                    let exit_code = (code & 0xff).max(has_raised.into());
                    return Ok(Outcome { exit_code, oom_killed, disk_full, ..Outcome::default() });
                }
            };
            let Some(room) = self.room.checked_sub(cost) else {
                self.last.push(exception(
                    "TooMuchOutput",
                    "the code has put out more than the server's `max_process_output`",
                ));
                return Ok(killed_by(SIGKILL));
            };
            self.room = room;
            let _ = self.events.send(Ok(event)).await;
        }
    }
}

fn killed_by(signal: i32) -> Outcome {
    Outcome { exit_code: 128 + signal, signal: Some(signal), ..Outcome::default() }
}
