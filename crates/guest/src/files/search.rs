//! Finds lines that match a pattern.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::bytes::{Regex, RegexBuilder};
use stockade_wire::files::{Match, Search};
use stockade_wire::{Failure, FailureKind, MAX_DATA};

use super::walk::{self, Walk};
use super::{Result, failed, read, reply, shown};

/// A longer line is searched in parts.
const MAX_LINE: u64 = 4 << 20;
/// How much of a long line is shown, around its match.
const SHOWN_BYTES: usize = 400;

pub fn search(path: &Path, search: &Search) -> Result {
    let pattern = if search.literal { regex::escape(&search.pattern) } else { search.pattern.clone() };
    let regex = RegexBuilder::new(&pattern).case_insensitive(search.ignore_case).build().map_err(|error| {
        let error = error.to_string();
        let why = error.rsplit("error: ").next().unwrap_or_default();
        Failure::new(FailureKind::Invalid, format_args!("the pattern is not a regular expression: {why}"))
    })?;
    let mut left = search.limit;
    if !fs::metadata(path).map_err(failed("search", path))?.is_dir() {
        return scan(read::open(path)?, path, &regex, &mut left);
    }
    // As in `.gitignore`, a glob without a slash is for a name at any depth.
    let anywhere = |glob: &String| if glob.contains('/') { glob.clone() } else { format!("**/{glob}") };
    let glob = search.glob.as_ref().map(|glob| walk::glob(&anywhere(glob))).transpose()?;
    let real = fs::canonicalize(path).map_err(failed("search", path))?;
    let above = real.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let mut rules: Vec<Gitignore> = real.ancestors().take(above + 1).map(ignored_in).collect();
    rules.reverse();

    let mut walk = Walk::below(path).map_err(failed("search", path))?;
    while let Some(found) = walk.next().filter(|_| left > 0) {
        let name = found.path.strip_prefix(path).unwrap_or(&found.path);
        if !search.all {
            rules.truncate(above + found.depth as usize);
            let mut verdicts = rules.iter().rev().map(|rules| rules.matched(real.join(name), found.kind.is_dir()));
            if name.ends_with(".git") || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore()) {
                continue;
            }
            if found.kind.is_dir() {
                rules.push(ignored_in(&real.join(name)));
            }
        }
        walk.enter(&found);
        let is_wanted = found.kind.is_file() && glob.as_ref().is_none_or(|glob| glob.is_match(name));
        if is_wanted && let Ok(file) = read::open(&found.path) {
            scan(file, &found.path, &regex, &mut left)?;
        }
    }
    Ok(())
}

/// The library's own walk would open a `.gitignore` that is a FIFO.
fn ignored_in(folder: &Path) -> Gitignore {
    let (mut rules, mut text) = (GitignoreBuilder::new(folder), Vec::new());
    let _ = read::open(&folder.join(".gitignore")).map(|file| file.take(1 << 20).read_to_end(&mut text));
    for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}

/// Stops at a zero byte, which marks a binary file.
fn scan(file: impl Read, path: &Path, regex: &Regex, left: &mut u32) -> Result {
    let (mut file, mut line, mut number) = (BufReader::with_capacity(MAX_DATA, file), Vec::new(), 1);
    let has_zero = |bytes: &[u8]| memchr::memchr(0, bytes).is_some();
    if file.fill_buf().is_ok_and(has_zero) {
        return Ok(());
    }
    while *left > 0 && file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        if has_zero(&line) {
            break;
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        if let Some(found) = regex.find(text) {
            reply(&Match { path: shown(path), line: number, text: excerpt(text, found.start()) })?;
            *left -= 1;
        }
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(())
}

fn excerpt(line: &[u8], at: usize) -> String {
    let boundary = |at: usize| at + line[at..].iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count();
    let start = at.saturating_sub(SHOWN_BYTES / 4).min(line.len().saturating_sub(SHOWN_BYTES));
    let (start, end) = (if start > 0 { boundary(start) } else { 0 }, boundary(line.len().min(start + SHOWN_BYTES)));
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), String::from_utf8_lossy(&line[start..end]), mark(end < line.len()))
}
