//! The path of a request, and the patterns that rules have for it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::glob::Effort;
use crate::host::quoted;
use crate::reading::Reading;

const MAX_PATH: usize = 8192;
const MAX_PATTERN: usize = 1024;
/// What a pattern cannot hold as itself.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'*').add(b'/').add(b'?').add(b'\\');

#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    normal: String,
    /// Of `normal`, which is what a server is sent wherever a rule is about paths.
    readings: Vec<Reading>,
}

impl RequestPath {
    /// `raw` has no query.
    pub fn parse(raw: &str) -> Result<Self, String> {
        if !raw.starts_with('/') || raw.len() > MAX_PATH {
            return Err(format!("a path starts with `/` and has at most {MAX_PATH} bytes"));
        }
        let (mut kept, mut is_folder) = (Vec::new(), false);
        for segment in raw.split('/') {
            let decoded = decode(segment.as_bytes());
            is_folder = matches!(&decoded[..], b"" | b"." | b"..");
            if decoded == b".." {
                kept.pop();
            } else if !is_folder {
                kept.push(segment);
            }
        }
        let normal = format!("/{}{}", kept.join("/"), if is_folder && !kept.is_empty() { "/" } else { "" });
        let readings =
            Reading::all(&normal).ok_or("servers could read the path in too many ways; use fewer escapes")?;
        Ok(Self { normal, readings })
    }

    /// With `.`, `..` and repeated slashes resolved, however the dots were spelt.
    pub fn normal(&self) -> &str {
        &self.normal
    }

    pub(crate) fn readings(&self) -> &[Reading] {
        &self.readings
    }

    /// The patterns that together allow this path and as little else as can be. Each could still take one more byte.
    pub(crate) fn patterns(&self) -> BTreeSet<String> {
        // A pattern cannot hold `..` by itself.
        let escape = |it: &Vec<u8>| if it == b".." { "..*".into() } else { percent_encode(it, ESCAPED).to_string() };
        let write = |reading: &Reading| {
            let mut pattern = format!("/{}", reading.segments().iter().map(escape).collect::<Vec<_>>().join("/"));
            if pattern.len() >= MAX_PATTERN {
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
    pub fn matches(&self, segments: &[Vec<u8>], ignores_case: bool, effort: &Effort) -> bool {
        let same = |wanted: &Option<u8>, byte: &u8| {
            wanted.is_some_and(|wanted| wanted == *byte || ignores_case && wanted.eq_ignore_ascii_case(byte))
        };
        let fits = |wanted: &Segment, segment: &Vec<u8>| match wanted {
            Segment::Bytes(bytes) => effort.matches(bytes, segment, Option::is_none, same),
            Segment::Any => false,
        };
        effort.matches(&self.segments, segments, |segment| matches!(segment, Segment::Any), fits)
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
