//! Passes this process's signals on to the command.

use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_client::RemoteProcess;
use tokio::signal::unix::{SignalKind, signal};

use super::{Ending, Manner};

// These have the same numbers on every Unix.
const SIGHUP: i32 = 1;
pub const SIGINT: i32 = 2;
const SIGQUIT: i32 = 3;
pub const SIGKILL: i32 = 9;
pub const SIGPIPE: i32 = 13;
const SIGTERM: i32 = 15;

/// How long a command may ignore being told to end, and how long the server then gets to kill it.
pub const GRACE: Duration = Duration::from_secs(3);
/// Three interrupts within this time kill the command.
const IMPATIENCE: Duration = Duration::from_secs(2);

pub fn listen() -> io::Result<BoxStream<'static, i32>> {
    let one = |number| {
        let mut signal = signal(SignalKind::from_raw(number))?;
        Ok(stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| number))
    };
    let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().map(one).collect::<io::Result<Vec<_>>>()?;
    Ok(stream::select_all(all).boxed())
}

pub fn killed_by(signal: i32) -> ExitCode {
    (128 + signal as u8).into()
}

/// A failure means that the command has ended or the server is gone, and the stream will say so.
pub async fn send(remote: &RemoteProcess, number: i32) {
    let _ = tokio::time::timeout(GRACE, remote.signal(number)).await;
}

/// Returns only for a terminal that has hung up, for a signal that is not passed on, or if the command outlasts being killed.
pub async fn forward(remote: &RemoteProcess, mut signals: BoxStream<'static, i32>, manner: &Manner) -> Ending {
    let mut interrupts: Vec<Instant> = Vec::new();
    let last = loop {
        let Some(number) = signals.next().await else { return std::future::pending().await };
        if number == SIGHUP && manner.has_terminal && manner.can_resume {
            return Ending::Left;
        }
        if number != SIGINT && (manner.is_code || manner.is_onlooker) {
            return Ending::GaveUp(Ok(killed_by(number)));
        }
        interrupts.retain(|at| at.elapsed() < IMPATIENCE);
        interrupts.push(Instant::now());
        if interrupts.len() >= 3 {
            break number;
        }
        send(remote, number).await;
        if matches!(number, SIGHUP | SIGTERM) {
            tokio::time::sleep(GRACE).await;
            break number;
        }
    };
    send(remote, SIGKILL).await;
    tokio::time::sleep(GRACE).await;
    Ending::GaveUp(Ok(killed_by(last)))
}
