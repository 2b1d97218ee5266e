//! Reads a process's stream, and takes it up again at the same place if it is cut.

use std::time::{Duration, Instant};

use stockade_api::{Code, Error, ExecEvent, Offsets, Result};
use stockade_client::{Events, RemoteProcess};

use super::prompt::Prompt;

/// How long a server may take to come back.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

pub struct Follower<'a> {
    remote: &'a RemoteProcess,
    events: Events,
    at: Offsets,
    follows: bool,
    can_resume: &'a dyn Fn() -> bool,
    pub prompt: Option<&'a Prompt<'a>>,
    /// How many bytes were no longer kept.
    pub skipped: u64,
}

/// Repeats a request that is safe to repeat while the server is away.
pub async fn patiently<T>(request: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match request().await {
            Err(error) if error.code == Code::Unreachable && began.elapsed() < PATIENCE => {
                tokio::time::sleep(RETRY).await
            }
            result => return result,
        }
    }
}

impl<'a> Follower<'a> {
    pub fn new(
        remote: &'a RemoteProcess,
        events: Events,
        at: Offsets,
        follows: bool,
        can_resume: &'a dyn Fn() -> bool,
    ) -> Self {
        Self { remote, events, at, follows, can_resume, prompt: None, skipped: 0 }
    }

    pub async fn next(&mut self) -> Result<ExecEvent> {
        let event = loop {
            match self.events.next().await {
                Err(cut) if cut.code == Code::Unreachable && (self.can_resume)() => {
                    let resumed = patiently(async || self.remote.stream(self.at, self.follows).await).await;
                    self.events = resumed.map_err(|error| Error {
                        message: format!("{}; then: {}", cut.message, error.message),
                        ..error
                    })?;
                }
                Ok(ExecEvent::Approval(approval)) if let Some(prompt) = self.prompt => prompt.ask(&approval).await,
                event => break event?,
            }
        };
        match &event {
            ExecEvent::Stdout(piece) => self.at.stdout = piece.next,
            ExecEvent::Stderr(piece) => self.at.stderr = piece.next,
            ExecEvent::Skipped(Offsets { stdout, stderr }) => {
                self.at = Offsets {
                    stdout: self.at.stdout.saturating_add(*stdout),
                    stderr: self.at.stderr.saturating_add(*stderr),
                };
                self.skipped = self.skipped.saturating_add(*stdout).saturating_add(*stderr);
            }
            _ => {}
        }
        Ok(event)
    }
}
