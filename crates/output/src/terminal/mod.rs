//! Output as a person at a terminal would last see it. This file reads the control sequences; `screen` obeys them.

mod row;
mod screen;

use vte::{Params, Parser, Perform};

use crate::utf8::find_byte;
use screen::{Extent, Screen};

const ESCAPE: char = '\x1b';
const CANCEL: u8 = 0x18;

#[derive(Default)]
pub struct Terminal {
    parser: Parser,
    controls: Controls,
}

#[derive(Default)]
struct Controls {
    screen: Screen,
    /// The parser may be inside a sequence. While it is not, plain text goes past it.
    in_sequence: bool,
}

impl Terminal {
    pub fn push(&mut self, mut text: &str) {
        while let Some(first) = text.chars().next() {
            let mut length = first.len_utf8();
            if !self.controls.in_sequence && !may_start_control(text.as_bytes()[0]) {
                length = find_byte(text, may_start_control).unwrap_or(text.len());
                self.controls.screen.write_lines(&text[..length]);
            } else {
                if first == '\n' {
                    // An unfinished sequence would swallow all later lines.
                    self.cancel_sequence();
                }
                self.parser.advance(&mut self.controls, &text.as_bytes()[..length]);
                self.controls.in_sequence |= first == ESCAPE;
            }
            text = &text[length..];
        }
    }

    /// Makes all text final, and starts afresh.
    pub fn flush(&mut self) {
        self.cancel_sequence();
        self.controls.screen.flush();
    }

    /// Hands over the text that is final.
    pub fn drain(&mut self, emit: impl FnOnce(&str)) {
        self.controls.screen.drain(emit);
    }

    fn cancel_sequence(&mut self) {
        self.parser.advance(&mut self.controls, &[CANCEL]);
        self.controls.in_sequence = false;
    }
}

/// True of C0 controls but for tab and newline, and of the first byte of every C1 control.
fn may_start_control(byte: u8) -> bool {
    ((byte < 0x20) & (byte != b'\t') & (byte != b'\n')) | (byte == 0xc2)
}

impl Perform for Controls {
    fn print(&mut self, character: char) {
        self.in_sequence = false;
        self.screen.write(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\n' => self.screen.newline(),
            b'\r' => self.screen.carriage_return(),
            b'\t' => self.screen.write("\t"),
            0x08 => self.screen.left(1),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, action: u8) {
        self.in_sequence = false;
        match (intermediates, action) {
            ([], b'7') => self.screen.save_cursor(),
            ([], b'8') => self.screen.restore_cursor(),
            ([], b'D' | b'E') => self.screen.newline(),
            ([], b'M') => self.screen.reverse_index(),
            ([], b'c') => self.screen.erase_display(Extent::All),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        self.in_sequence = false;
        let screen = &mut self.screen;
        screen.earn_blanks();
        let mut values = params.iter().map(|param| usize::from(param.first().copied().unwrap_or(0)));
        if let (b"?", 'h' | 'l') = (intermediates, action) {
            if values.any(|mode| matches!(mode, 47 | 1047 | 1049)) {
                screen.use_alternate(action == 'h');
            }
            return;
        }
        if !intermediates.is_empty() {
            return;
        }
        let first = values.next().unwrap_or(0);
        let count = first.max(1);
        let extent = [Extent::FromCursor, Extent::ToCursor, Extent::All].get(first).copied();
        match (action, extent) {
            ('A', _) => screen.up(count),
            ('B' | 'e', _) => screen.down(count),
            ('C' | 'a', _) => screen.right(count),
            ('D', _) => screen.left(count),
            ('E', _) => {
                screen.down(count);
                screen.go_to_column(0);
            }
            ('F', _) => {
                screen.up(count);
                screen.go_to_column(0);
            }
            ('G' | '`', _) => screen.go_to_column(count - 1),
            ('H' | 'f', _) => screen.go_to(count - 1, Some(values.next().unwrap_or(0).saturating_sub(1))),
            ('d', _) => screen.go_to(count - 1, None),
            ('J', Some(extent)) => screen.erase_display(extent),
            ('K', Some(extent)) => screen.erase_line(extent),
            ('L', _) => screen.insert_lines(count),
            ('M', _) => screen.delete_lines(count),
            ('@', _) => screen.insert_characters(count),
            ('P', _) => screen.delete_characters(count),
            ('X', _) => screen.erase_characters(count),
            ('b', _) => screen.repeat_character(count),
            ('s', _) => screen.save_cursor(),
            ('u', _) => screen.restore_cursor(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_parsers_buffer_is_part_of_it_and_so_cannot_grow() {
        // Another crate in the build could turn on the `std` feature, which puts the buffer on the heap.
        assert!(size_of::<vte::Parser>() > 1024);
    }
}
