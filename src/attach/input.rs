//! Passes standard input on to the command.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stockade_api::Code;
use stockade_client::RemoteProcess;
use tokio::sync::mpsc;

use super::Ending;
use super::prompt::Prompt;
use crate::stdio;

const RETRY: Duration = Duration::from_millis(100);
/// How many reads from the keyboard may wait for the server.
const TYPED_AHEAD: usize = 64;

pub struct Feeding {
    is_wanted: bool,
    is_keyboard: bool,
    may_leave: bool,
    is_whole: Cell<bool>,
}

impl Feeding {
    pub fn new(is_wanted: bool, is_keyboard: bool, may_leave: bool) -> Self {
        Self { is_wanted, is_keyboard, may_leave, is_whole: Cell::new(!is_wanted || is_keyboard) }
    }

    /// Whether a lost connection has cost the command none of its input. If it has, its status would mislead.
    pub fn is_whole(&self) -> bool {
        self.is_whole.get()
    }

    /// Returns only if this process must go.
    pub async fn run(&self, remote: &RemoteProcess, prompt: &Prompt<'_>) -> Ending {
        if self.is_keyboard {
            return self.type_to(remote, prompt.filter(stdio::input(drop))).await;
        }
        if self.is_wanted {
            let (failure, why) = tokio::sync::oneshot::channel();
            let sent = remote.send_stdin(prompt.filter(stdio::input(|error| drop(failure.send(error)))), true);
            tokio::select! {
                biased;
                Ok(error) = why => return Ending::GaveUp(Err(stdio::unreadable(&error))),
                // It fails if the command ends first, which is no fault.
                sent = sent => self.is_whole.set(sent.is_ok() || sent.is_err_and(|error| error.code == Code::StdinClosed)),
            }
        }
        pending().await
    }

    /// One request carries all keys, and another takes its place if the server goes away.
    async fn type_to(&self, remote: &RemoteProcess, mut keys: stdio::Input) -> Ending {
        let mut escape = Escape::default();
        loop {
            let (sender, mut typed) = mpsc::channel(TYPED_AHEAD);
            let sent = remote.send_stdin(stream::poll_fn(move |context| typed.poll_recv(context)), false);
            let read = async {
                while let Some(Ok(bytes)) = keys.next().await {
                    let Some(bytes) =
                        (if self.may_leave { escape.filter(&bytes).map(Into::into) } else { Some(bytes) })
                    else {
                        break;
                    };
                    let _ = sender.send(Ok(bytes)).await;
                }
            };
            tokio::select! {
                () = read => break,
                _ = sent => tokio::time::sleep(RETRY).await,
            }
        }
        // The keys for leaving were typed, or the terminal has gone.
        if self.may_leave { Ending::Left } else { Ending::GaveUp(Ok(super::killed_by(1))) }
    }
}

/// Watches for Enter, `~`, `d`. As in SSH, `~~` there types one `~`.
#[derive(Clone, Copy, Default, PartialEq)]
enum Escape {
    #[default]
    AtLineStart,
    AfterTilde,
    InLine,
}

impl Escape {
    /// What to pass on, or nothing once the sequence is whole.
    fn filter(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        // Nobody types more than the sequence within one read.
        let (mut passed, is_pasted) = (Vec::new(), bytes.len() > 3);
        for &byte in bytes {
            let plain = if b"\r\n".contains(&byte) { Self::AtLineStart } else { Self::InLine };
            match (std::mem::replace(self, plain), byte) {
                (Self::AtLineStart, b'~') if !is_pasted => *self = Self::AfterTilde,
                (Self::AfterTilde, b'd') => return None,
                (Self::AfterTilde, b'~') => passed.push(b'~'),
                (Self::AfterTilde, _) => passed.extend([b'~', byte]),
                _ => passed.push(byte),
            }
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_sequence_at_a_lines_start_leaves() {
        let filter = |keys: &str, at_once: usize| {
            let mut escape = Escape::default();
            let passed: Option<Vec<Vec<u8>>> =
                keys.as_bytes().chunks(at_once).map(|bytes| escape.filter(bytes)).collect();
            passed.map(|passed| String::from_utf8(passed.concat()).unwrap())
        };
        assert_eq!([filter("~d", 2), filter("ls\r~d", 1)], [None, None]);
        assert_eq!(filter("cd ~d\r~/bin\r~~d", 1).unwrap(), "cd ~d\r~/bin\r~d");
        assert_eq!(filter("~~~\r~d", 9).unwrap(), "~~~\r~d");
    }
}
