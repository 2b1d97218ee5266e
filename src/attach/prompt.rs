//! Asks for an approval in place, if there is a terminal to ask on. The command's output waits meanwhile.

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use rustix::termios::{InputModes, LocalModes, OutputModes, tcgetpgrp};
use stockade_api::{Approval, Code, Scope};
use stockade_client::Client;

use super::terminal::Modes;
use crate::approval::{describe, headline};
use crate::print;
use crate::stdio::Input;

/// Undoes what the command may have set to hide or disguise text: colours, line drawing, no wrapping, a scrolling region.
pub const PLAIN: &str = "\x18\x1b[0m\x0f\x1b(B\x1b[?7h\x1b7\x1b[r\x1b8\r\n";
const MAX_LINES: usize = 40;
const MAX_CHARACTERS: usize = 3000;
const LOOK_EVERY: Duration = Duration::from_millis(20);
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// While the prompt is up, what has been typed since.
type Typed = Mutex<Option<Vec<u8>>>;

pub struct Prompt<'a> {
    client: &'a Client,
    /// Alive while the keyboard is being read for the command.
    diverted: std::cell::RefCell<Weak<Typed>>,
}

impl<'a> Prompt<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, diverted: Default::default() }
    }

    /// The same input, less what is typed in answer.
    pub fn filter(&self, input: Input) -> Input {
        if !std::io::stdin().is_terminal() {
            return input;
        }
        let typed = Arc::<Typed>::default();
        self.diverted.replace(Arc::downgrade(&typed));
        let is_for_command = move |read: &std::io::Result<bytes::Bytes>| {
            let taken = typed
                .lock()
                .ok()
                .and_then(|mut typed| typed.as_mut().zip(read.as_ref().ok()).map(|(it, bytes)| it.extend(bytes)));
            std::future::ready(taken.is_none())
        };
        input.filter(is_for_command).boxed()
    }

    /// Returns once it has been answered, here or elsewhere; or at once, if it cannot be answered here.
    pub async fn ask(&self, approval: &Approval) {
        let id = &approval.id;
        let elsewhere = || {
            let (what, end) = (headline(approval), print::line_end());
            print::note(format_args!(
                "waiting for approval of {what}; see `stockade approvals {id}`, then `stockade approve {id}`{end}"
            ));
        };
        let Some(terminal) = foreground_terminal() else { return elsewhere() };
        let Ok(whole) = self.client.get_approval(id).await else { return };
        // This also drops what was typed before the question.
        let _modes = Modes::change(terminal.as_fd(), |modes| {
            modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            modes.input_modes |= InputModes::ICRNL;
            modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        });
        self.divert(Some(Vec::new()));
        let _ = write!(std::io::stderr(), "{PLAIN}{}", shorten(&describe(&whole), id));
        let answered = tokio::select! {
            scope = self.read_answer(&terminal) => self.client.answer(id, scope).await,
            () = self.until_gone(id) => {
                print::note("it has been answered elsewhere, withdrawn, or has expired");
                Ok(())
            }
        };
        self.divert(None);
        if let Err(error) = answered {
            print::error(&error);
            (error.code != Code::ApprovalNotFound).then(elsewhere);
        }
    }

    /// Only a whole line counts, since a command can make the terminal type reports of its own.
    async fn read_answer(&self, mut terminal: &File) -> Option<Scope> {
        loop {
            let _ = write!(std::io::stderr(), "Allow it? y: once, a: always in this sandbox, n: no [n] ");
            let mut line = Vec::new();
            while !line.ends_with(b"\n") {
                tokio::time::sleep(LOOK_EVERY).await;
                match self.divert(Some(Vec::new())) {
                    Some(typed) => line.extend(typed),
                    None if terminal.read_to_end(&mut line).is_ok() => return None,
                    None => {}
                }
            }
            match &line.trim_ascii().to_ascii_lowercase()[..] {
                b"y" | b"yes" => return Some(Scope::Once),
                b"a" | b"always" => return Some(Scope::Sandbox),
                b"" | b"n" | b"no" => return None,
                _ => {}
            }
        }
    }

    async fn until_gone(&self, id: &str) {
        while self.client.list_approvals().await.is_ok_and(|page| page.items.iter().any(|it| it.id == id)) {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    /// Gives what was typed so far, unless nothing is reading the keyboard for the command.
    fn divert(&self, to: Option<Vec<u8>>) -> Option<Vec<u8>> {
        Some(std::mem::replace(&mut *self.diverted.borrow().upgrade()?.lock().ok()?, to).unwrap_or_default())
    }
}

/// Opened anew, so that its not blocking affects nobody else.
fn foreground_terminal() -> Option<File> {
    let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let terminal = File::options().read(true).custom_flags(flags).open("/dev/tty").ok()?;
    (std::io::stderr().is_terminal() && tcgetpgrp(&terminal) == Ok(rustix::process::getpgrp())).then_some(terminal)
}

/// Something long must not push its own start off the screen.
fn shorten(lines: &[String], id: &str) -> String {
    let text: String = lines.iter().take(MAX_LINES).map(|line| format!("{line}\n")).collect();
    if lines.len() <= MAX_LINES && text.chars().count() <= MAX_CHARACTERS {
        return text;
    }
    format!(
        "{}\nTHERE IS MORE: `stockade approvals {id}` shows all of it\n",
        format!("{text:.MAX_CHARACTERS$}").trim_end()
    )
}
