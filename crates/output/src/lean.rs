//! Output as a person at a terminal would last see it, one line at a time, with long runs of a line folded.

use std::fmt::Write;

use vte::{Params, Parser, Perform};

/// A longer line is passed on in parts, and cannot be redrawn before the last of them.
const MAX_LINE: usize = 8192;
/// Shorter runs are kept, since a mark would save nothing.
const FOLD_FROM: u64 = 10;

#[derive(Default)]
pub struct Lean {
    parser: Parser,
    screen: Screen,
    /// The start of a character whose rest is yet to come.
    partial: Vec<u8>,
}

#[derive(Default)]
struct Screen {
    line: Vec<char>,
    column: usize,
    previous: Option<Vec<char>>,
    /// How often `previous` has come again since it was passed on.
    repeats: u64,
    done: String,
}

impl Lean {
    /// Gives the text that is now final.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.partial.extend_from_slice(bytes);
        // The parser is given whole characters only: it can drop what follows one that was split.
        let last = self.partial.iter().rev().take(3).position(|byte| byte & 0xc0 != 0x80).map_or(0, |back| back + 1);
        let start = self.partial.len() - last;
        let is_split = std::str::from_utf8(&self.partial[start..]).is_err_and(|error| error.error_len().is_none());
        let whole = if is_split { start } else { self.partial.len() };
        for line in self.partial[..whole].split_inclusive(|&byte| byte == b'\n') {
            let text = line.strip_suffix(b"\n");
            self.parser.advance(&mut self.screen, text.unwrap_or(line));
            if text.is_some() {
                // Cancels an unfinished escape sequence, which would swallow all later lines.
                self.parser.advance(&mut self.screen, b"\x18\n");
            }
        }
        self.partial.drain(..whole);
        std::mem::take(&mut self.screen.done)
    }

    pub fn finish(mut self) -> String {
        if !self.partial.is_empty() {
            self.screen.print(char::REPLACEMENT_CHARACTER);
        }
        self.screen.pass_on_unfinished();
        self.screen.done
    }
}

impl Screen {
    fn end_line(&mut self) {
        if self.previous.as_ref() == Some(&self.line) {
            self.repeats += 1;
        } else {
            self.end_run();
            self.done.extend(self.line.iter().chain(['\n'].iter()));
            self.previous.get_or_insert_default().clone_from(&self.line);
        }
        self.line.clear();
        self.column = 0;
    }

    fn end_run(&mut self) {
        let repeats = std::mem::take(&mut self.repeats);
        if repeats >= FOLD_FROM {
            let _ = writeln!(self.done, "[the line above came {repeats} more times]");
        } else {
            (0..repeats).for_each(|_| self.done.extend(self.previous.iter().flatten().chain(['\n'].iter())));
        }
    }

    fn pass_on_unfinished(&mut self) {
        self.end_run();
        self.done.extend(self.line.drain(..));
        (self.column, self.previous) = (0, None);
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if self.column >= MAX_LINE {
            self.pass_on_unfinished();
        }
        if self.line.len() <= self.column {
            self.line.resize(self.column + 1, ' ');
        }
        self.line[self.column] = character;
        self.column += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\n' => self.end_line(),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        let count = usize::from(params.iter().flatten().next().copied().unwrap_or(0));
        // A few bytes must not be able to ask for a long run of spaces.
        let furthest = self.line.len() + 8;
        match action {
            'K' if count == 0 => self.line.truncate(self.column),
            'K' if count == 2 => (self.line, self.column) = (Vec::new(), 0),
            'G' => self.column = count.saturating_sub(1).min(furthest),
            'C' => self.column = (self.column + count.max(1)).min(furthest),
            'D' => self.column = self.column.saturating_sub(count.max(1)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lean(text: &str) -> String {
        let mut lean = Lean::default();
        lean.push(text.as_bytes()) + &lean.finish()
    }

    #[test]
    fn escapes_go_and_a_redrawn_line_shows_its_last_state() {
        assert_eq!(lean("\x1b[1;32mok\x1b[0m\tdone\r\n\x1b]0;title\x07"), "ok\tdone\n");
        assert_eq!(lean("10% waiting\r\x1b[K100%\nno newline"), "100%\nno newline");
    }

    #[test]
    fn escapes_neither_swallow_later_lines_nor_multiply_the_output() {
        for start in ["\x1b]", "\x1bPq", "\x1b_", "\x1b["] {
            assert_eq!(lean(&format!("a\n{start}\nFAILED\n")), "a\n\nFAILED\n");
        }
        assert_eq!(lean("\x1b[8000Cx\x1b[8000Gy"), "        x        y");
        // Without `std`, the parser's buffer is part of it, and so cannot grow.
        assert!(size_of::<Parser>() > 1024);
    }

    #[test]
    fn only_long_runs_are_folded() {
        assert_eq!(lean(&"a\n".repeat(3)), "a\na\na\n");
        assert_eq!(lean(&("a\n".repeat(50) + "b\n")), "a\n[the line above came 49 more times]\nb\n");
        assert_eq!(lean(&"x".repeat(3 * MAX_LINE)), "x".repeat(3 * MAX_LINE));
    }
}
