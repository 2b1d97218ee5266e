//! Checks on the parts of a request that their types leave open.

use std::collections::BTreeMap;
use std::time::Duration;

use stockade_api::{Code, Error, Limit, Limits, Result, TerminalSize};

const SMALLEST: Limits = Limits { cpus: 0.01, memory_mib: 8, disk_mib: 16, pids: 1 };
const MAX_SECONDS: u64 = 366 * 24 * 3600;
/// The kernel's limit on one argument or variable, less its final zero byte.
const MAX_STRING: usize = 128 * 1024 - 1;
/// For a command's arguments, and again for each set of variables. The kernel takes 2 MiB in all.
const MAX_STRINGS: usize = 400 * 1024;
const MAX_LABELS: usize = 64;
const MAX_PATH: usize = 4095;
const MAX_TERMINAL: u16 = 2000;

pub fn limits(limits: &Limits, largest: &Limits) -> Result<()> {
    for &limit in Limit::ALL {
        let (value, low, high) = (limits.get(limit), SMALLEST.get(limit), largest.get(limit));
        if !(low..=high).contains(&value) {
            let message = format!("the limit `{limit}` is {value}, which is out of range");
            return Err(Error::new(Code::InvalidLimit, message, format!("this server takes from {low} to {high}")));
        }
    }
    Ok(())
}

pub fn seconds(field: &str, value: f64) -> Result<()> {
    if value > 0.0 && value <= MAX_SECONDS as f64 {
        return Ok(());
    }
    let hint = format!("give more than 0 seconds and at most {MAX_SECONDS}, or leave it out");
    Err(Error::new(Code::InvalidLimit, format!("`{field}` is {value}, which is out of range"), hint))
}

/// Text that becomes arguments or variables of a process.
pub fn strings(field: &str, strings: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut total = 0;
    for text in strings {
        let text = text.as_ref();
        total += text.len() + 9;
        if text.contains('\0') {
            return Err(Error::invalid(
                format!("`{field}` has a zero byte"),
                "pass binary data as a file or on standard input",
            ));
        }
        if text.len() > MAX_STRING || total > MAX_STRINGS {
            let message =
                format!("`{field}` is over the limit of {MAX_STRING} bytes for one string and {MAX_STRINGS} for all");
            return Err(Error::new(Code::TooLarge, message, "upload the text as a file, or pass it on standard input"));
        }
    }
    Ok(())
}

pub fn env(env: &BTreeMap<String, String>) -> Result<()> {
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(Error::invalid(
            format!("`{name:.80}` cannot name a variable"),
            "a name is not empty and has no `=`",
        ));
    }
    strings("env", env.iter().map(|(name, value)| format!("{name}={value}")))
}

pub fn labels(labels: &BTreeMap<String, String>) -> Result<()> {
    let fits = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
    if labels.len() <= MAX_LABELS
        && labels.iter().all(|(name, value)| !name.is_empty() && fits(name, 128) && fits(value, 1024))
    {
        return Ok(());
    }
    let hint = format!("give up to {MAX_LABELS}: names of 1 to 128 bytes, values up to 1024, no control characters");
    Err(Error::invalid("`labels` is out of bounds", hint))
}

pub fn wait(wait_s: Option<f64>) -> Result<Duration> {
    let wait_s = wait_s.filter(|wait_s| *wait_s != 0.0);
    wait_s.map_or(Ok(Duration::ZERO), |wait_s| seconds("wait_s", wait_s).map(|()| Duration::from_secs_f64(wait_s)))
}

pub fn terminal(size: &TerminalSize) -> Result<()> {
    if [size.cols, size.rows].iter().all(|count| (1..=MAX_TERMINAL).contains(count)) {
        return Ok(());
    }
    let message = format!("a terminal cannot have {} columns and {} rows", size.cols, size.rows);
    Err(Error::invalid(message, format!("give 1 to {MAX_TERMINAL} of each")))
}

pub fn port(port: u16) -> Result<()> {
    if port > 0 { Ok(()) } else { Err(Error::invalid("0 is not a port", "give 1 to 65535")) }
}

/// A path, a pattern or a user's name.
pub fn path(field: &str, text: Option<impl AsRef<[u8]>>) -> Result<()> {
    match text.as_ref().map(AsRef::as_ref) {
        Some(text) if text.is_empty() || text.len() > MAX_PATH || text.contains(&0) => Err(Error::invalid(
            format!("`{field}` is empty, too long or has a zero byte"),
            format!("give 1 to {MAX_PATH} bytes"),
        )),
        _ => Ok(()),
    }
}
