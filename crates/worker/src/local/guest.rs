//! Commands and files, as requests to a sandbox's agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use stockade_api::{Code, Error, Outcome, ProcessId, Result, SandboxId};
use stockade_runtime::WORKSPACE;
use stockade_runtime::link::{Closed, Item, Link, Stream};
use stockade_wire::{Event, Exit, Failure, FailureKind, Identity, Request, Start, upload};

use crate::template::DEFAULT_USER;
use crate::{ByteStream, Command, FileRef, Output, Started};

pub struct Guest {
    id: SandboxId,
    link: Arc<Link>,
    has_workspace: bool,
}

impl Guest {
    pub fn new(id: SandboxId, link: Option<Arc<Link>>, has_workspace: bool) -> Result<Self> {
        Ok(Self { link: link.ok_or_else(|| ended(&id))?, id, has_workspace })
    }

    pub async fn is_busy(&self) -> bool {
        self.link.has_streams()
            || matches!(self.link.ask(&Request::List).await, Ok(Event::Running { processes }) if !processes.is_empty())
    }

    pub async fn exec(self, command: Command, mut env: BTreeMap<String, String>) -> Result<Started> {
        env.extend(command.env);
        let request = Request::Start(Start {
            process: command.process.to_string(),
            program: command.program,
            identity: self.identity(command.user, command.cwd),
            env,
            stdin: command.open_stdin,
            timeout_ms: command.timeout_ms,
        });
        let began = Instant::now();
        let (pid, stream) = self.begin(&request).await?;
        let output = stream::try_unfold((self.id, Some(stream)), move |(id, stream)| async move {
            let Some(mut stream) = stream else { return Ok(None) };
            Ok(Some(match stream.next().await {
                Ok(Item::Stdout(bytes)) => (Output::Stdout(bytes), (id, Some(stream))),
                Ok(Item::Stderr(bytes)) => (Output::Stderr(bytes), (id, Some(stream))),
                Ok(Item::Event(Event::Exited(exit))) => (Output::Exit(outcome(exit, began)), (id, None)),
                Ok(Item::Event(other)) => return Err(unexpected(&id, Ok(other))),
                Err(Closed) => return Err(ended(&id)),
            }))
        });
        Ok(Started { pid, output: output.boxed() })
    }

    pub async fn write_stdin(&self, process: &ProcessId, input: ByteStream, close: bool) -> Result<()> {
        let stream = self.link.open(&Request::Input { process: process.to_string(), close }).await;
        self.feed(stream.map_err(|Closed| ended(&self.id))?, input).await
    }

    pub async fn signal(&self, process: &ProcessId, signal: i32) -> Result<()> {
        self.expect_done(self.link.ask(&Request::Signal { process: process.to_string(), signal }).await)
    }

    pub async fn read_file(self, file: FileRef) -> Result<ByteStream> {
        let request = Request::ReadFile { path: file.path, identity: self.identity(file.user, None) };
        let (_, stream) = self.begin(&request).await?;
        let content = stream::try_unfold((self, stream), |(guest, mut stream)| async move {
            match stream.next().await {
                Ok(Item::Stdout(bytes)) => Ok(Some((bytes, (guest, stream)))),
                Ok(Item::Event(event)) => guest.expect_done(Ok(event)).map(|()| None),
                Ok(Item::Stderr(_)) | Err(Closed) => Err(ended(&guest.id)),
            }
        });
        Ok(content.boxed())
    }

    pub async fn write_file(&self, file: FileRef, content: ByteStream) -> Result<()> {
        let request = Request::WriteFile { path: file.path, identity: self.identity(file.user, None) };
        let (_, stream) = self.begin(&request).await?;
        let pieces = content.map(|chunk| chunk.map(|bytes| upload::piece(&bytes).into()));
        self.feed(stream, pieces.chain(stream::iter([Ok(upload::END.to_vec().into())])).boxed()).await
    }

    fn identity(&self, user: Option<String>, cwd: Option<String>) -> Identity {
        let base = self.has_workspace.then(|| format!("/{WORKSPACE}"));
        let cwd = match cwd {
            Some(cwd) if cwd.starts_with(['/', '~']) => Some(cwd),
            Some(cwd) => Some(format!("{}/{cwd}", base.as_deref().unwrap_or("~"))),
            None => base,
        };
        Identity { user: user.unwrap_or_else(|| DEFAULT_USER.into()), cwd }
    }

    async fn begin(&self, request: &Request) -> Result<(i32, Stream)> {
        let mut stream = self.link.open(request).await.map_err(|Closed| ended(&self.id))?;
        match stream.event().await {
            Ok(Event::Started { pid, .. }) => Ok((pid, stream)),
            other => Err(unexpected(&self.id, other)),
        }
    }

    /// Sends `content` while watching for the answer, which may come before all of it has gone.
    async fn feed(&self, mut stream: Stream, mut content: ByteStream) -> Result<()> {
        let input = stream.input();
        let send = async {
            while let Some(chunk) = content.next().await {
                if input.write(&chunk?).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let sent: Result<()> = tokio::select! {
            sent = send => sent,
            answer = stream.event() => return self.expect_done(answer),
        };
        sent?;
        input.end();
        self.expect_done(stream.event().await)
    }

    fn expect_done(&self, answer: std::result::Result<Event, Closed>) -> Result<()> {
        if matches!(answer, Ok(Event::Done)) { Ok(()) } else { Err(unexpected(&self.id, answer)) }
    }
}

fn outcome(exit: Exit, began: Instant) -> Outcome {
    let signal = exit.signal.filter(|_| !exit.timed_out).map(i32::from);
    Outcome {
        exit_code: if exit.timed_out { 124 } else { signal.map_or(exit.code.into(), |signal| 128 + signal) },
        duration_ms: began.elapsed().as_millis() as u64,
        signal,
        timed_out: exit.timed_out,
        oom_killed: exit.oom_killed,
        pids_exhausted: exit.pids_exhausted,
        disk_full: exit.disk_full,
        restarted: false,
    }
}

fn ended(id: &SandboxId) -> Error {
    Error::new(
        Code::SandboxNotRunning,
        format!("sandbox {id} ended during the request"),
        "it was deleted, reached its `ttl_s`, or failed; see `stockade ls`",
    )
}

fn unexpected(id: &SandboxId, answer: std::result::Result<Event, Closed>) -> Error {
    let Failure { kind, message } = match answer {
        Ok(Event::Failed(failure)) => failure,
        Ok(Event::Exited(_)) => Failure::new(FailureKind::Other, "the process was killed before it could start"),
        Ok(_) => Failure::new(FailureKind::Other, "the agent gave an answer that does not fit the request"),
        Err(Closed) => return ended(id),
    };
    let (code, hint) = match kind {
        FailureKind::Unsupported => (Code::Unsupported, "an older Stockade started this sandbox; create a new one"),
        FailureKind::Invalid => (Code::InvalidRequest, "check the path or signal in the request"),
        FailureKind::UnknownUser => (Code::UnknownUser, "use a name from the sandbox's /etc/passwd, or a uid"),
        FailureKind::UnmappedUser => {
            (Code::Unsupported, "ids end at 65535, and without root they need a uid range; see `stockade doctor`")
        }
        FailureKind::NoProcess => (Code::ProcessNotFound, "use the `process` of a command that is still running"),
        FailureKind::NoPath => (Code::PathNotFound, "check the path; a relative one starts where commands do"),
        FailureKind::NotAFile => (Code::NotAFile, "give the path of a regular file"),
        FailureKind::Denied => (Code::PermissionDenied, "choose another path, or act as another `user`"),
        FailureKind::DiskFull => (Code::DiskFull, "remove files, or create the sandbox with a larger `disk_mib`"),
        FailureKind::ProcessLimit => (Code::ProcessLimit, "end some processes, or create the sandbox with more `pids`"),
        FailureKind::Other => (Code::Internal, "retry; if the sandbox is short of memory, give it more"),
    };
    // The guest wrote this, and it may reach a terminal or a log.
    let message: String = message.chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect();
    Error::new(code, format!("{message} (sandbox {id})"), hint)
}
