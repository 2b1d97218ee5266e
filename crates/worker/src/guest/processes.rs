use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use stockade_api::{Error, ExecEvent, Offsets, Outcome, Piece, Process, ProcessId, ProcessState, Result, TerminalSize};
use stockade_runtime::link::{Item, Stream};
use stockade_wire::{self as wire, Event, Exit, NamedShell, Request, Size, Start, Status};

use super::{Begun, Guest, unexpected};
use crate::{ByteStream, Command, Events, json_lines};

/// More than an honest agent remembers.
const MAX_LISTED: usize = 2048;

impl Guest {
    /// `env` is the template's. `context` names an interpreter.
    pub async fn exec(
        self,
        command: Command,
        mut env: BTreeMap<String, String>,
        context: Option<String>,
    ) -> Result<Events> {
        env.extend(command.sandbox_env);
        let moves = command.cwd.is_some();
        let shell = match command.shell_name {
            Some(name) => Some(NamedShell { name: name.to_string(), env: command.env, moves }),
            None => {
                env.extend(command.env);
                None
            }
        };
        let request = Request::Start(Box::new(Start {
            process: command.process.to_string(),
            program: command.program,
            identity: self.identity(command.user, command.cwd),
            env,
            stdin: command.open_stdin,
            timeout_ms: command.timeout_ms,
            detached: command.detached,
            terminal: command.tty.map(|TerminalSize { cols, rows }| Size { cols, rows }),
            shell,
            context,
        }));
        let begun = self.begin(&request).await?;
        Ok(self.events(command.process, begun, Offsets::default()))
    }

    pub async fn attach(self, process: ProcessId, from: Offsets, until: Option<Offsets>) -> Result<Events> {
        let on_wire = |Offsets { stdout, stderr }| wire::Offsets { stdout, stderr };
        let request = Request::Attach { process: process.to_string(), from: on_wire(from), until: until.map(on_wire) };
        let begun = self.begin(&request).await?;
        Ok(self.events(process, begun, from))
    }

    pub async fn processes(&self) -> Result<Vec<Process>> {
        let lines = json_lines::<Status>(self.clone().reply(self.open(&Request::List).await?));
        lines.take(MAX_LISTED).map(|status| self.describe(status?)).try_collect().await
    }

    pub async fn process(&self, process: &str) -> Result<Process> {
        match self.link.ask(&Request::Describe { process: process.into() }).await {
            Ok(Event::Status(status)) => self.describe(*status),
            other => Err(unexpected(&self.id, other)),
        }
    }

    pub async fn wait(&self, process: &str) -> Result<Outcome> {
        self.end_of(self.open(&Request::Wait { process: process.into() }).await?).await
    }

    /// The same, without keeping the sandbox from being idle.
    pub async fn watch(&self, process: &str) -> Result<Outcome> {
        let stream = self.link.open_aside(&Request::Wait { process: process.into() }).await;
        self.end_of(stream.map_err(|closed| unexpected(&self.id, Err(closed)))?).await
    }

    async fn end_of(&self, mut stream: Stream) -> Result<Outcome> {
        match stream.event().await {
            Ok(Event::Exited(exit)) => Ok(outcome(exit)),
            other => Err(unexpected(&self.id, other)),
        }
    }

    pub async fn write_stdin(&self, process: &str, input: ByteStream, close: bool) -> Result<()> {
        self.feed(self.open(&Request::Input { process: process.into(), close }).await?, input).await
    }

    /// The interpreter is at work until `mark` comes on its standard error.
    pub async fn call(&self, process: &str, input: ByteStream, mark: String, timeout_ms: Option<u64>) -> Result<()> {
        self.feed(self.open(&Request::Call { process: process.into(), mark, timeout_ms }).await?, input).await
    }

    pub async fn signal(&self, process: &str, signal: i32) -> Result<()> {
        self.tell(Request::Signal { process: process.into(), signal }).await
    }

    pub async fn resize(&self, process: &str, TerminalSize { cols, rows }: TerminalSize) -> Result<()> {
        self.tell(Request::Resize { process: process.into(), size: Size { cols, rows } }).await
    }

    fn events(self, process: ProcessId, Begun { pid, stream, .. }: Begun, from: Offsets) -> Events {
        let started = ExecEvent::Started { sandbox: self.id.clone(), process, pid };
        let next = |(guest, stream, mut at): (Self, Option<Stream>, Offsets)| async move {
            let Some(mut stream) = stream else { return Ok(None) };
            let piece = |bytes: bytes::Bytes, at: &mut u64| {
                *at = at.saturating_add(bytes.len() as u64);
                Piece::exact(bytes, *at)
            };
            let skip = |to: u64, at: &mut u64| to.saturating_sub(std::mem::replace(at, to));
            let (event, stream) = match stream.next().await {
                Ok(Item::Stdout(bytes)) => (ExecEvent::Stdout(piece(bytes, &mut at.stdout)), Some(stream)),
                Ok(Item::Stderr(bytes)) => (ExecEvent::Stderr(piece(bytes, &mut at.stderr)), Some(stream)),
                Ok(Item::Skip(to)) => {
                    let bytes =
                        Offsets { stdout: skip(to.stdout, &mut at.stdout), stderr: skip(to.stderr, &mut at.stderr) };
                    (ExecEvent::Skipped(bytes), Some(stream))
                }
                Ok(Item::Event(Event::Exited(exit))) => (ExecEvent::Exit(outcome(exit)), None),
                Ok(Item::Event(Event::Done)) => (ExecEvent::Running, None),
                Ok(Item::Event(other)) => return Err(unexpected(&guest.id, Ok(other))),
                Err(closed) => return Err(unexpected(&guest.id, Err(closed))),
            };
            Ok(Some((event, (guest, stream, at))))
        };
        stream::iter([Ok(started)]).chain(stream::try_unfold((self, Some(stream), from), next)).fuse().boxed()
    }

    fn describe(&self, status: Status) -> Result<Process> {
        let cut = |text: String| text.chars().take(200).collect();
        Ok(Process {
            process: status.process.parse().map_err(Error::internal)?,
            sandbox: self.id.clone(),
            state: if status.exit.is_some() { ProcessState::Exited } else { ProcessState::Running },
            pid: status.pid,
            command: cut(status.command),
            user: cut(status.user),
            context: status.context.map(cut),
            busy: status.busy,
            tty: status.terminal.map(|Size { cols, rows }| TerminalSize { cols, rows }),
            detached: status.detached,
            started_at: Timestamp::from_millisecond(status.started_at_ms as i64).unwrap_or_default(),
            output_bytes: Offsets { stdout: status.output.stdout, stderr: status.output.stderr },
            outcome: status.exit.map(outcome),
        })
    }
}

fn outcome(exit: Exit) -> Outcome {
    let signal = exit.signal.filter(|_| !exit.timed_out).map(i32::from);
    Outcome {
        exit_code: if exit.timed_out { 124 } else { signal.map_or(exit.code.into(), |signal| 128 + signal) },
        duration_ms: exit.duration_ms,
        signal,
        timed_out: exit.timed_out,
        oom_killed: exit.oom_killed,
        pids_exhausted: exit.pids_exhausted,
        disk_full: exit.disk_full,
        restarted: false,
    }
}
