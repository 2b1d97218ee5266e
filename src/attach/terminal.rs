//! The terminal that this process runs on.

use std::convert::Infallible;
use std::io::Write;
use std::os::fd::BorrowedFd;

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use stockade_api::{Error, ExecEvent, Offsets, Process, Result, TerminalSize};
use stockade_client::RemoteProcess;
use stockade_output::WholeCharacters;
use tokio::signal::unix::{SignalKind, signal};

/// Undoes what a program may have set: the alternate screen (without moving the cursor if it is not on), a scrolling
/// region, mouse and focus reports, bracketed paste, special keys, a hidden cursor and colours.
const RESET: &str = "\x1b[?1047l\x1b7\x1b[r\x1b8\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\
                     \x1b[>4;0m\x1b[?7h\x1b[?25h\x1b[0m\r\n";
/// How much of the latest output is played to find what the screen shows.
const REPLAYED_BYTES: u64 = 4 << 20;
const MAX_SIZE: u16 = 2000;

pub fn size() -> Option<TerminalSize> {
    let size = [stdout(), stdin(), stderr()].into_iter().find_map(|fd| tcgetwinsize(fd).ok())?;
    let size = TerminalSize { cols: size.ws_col.min(MAX_SIZE), rows: size.ws_row.min(MAX_SIZE) };
    (size.cols > 0 && size.rows > 0).then_some(size)
}

/// Keeps the command's terminal the size of this one.
pub async fn follow_size(remote: &RemoteProcess) -> Infallible {
    if let Ok(mut changes) = signal(SignalKind::window_change()) {
        // The first round covers a change since the command was asked for.
        loop {
            if let Some(size) = size() {
                let _ = remote.resize(size).await;
            }
            if changes.recv().await.is_none() {
                break;
            }
        }
    }
    std::future::pending().await
}

/// What draws the screen as the process has left it. Its old output itself would not do: it holds questions to the
/// terminal, whose answers would be typed into the program.
pub async fn screen(remote: &RemoteProcess, process: &Process, theirs: TerminalSize) -> Result<(String, Offsets)> {
    let [cols, rows] = [theirs.cols, theirs.rows].map(|count| count.clamp(1, MAX_SIZE).into());
    let mut screen = avt::Terminal::with_scrollback(cols, rows, Some(0)).map_err(Error::internal)?;
    let mut at = Offsets { stdout: process.output_bytes.stdout.saturating_sub(REPLAYED_BYTES), stderr: 0 };
    let (mut events, mut edges) = (remote.stream(at, false).await?, WholeCharacters::default());
    loop {
        for event in edges.pass(events.next().await?) {
            match event {
                ExecEvent::Stdout(piece) => {
                    at.stdout = piece.next;
                    screen.feed(&*String::from_utf8_lossy(&piece.into_bytes()));
                }
                ExecEvent::Exit(_) | ExecEvent::Running => {
                    size().into_iter().for_each(|ours| screen.resize(ours.cols.into(), ours.rows.into()));
                    return Ok((format!("\x1b[H\x1b[2J{}", plain_controls(&screen.dump())), at));
                }
                _ => {}
            }
        }
    }
}

/// The library writes for its own parser. Few terminals know its way to place a cursor that is about to wrap, or take
/// the one-character form of `ESC [` in UTF-8.
fn plain_controls(dump: &str) -> String {
    let mut parts = dump.split("\u{90}1$t");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for (fields, rest) in parts.filter_map(|part| part.split_once('\u{9c}')) {
        text += &format!("\u{9b}{}H{rest}", fields.split(';').take(2).collect::<Vec<_>>().join(";"));
    }
    text.replace('\u{9b}', "\x1b[").replace('\u{9d}', "\x1b]").replace('\u{90}', "\x1bP")
}

/// A terminal's modes, changed while this lives.
pub struct Modes<'a> {
    terminal: BorrowedFd<'a>,
    before: Termios,
}

impl<'a> Modes<'a> {
    /// Nothing if it is no terminal. What has been typed and not read is dropped.
    pub fn change(terminal: BorrowedFd<'a>, change: impl FnOnce(&mut Termios)) -> Option<Self> {
        let before = tcgetattr(terminal).ok()?;
        let mut changed = before.clone();
        change(&mut changed);
        tcsetattr(terminal, OptionalActions::Flush, &changed).ok().map(|()| Self { terminal, before })
    }
}

impl Drop for Modes<'_> {
    fn drop(&mut self) {
        let _ = tcsetattr(self.terminal, OptionalActions::Now, &self.before);
    }
}

/// While this lives, every key goes to the command, Ctrl-C too.
pub struct RawMode {
    before: Termios,
    /// The program ended by itself, so it has put the terminal back as it found it.
    pub is_left_tidy: bool,
}

impl RawMode {
    /// Nothing if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self { before, is_left_tidy: false })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if !self.is_left_tidy && rustix::termios::isatty(stdout()) {
            let _ = std::io::stdout().write_all(RESET.as_bytes());
        }
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.before);
    }
}
