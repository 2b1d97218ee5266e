//! Output. A closed pipe is not an error worth a panic, so nothing here uses `println!`.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use stockade_api::{Error, Result};

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    is_taken(text).map(drop)
}

/// Prints a line, and says whether anyone still reads.
pub fn is_taken(text: impl std::fmt::Display) -> Result<bool> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(&error)),
        written => Ok(written.is_ok()),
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

/// A note for someone who waits at a terminal.
#[cfg(feature = "server")]
pub fn progress(text: impl std::fmt::Display) {
    if rustix::termios::isatty(rustix::stdio::stderr()) {
        note(text);
    }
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
    grid([heading.map(String::from)].into_iter().chain(rows).map(Vec::from))
}

/// A table whose first row is its heading. Whatever a cell holds stays text.
pub fn grid(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let rows: Vec<Vec<String>> = rows.into_iter().map(|row| row.iter().map(|cell| inert(cell)).collect()).collect();
    let width =
        |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|cell| cell.chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| {
        line(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end())
    })
}

/// Small amounts keep two digits that tell.
pub fn usd(amount: f64) -> String {
    let digits = if amount > 0.0 { (1.0 - amount.log10().floor()).clamp(2.0, 8.0) } else { 2.0 };
    format!("${amount:.0$}", digits as usize)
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

/// The same with a decimal, for a sum.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2}s"),
        ..120.0 => format!("{seconds:.1}s"),
        ..7200.0 => format!("{:.1}m", seconds / 60.0),
        _ => format!("{:.1}h", seconds / 3600.0),
    }
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", between(time, Timestamp::now()))
}
