//! Commands. Buffered or streamed, in a sandbox that exists or in one made for the purpose, each takes the same path.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use stockade_api::{
    Chunk, Code, Error, ExecEvent, ExecRequest, ExecResult, Outcome, ProcessId, Result, RunRequest, SandboxId,
};
use stockade_output::{Collector, DEFAULT_BUDGET};
use stockade_store::SandboxRecord;
use stockade_worker::{ByteStream, Command, Output, Program, Started};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::operation::{Operation, outcome_of};
use crate::{Caller, Control, validate};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Results that may be larger than this share `LARGE_RESULTS`, so that together they stay bounded.
const SMALL_RESULT_BYTES: u64 = 1 << 20;
static LARGE_RESULTS: Semaphore = Semaphore::const_new(4 * MAX_OUTPUT_BYTES as usize);

type Sender = mpsc::Sender<ExecEvent>;

/// A command that has started: `Started`, then output, then `Exit` or `Error`.
///
/// Dropping it closes the command's standard input and lets it run on, except after `run`, whose sandbox is deleted.
pub struct Execution {
    first: Option<ExecEvent>,
    rest: mpsc::Receiver<ExecEvent>,
    max_output_bytes: u64,
    raw: bool,
    _memory: Option<SemaphorePermit<'static>>,
}

/// A checked request.
struct Job {
    command: Command,
    stdin: Option<Bytes>,
    keep_stdin_open: bool,
}

impl Stream for Execution {
    type Item = ExecEvent;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, context: &mut Context) -> Poll<Option<ExecEvent>> {
        self.first.take().map_or_else(|| self.rest.poll_recv(context), |first| Poll::Ready(Some(first)))
    }
}

impl Execution {
    /// Waits for the end, keeping a bounded part of the output.
    pub async fn result(mut self) -> Result<ExecResult> {
        let mut collector = Collector::new(self.max_output_bytes as usize, self.raw);
        while let Some(event) = self.next().await {
            match event {
                ExecEvent::Started { .. } => {}
                ExecEvent::Stdout { data } => collector.stdout(&data.0),
                ExecEvent::Stderr { data } => collector.stderr(&data.0),
                ExecEvent::Exit(outcome) => return Ok(collector.finish(outcome)),
                ExecEvent::Error { error } => return Err(error),
            }
        }
        Err(Error::internal("the command's status was lost"))
    }

    /// Has `drive` do the work on a task of its own, and waits for the command to start.
    async fn begin<F>(request: ExecRequest, is_streamed: bool, drive: impl FnOnce(Job, Sender) -> F) -> Result<Self>
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        let (max_output_bytes, raw) =
            (request.max_output_bytes.unwrap_or(DEFAULT_BUDGET as u64), request.raw == Some(true));
        if max_output_bytes > MAX_OUTPUT_BYTES {
            let message = format!("`max_output_bytes` is over the limit of {MAX_OUTPUT_BYTES}");
            return Err(Error::new(Code::InvalidLimit, message, "stream the command, which has no limit"));
        }
        let is_large = !is_streamed && max_output_bytes > SMALL_RESULT_BYTES;
        let memory =
            is_large.then(|| LARGE_RESULTS.try_acquire_many(max_output_bytes as u32)).transpose().map_err(|_| {
                let message = "the server is full: it is holding too many large results";
                Error::new(Code::ServerFull, message, "retry shortly, lower `max_output_bytes`, or stream the command")
            })?;
        let (sender, mut rest) = mpsc::channel(4);
        let work = drive(Job::check(request, is_streamed)?, sender.clone());
        tokio::spawn(async move {
            let last = work.await.map_or_else(|error| ExecEvent::Error { error }, ExecEvent::Exit);
            let _ = sender.send(last).await;
        });
        match rest.recv().await {
            Some(ExecEvent::Error { error }) => Err(error),
            first => Ok(Self { first, rest, max_output_bytes, raw, _memory: memory }),
        }
    }
}

impl Job {
    fn check(request: ExecRequest, is_streamed: bool) -> Result<Self> {
        let program = match (request.command, request.argv) {
            (Some(text), None) => validate::strings("command", [&text]).map(|()| Program::Shell(text))?,
            (None, Some(argv)) if argv.first().is_some_and(|program| !program.is_empty()) => {
                validate::strings("argv", &argv).map(|()| Program::Argv(argv))?
            }
            _ => {
                let hint = r#"send {"command": "echo hi"} or {"argv": ["echo", "hi"]}"#;
                return Err(Error::invalid("give exactly one of `command` and `argv`, and name a program", hint));
            }
        };
        let (env, keep_stdin_open) = (request.env.unwrap_or_default(), request.open_stdin == Some(true));
        validate::env(&env)?;
        validate::path("cwd", request.cwd.as_deref()).and(validate::path("user", request.user.as_deref()))?;
        request.timeout_s.iter().try_for_each(|&seconds| validate::seconds("timeout_s", seconds))?;
        if keep_stdin_open && (!is_streamed || request.stdin.is_some()) {
            let hint = "use the `/stream` route and send all input to the process, or put it all in `stdin`";
            return Err(Error::invalid("`open_stdin` needs a stream, and does not go with `stdin`", hint));
        }
        let command = Command {
            process: ProcessId::random()?,
            program,
            cwd: request.cwd,
            user: request.user,
            env,
            open_stdin: keep_stdin_open || request.stdin.is_some(),
            timeout_ms: request.timeout_s.map(|seconds| (seconds * 1000.0).ceil() as u64),
        };
        Ok(Self { command, stdin: request.stdin.map(Bytes::from), keep_stdin_open })
    }
}

impl Control {
    pub async fn exec(
        &self,
        caller: Caller,
        reference: String,
        request: ExecRequest,
        is_streamed: bool,
    ) -> Result<Execution> {
        let control = self.clone();
        Execution::begin(request, is_streamed, async move |job, events| {
            let (operation, record) =
                control.begin_on(reference, Operation::new(&caller, "exec", &job.command.process)?).await?;
            control.drive(operation, record, job, &events, false).await
        })
        .await
    }

    /// Creates a sandbox, runs the command, and deletes the sandbox before reporting the end.
    pub async fn run(&self, caller: Caller, request: RunRequest, is_streamed: bool) -> Result<Execution> {
        let (create, exec) = request.split();
        let (control, record) = (self.clone(), self.decide(&caller, create, true)?);
        Execution::begin(exec, is_streamed, async move |job, events| {
            let record = control.get_or_create(&caller, record, None, false).await?;
            let id = record.id.clone();
            let ran = async {
                let operation = control.begin(Operation::new(&caller, "exec", &job.command.process)?.on(&id)).await?;
                control.drive(operation, record, job, &events, true).await
            };
            let ran = ran.await;
            if let Err(error) = control.delete_by_id(&caller, &id).await {
                tracing::error!(sandbox = id.as_str(), %error, "cannot record the end of a run");
                control.worker.delete(&id).await?;
            }
            ran
        })
        .await
    }

    pub async fn write_stdin(
        &self,
        caller: Caller,
        reference: String,
        process: ProcessId,
        input: ByteStream,
        close: bool,
    ) -> Result<()> {
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, "stdin", &process)?).await?;
            control.conclude(operation, control.worker.write_stdin(&record.id, &process, input, close).await).await
        })
        .await
    }

    pub async fn signal(&self, caller: Caller, reference: String, process: ProcessId, signal: i32) -> Result<()> {
        if !(1..=64).contains(&signal) {
            return Err(Error::invalid(format!("{signal} is not a signal"), "give a Linux signal number, 1 to 64"));
        }
        self.to_the_end(async move |control| {
            let operation = Operation::new(&caller, "signal", format_args!("{process} {signal}"))?;
            let (operation, record) = control.begin_on(reference, operation).await?;
            control.conclude(operation, control.worker.signal(&record.id, &process, signal).await).await
        })
        .await
    }

    /// Runs a command to its end and records how it went. With `for_client_only`, gives up when the client does.
    async fn drive(
        &self,
        operation: Operation,
        record: SandboxRecord,
        job: Job,
        events: &Sender,
        for_client_only: bool,
    ) -> Result<Outcome> {
        let (id, process, keep_stdin_open) = (record.id.clone(), job.command.process.clone(), job.keep_stdin_open);
        let mut relay = Box::pin(self.relay(record, job, events));
        let result = tokio::select! {
            result = &mut relay => result,
            () = events.closed() => {
                if for_client_only {
                    drop(relay);
                    self.finish(operation, "abandoned".into()).await;
                    return Err(Error::internal("the client has gone"));
                }
                if keep_stdin_open {
                    self.send_stdin(id, process, Bytes::new());
                }
                relay.await
            }
        };
        let outcome =
            result.as_ref().map_or_else(|_| outcome_of(&result), |outcome| format!("exit {}", outcome.exit_code));
        self.finish(operation, outcome).await;
        result
    }

    async fn relay(&self, record: SandboxRecord, job: Job, events: &Sender) -> Result<Outcome> {
        let (record, restarted) = self.ensure_running(record).await?;
        let (sandbox, process, mut env) = (record.id, job.command.process.clone(), record.settings.env);
        env.entry("STOCKADE_SANDBOX_ID".into()).or_insert_with(|| sandbox.to_string());
        env.extend(job.command.env);
        let Started { pid, mut output } = self.worker.exec(&sandbox, Command { env, ..job.command }).await?;
        let started = events.send(ExecEvent::Started { sandbox: sandbox.clone(), process: process.clone(), pid }).await;
        // A client that left before the start will never close the input itself.
        if let Some(text) = job.stdin.or_else(|| (job.keep_stdin_open && started.is_err()).then(Bytes::new)) {
            self.send_stdin(sandbox, process, text);
        }
        while let Some(next) = output.next().await {
            let event = match next? {
                Output::Stdout(bytes) => ExecEvent::Stdout { data: Chunk(bytes) },
                Output::Stderr(bytes) => ExecEvent::Stderr { data: Chunk(bytes) },
                Output::Exit(outcome) => return Ok(Outcome { restarted, ..outcome }),
            };
            let _ = events.send(event).await;
        }
        Err(Error::internal("the command's status was lost"))
    }

    /// Sends the last of a command's input, in the background. The command may end without reading it.
    fn send_stdin(&self, sandbox: SandboxId, process: ProcessId, text: Bytes) {
        let (worker, input) = (self.worker.clone(), stream::iter([Ok(text)]).boxed());
        tokio::spawn(async move { worker.write_stdin(&sandbox, &process, input, true).await });
    }
}
