//! Commands, files and ports, as requests to a sandbox's agent.

mod failure;
mod files;
mod processes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use failure::{ended, unexpected};
use futures_util::StreamExt;
use stockade_api::{Result, SandboxId};
use stockade_runtime::Tunnel;
use stockade_runtime::link::{Closed, Link, Stream};
use stockade_wire::{Event, Identity, Request};

use crate::ByteStream;

/// Neither stopping nor pausing waits longer than this for an agent.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Guest {
    id: SandboxId,
    link: Arc<Link>,
    defaults: Arc<Defaults>,
}

/// What a sandbox's commands get unless they say otherwise.
pub struct Defaults {
    pub env: BTreeMap<String, String>,
    pub user: String,
    /// Without one, the user's home.
    pub folder: Option<String>,
}

impl Guest {
    pub fn new(id: SandboxId, link: Option<Arc<Link>>, defaults: Arc<Defaults>) -> Result<Self> {
        Ok(Self { link: link.ok_or_else(|| ended(&id))?, id, defaults })
    }

    /// The template's.
    pub fn env(&self) -> BTreeMap<String, String> {
        self.defaults.env.clone()
    }

    pub async fn is_busy(&self) -> bool {
        self.link.has_streams() || matches!(self.link.ask(&Request::Activity).await, Ok(Event::Activity { busy: true }))
    }

    pub async fn usage(&self) -> Result<crate::Usage> {
        let answer = async { self.link.open_aside(&Request::Usage).await?.event().await };
        match tokio::time::timeout(ANSWER_WITHIN, answer).await.unwrap_or(Err(Closed)) {
            Ok(Event::Usage(usage)) => Ok(usage),
            other => Err(unexpected(&self.id, other)),
        }
    }

    /// Lets its processes' output and status outlast a stop.
    pub async fn save(&self) {
        if !matches!(tokio::time::timeout(ANSWER_WITHIN, self.tell(Request::Save)).await, Ok(Ok(()))) {
            tracing::warn!(sandbox = self.id.as_str(), "cannot keep the records of a stopped sandbox's processes");
        }
    }

    /// With `by_signal`, the agent is the one to stop the processes.
    pub async fn set_paused(&self, is_paused: bool, by_signal: bool) -> Result<()> {
        let told = self.tell(if is_paused { Request::Pause { by_signal } } else { Request::Resume });
        let silent =
            |_| stockade_api::Error::internal(format_args!("the agent of sandbox {} does not answer", self.id));
        tokio::time::timeout(ANSWER_WITHIN, told).await.map_err(silent)?
    }

    pub async fn connect(&self, port: u16, wait: Duration) -> Result<Tunnel> {
        Ok(Tunnel::new(self.begin(&Request::Connect { port, wait_ms: wait.as_millis() as u64 }).await?.stream))
    }

    /// A folder as the agent takes it: a relative one starts where commands do.
    pub fn folder(&self, cwd: Option<String>) -> Option<String> {
        let base = self.defaults.folder.clone();
        match cwd {
            Some(cwd) if cwd.starts_with(['/', '~']) => Some(cwd),
            Some(cwd) => Some(format!("{}/{cwd}", base.as_deref().unwrap_or("~"))),
            None => base,
        }
    }

    fn identity(&self, user: Option<String>, cwd: Option<String>) -> Identity {
        Identity {
            user: user.unwrap_or_else(|| self.defaults.user.clone()),
            cwd: self.folder(cwd),
            is_privileged: false,
        }
    }

    async fn open(&self, request: &Request) -> Result<Stream> {
        self.link.open(request).await.map_err(|Closed| ended(&self.id))
    }

    async fn begin(&self, request: &Request) -> Result<Begun> {
        let mut stream = self.open(request).await?;
        match stream.event().await {
            Ok(Event::Started { pid, size }) => Ok(Begun { pid, size, stream }),
            other => Err(unexpected(&self.id, other)),
        }
    }

    async fn tell(&self, request: Request) -> Result<()> {
        self.expect_done(self.link.ask(&request).await)
    }

    /// Sends `content` while watching for the answer, which may come before all of it has gone.
    async fn feed(&self, mut stream: Stream, mut content: ByteStream) -> Result<()> {
        let input = stream.input();
        let send = async {
            while let Some(chunk) = content.next().await {
                if input.write(chunk?).await.is_err() {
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

struct Begun {
    pid: i32,
    size: Option<u64>,
    stream: Stream,
}
