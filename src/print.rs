//! Output. A closed pipe is not an error worth a panic, so nothing here uses `println!`.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use stockade_api::{Error, Result};

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(&error)),
        _ => Ok(()),
    }
}

pub fn cannot_write(error: &io::Error) -> Error {
    Error::invalid(format!("cannot write the output: {error}"), "check where it is redirected to")
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).map_err(Error::internal)?)
}

pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "stockade: {text}");
}

/// What goes with a question, and is no part of the output.
pub fn aside(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// For a note that may come while the terminal is in raw mode.
pub fn line_end() -> &'static str {
    if rustix::termios::isatty(rustix::stdio::stderr()) { "\r" } else { "" }
}

pub fn error(error: &Error) {
    note(format_args!("{}\n  hint: {}", error.message, error.hint));
}

/// Text that a sandbox chose, with nothing in it that a terminal would act on.
pub fn inert(text: &str) -> String {
    let reorders =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(
            |c| if c.is_control() && c != '\t' || reorders(c) { c.escape_default().to_string() } else { c.to_string() },
        )
        .collect()
}

/// The cell for a value that may be absent.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<[String; N]> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        line(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end())
    })
}

/// A short length of time, such as `5m`.
pub fn between(from: Timestamp, to: Timestamp) -> String {
    match (to.as_second() - from.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", between(time, Timestamp::now()))
}
