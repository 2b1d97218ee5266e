//! A window of recent lines that can be redrawn. Lines that leave it are final.
//!
//! The size of the real terminal is unknown, and so is the line at its top. The first absolute move therefore opens a
//! *page* below all earlier output, and positions count from there.

use std::collections::VecDeque;
use std::mem::take;

use super::row::Row;

const ROWS: usize = 128;
/// A longer line goes on in the next row.
const COLUMNS: usize = 2048;
/// Blanks that cursor movement asks for are rationed, so that a few bytes cannot cause much output or work. This many
/// columns may be owed at once.
const MAX_DEBT: usize = 2048;
/// What each control sequence pays off.
const REPAYMENT: usize = 16;
/// What a blank row costs, in columns.
const ROW_COST: usize = 8;
/// The most blank columns for one sequence.
const MAX_BLANKS: usize = 256;

#[derive(Clone, Copy)]
pub enum Extent {
    FromCursor,
    ToCursor,
    All,
}

#[derive(Default)]
pub struct Screen {
    /// The rows above the cursor, the cursor's own, and those below it from the bottom up.
    above: VecDeque<Row>,
    current: Row,
    below: Vec<Row>,
    column: usize,
    /// The page's first row, while it is in the window.
    page: Option<usize>,
    /// The cursor was sent home and has not been used since.
    is_home: bool,
    saved: Option<Saved>,
    /// The last state of a status line.
    status: Option<Row>,
    /// Present on the alternate screen: the last frame that was cleared.
    cleared_frame: Option<String>,
    debt: usize,
    done: String,
}

#[derive(Clone, Copy)]
struct Saved {
    row: usize,
    column: usize,
    purpose: Purpose,
}

/// Programs draw a status line by saving the cursor, moving to an edge of the screen, and restoring the cursor.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Unknown,
    StatusLine,
    Restored,
}

/// Text.
impl Screen {
    /// Takes text with no control characters but tabs and newlines.
    pub fn write_lines(&mut self, mut text: &str) {
        let mut may_bypass = text.len() > ROWS;
        while let Some(end) = memchr::memchr(b'\n', text.as_bytes()) {
            self.write(&text[..end]);
            self.newline();
            text = &text[end + 1..];
            if may_bypass && self.is_only_scrolling() {
                may_bypass = false;
                // Lines that this same text pushes out of the window need never enter it.
                if let Some(end) = memchr::memrchr_iter(b'\n', text.as_bytes()).nth(ROWS) {
                    self.above.drain(..).for_each(|mut row| row.move_into(&mut self.done, false));
                    self.done.push_str(&text[..=end]);
                    text = &text[end + 1..];
                }
            }
        }
        self.write(text);
    }

    fn is_only_scrolling(&self) -> bool {
        let is_fresh = self.current.len() == 0 && !self.current.redrawn;
        is_fresh && self.below.is_empty() && self.page.is_none() && self.saved.is_none()
    }

    pub fn write(&mut self, mut text: &str) {
        while !text.is_empty() {
            if self.column >= COLUMNS {
                self.current.wrapped = true;
                self.newline();
            }
            if self.column > self.current.len() {
                self.column = self.current.len() + self.ration(self.column - self.current.len(), 1);
            }
            let (part, rest) = text.split_at(text.ceil_char_boundary(COLUMNS - self.column));
            self.column = self.current.write(self.column, part);
            self.current.redrawn |= self.page.is_some();
            (self.is_home, text) = (false, rest);
        }
    }

    pub fn repeat_character(&mut self, count: usize) {
        if let Some(character) = self.column.checked_sub(1).and_then(|column| self.current.get(column)) {
            let count = self.ration(count, 1);
            self.write(&character.encode_utf8(&mut [0; 4]).repeat(count));
        }
    }

    pub fn drain(&mut self, emit: impl FnOnce(&str)) {
        emit(&self.done);
        self.done.clear();
    }

    pub fn flush(&mut self) {
        self.use_alternate(false);
        if let Some(status) = self.status.take().filter(|status| !status.is_blank()) {
            self.go_below_everything();
            self.current = status;
            self.newline();
        }
        // Of the blank rows below the cursor, one stays to end the last line.
        let blank = self.below.iter().take_while(|row| row.is_blank()).count();
        let kept = usize::from(blank < self.below.len() || !self.current.is_blank());
        self.below.drain(..blank.saturating_sub(kept));
        self.go_to_row(self.row() + self.below.len());
        self.above.drain(..).for_each(|mut row| row.move_into(&mut self.done, false));
        self.current.move_into(&mut self.done, true);
        (self.column, self.page, self.saved) = (0, None, None);
    }

    pub fn earn_blanks(&mut self) {
        self.debt = self.debt.saturating_sub(REPAYMENT);
    }

    /// How many of the wanted blanks there may be: always one, to keep words apart.
    fn ration(&mut self, wanted: usize, cost: usize) -> usize {
        let granted = wanted.min(MAX_BLANKS).min((MAX_DEBT - self.debt) / cost);
        self.debt += granted * cost;
        granted.max(wanted.min(1))
    }
}

/// The cursor.
impl Screen {
    pub fn newline(&mut self) {
        self.saved.take_if(|saved| saved.purpose == Purpose::StatusLine);
        self.step_down();
        self.go_to_column(0);
    }

    pub fn carriage_return(&mut self) {
        // Before any text it starts a redraw. After text it may only be part of a line end.
        self.current.redrawn |= self.current.len() == 0;
        self.column = 0;
    }

    pub fn up(&mut self, count: usize) {
        self.go_to_row(self.row().saturating_sub(count));
    }

    pub fn down(&mut self, count: usize) {
        self.go_to_row(self.row() + count);
    }

    pub fn left(&mut self, count: usize) {
        self.go_to_column(self.column.saturating_sub(count));
    }

    pub fn right(&mut self, count: usize) {
        self.go_to_column(self.column + count);
    }

    pub fn go_to_column(&mut self, column: usize) {
        (self.column, self.is_home) = (column.min(COLUMNS - 1), false);
    }

    pub fn go_to(&mut self, row: usize, column: Option<usize>) {
        let column = column.unwrap_or(self.column);
        match self.saved.map(|saved| saved.purpose).filter(|_| self.cleared_frame.is_none()) {
            Some(Purpose::Unknown) => {
                self.go_below_everything();
                self.step_down();
                self.saved.iter_mut().for_each(|saved| saved.purpose = Purpose::StatusLine);
            }
            Some(Purpose::StatusLine) => {}
            Some(Purpose::Restored) | None => {
                if self.page.is_none() {
                    self.open_page();
                }
                self.go_to_row(self.page.unwrap_or(0) + row.min(ROWS - 1));
            }
        }
        self.go_to_column(column);
        self.is_home = (row, column) == (0, 0);
    }

    pub fn reverse_index(&mut self) {
        if self.page == Some(self.row()) { self.insert_lines(1) } else { self.up(1) }
    }

    pub fn save_cursor(&mut self) {
        self.saved = Some(Saved { row: self.row(), column: self.column, purpose: Purpose::Unknown });
    }

    pub fn restore_cursor(&mut self) {
        let Some(saved) = self.saved else { return };
        if saved.purpose == Purpose::StatusLine && self.below.is_empty() && self.row() > saved.row {
            let status = std::mem::replace(&mut self.current, self.above.pop_back().unwrap_or_default());
            if status.len() > 0 || status.redrawn {
                self.status = Some(status);
            }
        }
        self.saved = Some(Saved { purpose: Purpose::Restored, ..saved });
        self.go_to_row(saved.row);
        self.go_to_column(saved.column);
    }

    fn row(&self) -> usize {
        self.above.len()
    }

    fn go_to_row(&mut self, row: usize) {
        self.is_home = false;
        for next in self.above.drain(row.min(self.row())..).rev() {
            self.below.push(std::mem::replace(&mut self.current, next));
        }
        let steps = row - self.row();
        let existing = steps.min(self.below.len());
        for _ in 0..existing + self.ration((steps - existing).min(ROWS - 1), ROW_COST) {
            self.step_down();
        }
    }

    fn go_below_everything(&mut self) {
        self.go_to_row(self.row() + self.below.len());
        if self.current.len() > 0 {
            self.step_down();
        }
        self.column = 0;
    }

    fn step_down(&mut self) {
        let next = self.below.pop().unwrap_or_else(|| self.spare_row());
        self.above.push_back(std::mem::replace(&mut self.current, next));
    }

    /// An empty row: the window's first, if the window is full.
    fn spare_row(&mut self) -> Row {
        if self.above.len() + self.below.len() + 1 < ROWS {
            return Row::default();
        }
        let Some(mut row) = self.above.pop_front() else { return Row::default() };
        row.move_into(&mut self.done, false);
        self.page = self.page.and_then(|page| page.checked_sub(1));
        self.saved = self.saved.and_then(|saved| Some(Saved { row: saved.row.checked_sub(1)?, ..saved }));
        row
    }
}

/// Erasing and inserting.
impl Screen {
    pub fn erase_line(&mut self, extent: Extent) {
        self.current.erase(match extent {
            Extent::FromCursor => self.column..usize::MAX,
            Extent::ToCursor => 0..self.column + 1,
            Extent::All => 0..usize::MAX,
        });
    }

    pub fn erase_characters(&mut self, count: usize) {
        self.current.erase(self.column..self.column + count);
    }

    pub fn delete_characters(&mut self, count: usize) {
        self.current.delete(self.column, count);
    }

    pub fn insert_characters(&mut self, count: usize) {
        let count = self.ration(count.min(COLUMNS.saturating_sub(self.current.len())), 1);
        self.current.insert(self.column, count);
    }

    pub fn insert_lines(&mut self, count: usize) {
        for _ in 0..self.ration(count.min(ROWS - 1), ROW_COST) {
            let row = self.spare_row();
            self.below.push(std::mem::replace(&mut self.current, row));
        }
        // With the cursor at the top of a full window, rows fall off its bottom, as on a real screen.
        self.below.drain(..self.below.len().saturating_sub(ROWS - 1));
    }

    pub fn delete_lines(&mut self, count: usize) {
        self.below.truncate(self.below.len().saturating_sub(count - 1));
        self.current = self.below.pop().unwrap_or_default();
    }

    pub fn erase_display(&mut self, extent: Extent) {
        match extent {
            Extent::All => self.clear(),
            Extent::FromCursor if self.is_home => self.clear(),
            Extent::FromCursor => {
                self.erase_line(extent);
                self.below.clear();
            }
            Extent::ToCursor => {
                self.erase_line(extent);
                let page = self.page.unwrap_or(usize::MAX);
                self.above.iter_mut().skip(page).for_each(|row| row.erase(0..usize::MAX));
            }
        }
    }
}

/// Pages.
impl Screen {
    /// Leaving the alternate screen keeps its last frame that was not blank.
    pub fn use_alternate(&mut self, wanted: bool) {
        if wanted != self.cleared_frame.is_some() {
            self.clear();
            self.done.extend(self.cleared_frame.take());
            (self.cleared_frame, self.page) = (wanted.then(String::new), wanted.then_some(0));
        }
    }

    /// On the main screen, what is cleared stays in the output. On the alternate one it makes way for the next frame.
    fn clear(&mut self) {
        let start = self.done.len();
        self.open_page();
        if let Some(frame) = self.cleared_frame.as_mut().filter(|_| self.done.len() > start) {
            frame.clear();
            frame.push_str(self.done[start..].trim_start_matches('\n'));
            self.done.truncate(start);
        }
    }

    /// Makes the window final, but for blank rows at its end, and puts the cursor on a new page.
    fn open_page(&mut self) {
        self.above.push_back(take(&mut self.current));
        self.above.extend(self.below.drain(..).rev());
        self.above.truncate(self.above.iter().rposition(|row| !row.is_blank()).map_or(0, |last| last + 1));
        self.above.back_mut().into_iter().for_each(|row| row.wrapped = false);
        self.above.drain(..).for_each(|mut row| row.move_into(&mut self.done, false));
        (self.column, self.page, self.saved) = (0, Some(0), None);
    }
}
