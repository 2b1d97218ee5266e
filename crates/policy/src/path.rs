//! The path of a request, and the patterns that rules have for it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::glob;
use crate::host::quoted;

const MAX_PATH: usize = 8192;
const MAX_PATTERN: usize = 1024;
/// What a pattern cannot hold as itself.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'*').add(b'/').add(b'?').add(b'\\');

/// A path's decoded segments. None is empty, `.` or `..`.
pub(crate) type Reading = Vec<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    normal: String,
    /// Servers differ in what they make of an escaped slash, a backslash, a `;` or a second round of escapes.
    readings: Vec<Reading>,
}

impl RequestPath {
    /// `raw` has no query.
    pub fn parse(raw: &str) -> Result<Self, String> {
        if !raw.starts_with('/') || raw.len() > MAX_PATH {
            return Err(format!("a path starts with `/` and has at most {MAX_PATH} bytes"));
        }
        let decoded = |segment: &&str| decode(segment.as_bytes());
        let kept = resolve(raw.split('/'), decoded);
        let is_folder = raw.rsplit('/').next().is_some_and(|last| matches!(&decoded(&last)[..], b"" | b"." | b".."));
        let normal = format!("/{}{}", kept.join("/"), if is_folder && !kept.is_empty() { "/" } else { "" });
        let quirks = if normal.contains(['%', '\\', ';']) { 0..32 } else { 0..1 };
        let mut readings: Vec<Reading> = Vec::new();
        for reading in quirks.map(|quirks| read(&kept, quirks)) {
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
        Ok(Self { normal, readings })
    }

    /// With `.`, `..` and repeated slashes resolved, however the dots were spelt.
    pub fn normal(&self) -> &str {
        &self.normal
    }

    pub(crate) fn readings(&self) -> &[Reading] {
        &self.readings
    }

    /// The patterns that together allow this path and as little else as can be.
    pub(crate) fn patterns(&self) -> Vec<String> {
        let write = |reading: &Reading| {
            let segments: Vec<String> = reading.iter().map(|it| percent_encode(it, ESCAPED).to_string()).collect();
            let mut pattern = format!("/{}", segments.join("/"));
            if pattern.len() > MAX_PATTERN {
                pattern.truncate(pattern[..MAX_PATTERN - 3].rfind('/').unwrap_or(0));
                pattern += "/**";
            }
            pattern
        };
        self.readings.iter().map(write).collect()
    }
}

fn decode(bytes: &[u8]) -> Vec<u8> {
    percent_decode(bytes).collect()
}

fn resolve<T>(segments: impl Iterator<Item = T>, bytes: impl Fn(&T) -> Vec<u8>) -> Vec<T> {
    let mut kept = Vec::new();
    for segment in segments {
        match &bytes(&segment)[..] {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept
}

/// Each bit of `quirks` is a habit that some servers have.
fn read(segments: &[&str], quirks: u8) -> Reading {
    let [twice, at_slash, at_backslash, drops_parameters, ends_at_zero] = [1, 2, 4, 8, 16].map(|bit| quirks & bit != 0);
    let mut parts = Vec::new();
    for segment in segments.iter().map(|segment| decode(segment.as_bytes())) {
        let segment = if twice { decode(&segment) } else { segment };
        let whole = segment.split(|byte| ends_at_zero && *byte == 0).next().unwrap_or_default();
        for part in whole.split(|byte| at_slash && *byte == b'/' || at_backslash && *byte == b'\\') {
            parts.extend(part.split(|byte| drops_parameters && *byte == b';').next().map(<[u8]>::to_vec));
        }
        if whole.len() < segment.len() {
            break;
        }
    }
    resolve(parts.into_iter(), Vec::clone)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PathPattern {
    text: String,
    segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    /// `**`: any number of segments, or none.
    Any,
    /// `None` is a `*`.
    Bytes(Vec<Option<u8>>),
}

impl PathPattern {
    pub fn matches(&self, reading: &Reading, ignores_case: bool) -> bool {
        let same = |wanted: &Option<u8>, byte: &u8| {
            wanted.is_some_and(|wanted| wanted == *byte || ignores_case && wanted.eq_ignore_ascii_case(byte))
        };
        let fits = |wanted: &Segment, segment: &Vec<u8>| matches!(wanted, Segment::Bytes(bytes) if glob::matches(bytes, segment, Option::is_none, same));
        glob::matches(&self.segments, reading, |segment| *segment == Segment::Any, fits)
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bad = |why| Err(format!("{} is not a path pattern: {why}", quoted(text)));
        if !text.starts_with('/') {
            return bad("it does not start with `/`");
        } else if text.contains(['?', '#']) {
            return bad("rules do not see the query");
        } else if text.len() > MAX_PATTERN || text.contains(char::is_control) {
            return bad("it has a control character, or more than 1024 bytes");
        }
        let mut segments = Vec::new();
        for segment in text.split('/').filter(|segment| !segment.is_empty()) {
            let pieces = segment.split('*').map(|piece| decode(piece.as_bytes()).into_iter().map(Some).collect());
            segments.push(match &decode(segment.as_bytes())[..] {
                b"." | b".." => return bad("paths are matched with `.` and `..` resolved"),
                _ if segment == "**" => Segment::Any,
                _ if segment.contains("**") => return bad("`**` stands only between slashes"),
                _ => Segment::Bytes(pieces.collect::<Vec<Vec<_>>>().join(&None)),
            });
        }
        Ok(Self { text: text.into(), segments })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
