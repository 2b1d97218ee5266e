//! One line that can still be redrawn. Every character takes one column.

use std::ops::Range;

#[derive(Default)]
pub struct Row {
    cells: Vec<char>,
    /// Spaces at its end are padding, not part of the text.
    pub redrawn: bool,
    /// The line was too long, and goes on in the next row.
    pub wrapped: bool,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn get(&self, column: usize) -> Option<char> {
        self.cells.get(column).copied()
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| *cell == ' ')
    }

    /// Gives the column after the text.
    pub fn write(&mut self, column: usize, text: &str) -> usize {
        if column == self.len() && text.is_ascii() {
            self.cells.extend(text.bytes().map(char::from));
            return self.len();
        }
        self.redrawn |= column != self.len();
        self.cells.resize(self.len().max(column), ' ');
        let (mut characters, mut end) = (text.chars(), column);
        for (cell, character) in self.cells[column..].iter_mut().zip(&mut characters) {
            (*cell, end) = (character, end + 1);
        }
        let length = self.len();
        self.cells.extend(characters);
        end + self.len() - length
    }

    pub fn erase(&mut self, columns: Range<usize>) {
        if columns.start < self.len() {
            self.redrawn = true;
            if columns.end < self.len() {
                self.cells[columns].fill(' ');
            } else {
                self.cells.truncate(columns.start);
                self.wrapped = false;
            }
        }
    }

    pub fn insert(&mut self, column: usize, count: usize) {
        if column < self.len() {
            self.redrawn = true;
            self.cells.splice(column..column, std::iter::repeat_n(' ', count));
        }
    }

    pub fn delete(&mut self, column: usize, count: usize) {
        if column < self.len() {
            self.redrawn = true;
            self.cells.drain(column..self.len().min(column + count));
        }
    }

    /// Appends the text and its line end, if it has one, and leaves the row as new.
    pub fn move_into(&mut self, text: &mut String, is_last: bool) {
        let is_padded = self.redrawn && !self.wrapped;
        let padding = self.cells.iter().rev().take_while(|cell| is_padded && **cell == ' ').count();
        // Narrowing a block of ASCII is many times quicker than encoding each character.
        for block in self.cells[..self.len() - padding].chunks(128) {
            let mut bytes = [0; 128];
            bytes.iter_mut().zip(block).for_each(|(byte, cell)| *byte = *cell as u8);
            let is_ascii = block.iter().fold(0, |bits, cell| bits | u32::from(*cell)) < 0x80;
            match str::from_utf8(&bytes[..block.len()]) {
                Ok(ascii) if is_ascii => text.push_str(ascii),
                _ => text.extend(block),
            }
        }
        if !self.wrapped && !is_last {
            text.push('\n');
        }
        self.cells.clear();
        (self.redrawn, self.wrapped) = (false, false);
    }
}
