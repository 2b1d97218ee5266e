//! Commands that have been started: finding, reading, feeding and ending them.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{
    Error, ExecEvent, Following, Offsets, Page, Process, ProcessOutput, Reading, Result, SandboxId, TerminalSize,
};
use stockade_output::WholeCharacters;
use stockade_worker::{ByteStream, Events};

use crate::gathering::Budget;
use crate::operation::Underway;
use crate::{Caller, Control, Execution, validate};

/// A process, and the sandbox that it is in, as a request names them.
pub struct ProcessRef {
    pub sandbox: String,
    pub process: String,
}

impl Control {
    pub async fn processes(&self, caller: Caller, sandbox: String) -> Result<Page<Process>> {
        let (underway, id) = self.open_operation(caller, sandbox, "list_processes", String::new()).await?;
        underway.conclude(self.worker.processes(&id).await.map(|items| Page { items, next: None })).await
    }

    /// Waits up to `wait_s` for its end first.
    pub async fn process(&self, caller: Caller, at: ProcessRef, wait_s: Option<f64>) -> Result<Process> {
        let wait = validate::wait(wait_s)?;
        let (underway, id) = self.open_on_process(caller, &at, "get_process", "").await?;
        underway.conclude(self.after_waiting(&id, &at.process, wait).await).await
    }

    pub async fn follow(&self, caller: Caller, at: ProcessRef, how: Following) -> Result<Execution> {
        let (underway, id) = self.open_on_process(caller, &at, "attach", "").await?;
        let attach = async {
            let process = self.worker.process(&id, &at.process).await?;
            let until = (how.follow == Some(false) && process.outcome.is_none()).then_some(process.output_bytes);
            self.worker.attach(&id, process.process, offsets(how.stdout_offset, how.stderr_offset), until).await
        };
        let events = underway.over(attach.await).await?;
        Ok(events.map(|event| event.unwrap_or_else(|error| ExecEvent::Error { error })).boxed())
    }

    pub async fn output(&self, caller: Caller, at: ProcessRef, how: Reading) -> Result<ProcessOutput> {
        let (wait, budget) = (validate::wait(how.wait_s)?, Budget::take(how.max_output_bytes, how.raw)?);
        if how.length.is_some_and(|length| length < 4) {
            return Err(Error::invalid("`length` has no room for a character", "give 4 or more"));
        }
        let (underway, id) = self.open_on_process(caller, &at, "read_output", "").await?;
        let read = async {
            let process = self.after_waiting(&id, &at.process, wait).await?;
            let (from, total) = (offsets(how.stdout_offset, how.stderr_offset), process.output_bytes);
            let end = |from: u64, total: u64| from.saturating_add(how.length.unwrap_or(u64::MAX)).min(total);
            let until = Offsets { stdout: end(from.stdout, total.stdout), stderr: end(from.stderr, total.stderr) };
            // Only at the very end is an unfinished character given out.
            let until = Some(until).filter(|until| process.outcome.is_none() || *until != total);
            let mut events = whole_characters(self.worker.attach(&id, process.process, from, until).await?);
            let mut gatherer = budget.gatherer();
            gatherer.next = from;
            while let Some(event) = events.try_next().await? {
                gatherer.add(event);
            }
            let (next, result) = (gatherer.next, gatherer.finish(true));
            let (stdout, stderr, truncated, binary) = (result.stdout, result.stderr, result.truncated, result.binary);
            Ok(ProcessOutput {
                state: process.state,
                outcome: process.outcome,
                stdout,
                stderr,
                truncated,
                binary,
                next,
            })
        };
        underway.conclude(read.await).await
    }

    pub async fn write_stdin(&self, caller: Caller, at: ProcessRef, input: ByteStream, close: bool) -> Result<()> {
        let (underway, id) = self.open_on_process(caller, &at, "stdin", "").await?;
        underway.conclude(self.worker.write_stdin(&id, &at.process, input, close).await).await
    }

    pub async fn signal(&self, caller: Caller, at: ProcessRef, signal: i32) -> Result<()> {
        if !(1..=64).contains(&signal) {
            return Err(Error::invalid(format!("{signal} is not a signal"), "give a Linux signal number, 1 to 64"));
        }
        self.to_the_end(async move |control| {
            let (underway, id) = control.open_on_process(caller, &at, "signal", &format!(" {signal}")).await?;
            underway.conclude(control.worker.signal(&id, &at.process, signal).await).await
        })
        .await
    }

    pub async fn resize(&self, caller: Caller, at: ProcessRef, size: TerminalSize) -> Result<()> {
        validate::terminal(&size)?;
        let (underway, id) = self.open_on_process(caller, &at, "resize", "").await?;
        underway.conclude(self.worker.resize(&id, &at.process, size).await).await
    }

    async fn open_on_process(
        &self,
        caller: Caller,
        at: &ProcessRef,
        kind: &'static str,
        more: &str,
    ) -> Result<(Underway, SandboxId)> {
        let hint = "give the `process` of a result or of `stockade ps`, or the name of a context";
        // Every id is a valid name, but for its length.
        let name = at.process.get(..63).unwrap_or(&at.process).parse::<stockade_api::Name>();
        if name.is_err() && at.process != stockade_worker::START_CONTEXT || at.process.len() > 64 {
            return Err(Error::invalid(format!("`{:.80}` cannot name a process", at.process), hint));
        }
        self.open_operation(caller, at.sandbox.clone(), kind, format!("{}{more}", at.process)).await
    }

    async fn after_waiting(&self, id: &SandboxId, process: &str, wait: Duration) -> Result<Process> {
        let found = self.worker.process(id, process).await?;
        if found.outcome.is_some() || wait.is_zero() {
            return Ok(found);
        }
        if let Ok(ended) = tokio::time::timeout(wait, self.worker.wait(id, found.process.as_str())).await {
            ended?;
        }
        self.worker.process(id, found.process.as_str()).await
    }
}

fn offsets(stdout: Option<u64>, stderr: Option<u64>) -> Offsets {
    Offsets { stdout: stdout.unwrap_or(0), stderr: stderr.unwrap_or(0) }
}

fn whole_characters(events: Events) -> Events {
    let mut edges = WholeCharacters::default();
    events.map_ok(move |event| stream::iter(edges.pass(event)).map(Ok)).try_flatten().boxed()
}

/// The same events, with `text` in place of `data`.
pub fn as_text(execution: Execution) -> Execution {
    let decode = |mut event| {
        if let ExecEvent::Stdout(piece) | ExecEvent::Stderr(piece) = &mut event {
            piece.text = piece.data.take().map(|data| String::from_utf8_lossy(&data.0).into());
        }
        event
    };
    let mut edges = WholeCharacters::default();
    execution.flat_map(move |event| stream::iter(edges.pass(event))).map(decode).boxed()
}
