//! Reads directives, joins continued lines, drops comments and collects heredocs.

use stockade_api::{Code, Error, Result};

use crate::MAX_DOCKERFILE_BYTES;
use crate::fault::{at, malformed};
use crate::words::{json_list, words};

const MAX_INSTRUCTIONS: usize = 1000;

pub(crate) struct Line {
    pub number: usize,
    pub text: String,
    pub heredocs: Vec<Heredoc>,
}

#[derive(Debug)]
pub(crate) struct Heredoc {
    pub name: String,
    /// Without leading tabs, if it was opened with `<<-`.
    pub body: String,
    pub expands: bool,
    strips_tabs: bool,
}

/// The escape character and the logical lines.
pub(crate) fn read(text: &str) -> Result<(char, Vec<Line>)> {
    if text.len() > MAX_DOCKERFILE_BYTES {
        let error =
            Error::new(Code::TooLarge, "the file is larger than 1 MiB", "move long scripts into files, and COPY them");
        return Err(at(1)(error));
    }
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(at(index + 1)(Error::invalid("there is a NUL byte", "save the file as UTF-8 text")));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let escape = escape_directive(text)?;
    let mut physical = text.lines().map(|line| line.trim_end_matches('\r')).zip(1..);
    let mut lines = Vec::new();
    while let Some((mut piece, number)) = physical.find(|(line, _)| has_content(line)) {
        if lines.len() == MAX_INSTRUCTIONS {
            let message = format!("there are more than {MAX_INSTRUCTIONS} instructions");
            return Err(at(number)(Error::new(Code::TooLarge, message, "join RUN instructions with `&&`")));
        }
        let mut text = String::new();
        while let Some(start) = continued(piece, escape) {
            text.push_str(start);
            piece = physical.find(|(line, _)| has_content(line)).map_or("", |(line, _)| line);
        }
        text.push_str(piece);
        let mut heredocs = opened_heredocs(text.trim());
        for heredoc in &mut heredocs {
            heredoc.fill(physical.by_ref().map(|(line, _)| line)).map_err(at(number))?;
        }
        lines.push(Line { number, text: text.trim().to_owned(), heredocs });
    }
    Ok((escape, lines))
}

/// Directives count only until the first line that is not one.
fn escape_directive(text: &str) -> Result<char> {
    let mut escape = '\\';
    for (line, number) in text.lines().zip(1..) {
        let Some((key, value)) = line.trim_start().strip_prefix('#').and_then(|rest| rest.split_once('=')) else {
            break;
        };
        match (key.trim().to_ascii_lowercase().as_str(), value.trim()) {
            ("syntax" | "check", _) => {}
            ("escape", "\\") => escape = '\\',
            ("escape", "`") => escape = '`',
            ("escape", _) => {
                return Err(at(number)(malformed(line, "names no escape character", "use a backslash or a backtick")));
            }
            _ => break,
        }
    }
    Ok(escape)
}

fn has_content(line: &str) -> bool {
    line.trim_start().chars().next().is_some_and(|c| c != '#')
}

fn continued(line: &str, escape: char) -> Option<&str> {
    line.trim_end_matches([' ', '\t']).strip_suffix(escape).filter(|start| !start.ends_with(escape))
}

fn opened_heredocs(text: &str) -> Vec<Heredoc> {
    let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if !["RUN", "COPY", "ADD"].iter().any(|known| known.eq_ignore_ascii_case(keyword)) || json_list(rest).is_some() {
        return Vec::new();
    }
    let mut heredocs = Vec::new();
    let mut words = words(rest, '\\');
    // Inside `$(( ))`, `<<` is a shift.
    let mut is_arithmetic = false;
    while let Some(word) = words.next() {
        if !is_arithmetic && let Some((mut name, strips_tabs)) = opener(word) {
            if name.is_empty() {
                name = words.next().unwrap_or_default();
            }
            let bare = name.replace(['"', '\'', '\\'], "");
            if !bare.is_empty() {
                heredocs.push(Heredoc { expands: bare == name, name: bare, body: String::new(), strips_tabs });
            }
        }
        is_arithmetic = (is_arithmetic || word.contains("$((")) && !word.contains("))");
    }
    heredocs
}

/// The delimiter in a word such as `3<<-EOF`, empty if it is the next word, and whether tabs are stripped.
pub(crate) fn opener(word: &str) -> Option<(&str, bool)> {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
    (!rest.contains('<')).then(|| rest.strip_prefix('-').map_or((rest, false), |name| (name, true)))
}

impl Heredoc {
    fn fill<'a>(&mut self, lines: impl Iterator<Item = &'a str>) -> Result<()> {
        for line in lines {
            let line = if self.strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == self.name {
                return Ok(());
            }
            self.body.extend([line, "\n"]);
        }
        Err(malformed(&self.name, "never ends its heredoc", "put that word alone on a line after the text"))
    }
}
