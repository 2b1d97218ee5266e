//! Asks the user, on the terminal.

use std::io::{IsTerminal, Write};

use futures_util::StreamExt;
use rustix::termios::{QueueSelector, tcflush};

use crate::attach::listen;

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// The answer, in lower case. It is empty after a signal, and when the terminal has closed.
pub async fn ask(question: &str) -> String {
    let Ok(mut signals) = listen() else { return String::new() };
    // What was typed before, perhaps by the terminal at a command's bidding, is no answer.
    let _ = tcflush(rustix::stdio::stdin(), QueueSelector::IFlush);
    let _ = write!(std::io::stderr(), "{question} ");
    let read = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok());
    tokio::select! {
        line = read => line.ok().flatten().unwrap_or_default().trim().to_lowercase(),
        _ = signals.next() => String::new(),
    }
}

/// Fails where there is nobody to ask.
pub async fn confirm(question: &str) -> stockade_api::Result<bool> {
    if !can_ask() {
        return Err(stockade_api::Error::invalid("there is no terminal to ask on, so nothing was done", "add --yes"));
    }
    Ok(matches!(&*ask(&format!("{question} [y/N]")).await, "y" | "yes"))
}
