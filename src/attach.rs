//! Joins this process to a command in a sandbox: its input, output, signals and exit code.

use std::io;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{Error, ExecEvent, Outcome, ProcessId, Result, SandboxId};
use stockade_client::{Client, Events};
use stockade_output::{Collector, DEFAULT_BUDGET};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::{print, stdio};

// These have the same numbers on every Unix.
const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGQUIT: i32 = 3;
const SIGKILL: i32 = 9;
const SIGPIPE: i32 = 13;
const SIGTERM: i32 = 15;

/// How long a command may ignore being told to end, and how long the server then gets to kill it.
const GRACE: Duration = Duration::from_secs(3);
/// Three interrupts within this time kill the command.
const IMPATIENCE: Duration = Duration::from_secs(2);

struct Remote {
    client: Client,
    sandbox: SandboxId,
    process: ProcessId,
}

/// Sends `request`, and follows its command to the end.
pub async fn attach(
    client: &Client,
    request: impl Future<Output = Result<Events>>,
    pass_stdin: bool,
    json: bool,
) -> Result<ExitCode> {
    let mut signals = listen().map_err(Error::internal)?;
    let mut start = std::pin::pin!(async {
        let mut events = request.await?;
        match events.next().await? {
            ExecEvent::Started { sandbox, process, .. } => {
                Ok((events, Remote { client: client.clone(), sandbox, process }))
            }
            _ => Err(Error::internal("the server did not say that the command started")),
        }
    });
    let (events, remote) = tokio::select! {
        started = &mut start => started?,
        Some(number) = signals.next() => {
            // The request is on its way, and its command must not run on unseen.
            if let Ok(Ok((_, remote))) = timeout(GRACE, start).await {
                remote.signal(SIGKILL).await;
            }
            return Ok(killed_by(number));
        }
    };
    let (unreadable, why_unreadable) = tokio::sync::oneshot::channel();
    if pass_stdin {
        let Remote { client, sandbox, process } = &remote;
        let (client, sandbox, process) = (client.clone(), sandbox.clone(), process.clone());
        let input = stdio::input(|error| drop(unreadable.send(error)));
        // It fails if the command ends first, which is no fault.
        tokio::spawn(async move { client.send_stdin(&sandbox, &process, input).await });
    }
    tokio::select! {
        code = show(events, &remote, json) => code,
        number = remote.forward(signals) => Ok(killed_by(number)),
        Ok(error) = why_unreadable => {
            remote.signal(SIGKILL).await;
            Err(Error::invalid(format!("cannot read standard input: {error}"), "check where it is redirected from"))
        }
    }
}

fn listen() -> io::Result<BoxStream<'static, i32>> {
    let one = |number| {
        let mut signal = signal(SignalKind::from_raw(number))?;
        Ok(stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| number))
    };
    let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().map(one).collect::<io::Result<Vec<_>>>()?;
    Ok(stream::select_all(all).boxed())
}

fn killed_by(signal: i32) -> ExitCode {
    (128 + signal as u8).into()
}

impl Remote {
    /// A failure means that the command has ended or the server is gone, and the stream will say so.
    async fn signal(&self, number: i32) {
        let _ = timeout(GRACE, self.client.signal(&self.sandbox, &self.process, number)).await;
    }

    /// Passes signals on. Returns only if the command does not end even when killed.
    async fn forward(&self, mut signals: BoxStream<'static, i32>) -> i32 {
        let mut interrupts: Vec<Instant> = Vec::new();
        let last = loop {
            let Some(number) = signals.next().await else { return std::future::pending().await };
            interrupts.retain(|at| at.elapsed() < IMPATIENCE);
            interrupts.push(Instant::now());
            if interrupts.len() >= 3 {
                break number;
            }
            self.signal(number).await;
            if matches!(number, SIGHUP | SIGTERM) {
                tokio::time::sleep(GRACE).await;
                break number;
            }
        };
        self.signal(SIGKILL).await;
        tokio::time::sleep(GRACE).await;
        last
    }
}

async fn show(mut events: Events, remote: &Remote, json: bool) -> Result<ExitCode> {
    let mut collector = json.then(|| Collector::new(DEFAULT_BUDGET, false));
    let outcome = loop {
        let (file, data) = match (events.next().await?, &mut collector) {
            (ExecEvent::Exit(outcome), _) => break outcome,
            (ExecEvent::Stdout { data }, None) => (rustix::stdio::stdout(), data),
            (ExecEvent::Stderr { data }, None) => (rustix::stdio::stderr(), data),
            (ExecEvent::Stdout { data }, Some(collector)) => {
                collector.stdout(&data.0);
                continue;
            }
            (ExecEvent::Stderr { data }, Some(collector)) => {
                collector.stderr(&data.0);
                continue;
            }
            _ => continue,
        };
        if let Err(error) = stdio::write_all(file, data.0).await {
            remote.signal(SIGKILL).await;
            return if error.kind() == io::ErrorKind::BrokenPipe {
                Ok(killed_by(SIGPIPE))
            } else {
                Err(print::cannot_write(&error))
            };
        }
    };
    let code = u8::try_from(outcome.exit_code).unwrap_or(u8::MAX);
    match collector {
        Some(collector) => print::line(serde_json::to_string(&collector.finish(outcome)).map_err(Error::internal)?)?,
        None => explain(&outcome),
    }
    Ok(code.into())
}

fn explain(outcome: &Outcome) {
    let causes = [
        (outcome.restarted, "the sandbox had been stopped: its files are kept, its earlier processes are gone"),
        (outcome.timed_out, "timed out: the command and its descendants were killed; raise --timeout"),
        (outcome.oom_killed, "out of memory: the kernel killed a process at the sandbox's limit; raise --memory"),
        (outcome.pids_exhausted, "process limit reached: the sandbox refused a process or thread; raise --pids"),
        (
            outcome.disk_full,
            "disk full: the sandbox's disk has no space left; remove files, raise --disk, or free space on the host",
        ),
    ];
    causes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, cause)| print::note(cause));
}
