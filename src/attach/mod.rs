//! Joins this process to a command in a sandbox: its input, output, signals and exit code.

mod follower;
mod input;
mod output;
mod prompt;
mod signals;
pub mod terminal;

use std::process::ExitCode;

pub use follower::{Follower, patiently};
use futures_util::StreamExt;
use input::Feeding;
pub use output::{Display, Saving, exit_code, explain};
pub use prompt::{PLAIN, Prompt};
use signals::{GRACE, SIGINT, SIGKILL, SIGPIPE};
pub use signals::{killed_by, listen};
use stockade_api::{Error, ExecEvent, Offsets, Outcome, Result};
use stockade_client::{Client, Events};
use terminal::RawMode;

use crate::print;

pub struct Manner {
    pub passes_stdin: bool,
    pub has_terminal: bool,
    /// Whether the command outlives its stream, so that a cut one may be taken up again and a terminal left.
    pub can_resume: bool,
    pub is_code: bool,
    /// The command was running already, so only Ctrl-C is passed on, and nothing else that ends this process ends it.
    pub is_onlooker: bool,
    pub display: Display,
}

enum Ending {
    Exited(Outcome),
    /// This process goes, and the command runs on.
    Left,
    /// This process goes, and the command must not run on.
    GaveUp(Result<ExitCode>),
}

/// Sends `request`, and follows its command to the end.
pub async fn attach(
    client: &Client,
    request: impl Future<Output = Result<Events>>,
    manner: Manner,
) -> Result<ExitCode> {
    join(client, request, Offsets::default(), manner).await
}

/// For a stream that starts at `from`.
pub async fn join(
    client: &Client,
    request: impl Future<Output = Result<Events>>,
    from: Offsets,
    manner: Manner,
) -> Result<ExitCode> {
    let mut signals = signals::listen().map_err(Error::internal)?;
    // Killing an interpreter would lose its state.
    let stop = if manner.is_code { SIGINT } else { SIGKILL };
    let prompt = Prompt::new(client);
    let mut start = std::pin::pin!(async {
        let mut events = request.await?;
        let started = loop {
            match events.next().await? {
                ExecEvent::Approval(approval) => prompt.ask(&approval).await,
                event => break event,
            }
        };
        let ExecEvent::Started { sandbox, process, .. } = &started else {
            return Err(Error::internal("the server did not say that the command started"));
        };
        Ok((client.process(sandbox.as_str(), process.as_str()), format!("{sandbox} {process}"), started, events))
    });
    let (remote, name, started, events) = tokio::select! {
        started = &mut start => started?,
        Some(number) = signals.next() => {
            // The request is on its way, and its command must not run on unseen.
            if !manner.is_onlooker && let Ok(Ok((remote, ..))) = tokio::time::timeout(GRACE, start).await {
                signals::send(&remote, stop).await;
            }
            return Ok(killed_by(number));
        }
    };
    let mut raw = (manner.has_terminal && manner.passes_stdin).then(RawMode::enter).flatten();
    let (is_raw, may_leave) = (raw.is_some(), manner.has_terminal && manner.can_resume);
    let feeding = Feeding::new(manner.passes_stdin, is_raw, may_leave);
    let can_resume = || manner.can_resume && !manner.is_code && feeding.is_whole();
    let mut follower = Follower::new(&remote, events, from, true, &can_resume);
    follower.prompt = Some(&prompt);
    let ending = tokio::select! {
        shown = manner.display.show(started, &mut follower, manner.can_resume) => match shown? {
            Ok(outcome) => Ending::Exited(outcome.ok_or_else(|| Error::internal("the stream ended before the command"))?),
            Err(_) if may_leave && is_raw => Ending::Left,
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ending::GaveUp(Ok(killed_by(SIGPIPE))),
            Err(error) => Ending::GaveUp(Err(print::cannot_write(&error))),
        },
        ending = signals::forward(&remote, signals, &manner) => ending,
        ending = feeding.run(&remote, &prompt) => ending,
        never = terminal::follow_size(&remote), if manner.has_terminal => match never {},
    };
    if let (Some(raw), Ending::Exited(Outcome { signal: None, timed_out: false, .. })) = (&mut raw, &ending) {
        raw.is_left_tidy = true;
    }
    drop(raw);
    match ending {
        // A result says so itself, and a terminal shows only the latest anyway.
        Ending::Exited(_) if follower.skipped > 0 && manner.display != Display::Json && !manner.has_terminal => {
            let message = format!("{} bytes of the output were no longer kept, so it is not whole", follower.skipped);
            Err(Error::invalid(message, format!("`stockade wait {name}` gives the command's status")))
        }
        Ending::Exited(outcome) => {
            if manner.display != Display::Json {
                explain(&outcome, manner.is_code);
            }
            Ok(exit_code(&outcome))
        }
        Ending::Left => {
            print::note(format_args!("it runs on; come back with `stockade attach {name}`"));
            Ok(ExitCode::SUCCESS)
        }
        Ending::GaveUp(result) => {
            if !manner.is_onlooker {
                signals::send(&remote, stop).await;
            }
            result
        }
    }
}
