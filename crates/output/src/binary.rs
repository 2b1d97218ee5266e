//! Tells binary data from text.
//!
//! Text passes until a byte comes that text seldom has. A sample from there on decides whether that was a stray byte or
//! the start of binary data, which then lasts until a long stretch of clean text.

use std::mem::take;

use crate::utf8::{Piece, REPLACEMENT, find_byte};

/// The bytes that are judged together.
const SAMPLE: usize = 512;
/// Binary data may open with printable bytes, so a line is held back until it is longer than this.
const OPENING: usize = 32;
/// Binary data has strings in it. This many clean bytes in a row are taken for text.
const RESUME: usize = 4096;

pub enum Part<'a> {
    Text(&'a str),
    Binary(u64),
}

#[derive(Default)]
pub struct Sieve {
    state: State,
    /// Text whose fate is open.
    held: String,
}

#[derive(Default)]
enum State {
    #[default]
    LineStart,
    MidLine,
    Sampling(Sample),
    /// The bytes so far, not counting those that are held.
    Binary(u64),
}

#[derive(Default)]
struct Sample {
    bytes: usize,
    /// NULs after something else, as between the records of `find -print0`.
    separators: usize,
    controls: usize,
    invalid: usize,
    /// The bytes since the last odd one.
    clean: usize,
    after_nul: bool,
}

enum Odd {
    Nul,
    Control,
    Invalid(usize),
}

impl Sieve {
    pub fn push(&mut self, piece: Piece, emit: &mut impl FnMut(Part)) {
        let mut text = match piece {
            Piece::Valid(text) => text,
            Piece::Invalid(length) => return self.odd(Odd::Invalid(length), emit),
        };
        while let Some(&first) = text.as_bytes().first() {
            let length = if is_odd(first) {
                self.odd(if first == 0 { Odd::Nul } else { Odd::Control }, emit);
                1
            } else {
                let length = find_byte(text, is_odd).unwrap_or(text.len());
                self.clean(&text[..length], emit);
                length
            };
            text = &text[length..];
        }
    }

    /// Decides on all that is held, because nothing follows it.
    pub fn flush(&mut self, emit: &mut impl FnMut(Part)) {
        self.judge(emit);
        if let State::Binary(bytes) = self.state {
            // What the next command printed, rather than the last bytes of the data.
            let is_text = self.held.len() > OPENING || (self.held.len() > 3 && self.held.ends_with('\n'));
            let more = if is_text { 0 } else { take(&mut self.held).len() };
            emit(Part::Binary(bytes + more as u64));
        }
        self.release(State::LineStart, emit);
    }

    fn clean(&mut self, mut text: &str, emit: &mut impl FnMut(Part)) {
        while !text.is_empty() {
            let taken = match &mut self.state {
                State::LineStart | State::MidLine => return self.pass(text, emit),
                State::Sampling(sample) => {
                    let taken = text.ceil_char_boundary(SAMPLE - sample.bytes);
                    self.held.push_str(&text[..taken]);
                    (sample.bytes, sample.clean) = (sample.bytes + taken, sample.clean + taken);
                    sample.after_nul = false;
                    if sample.bytes >= SAMPLE {
                        self.judge(emit);
                    }
                    taken
                }
                State::Binary(bytes) => {
                    let taken = text.ceil_char_boundary(RESUME - self.held.len());
                    self.held.push_str(&text[..taken]);
                    if self.held.len() >= RESUME {
                        emit(Part::Binary(*bytes));
                        self.release(State::MidLine, emit);
                    }
                    taken
                }
            };
            text = &text[taken..];
        }
    }

    fn pass(&mut self, mut text: &str, emit: &mut impl FnMut(Part)) {
        if let Some(end) = memchr::memrchr(b'\n', text.as_bytes()) {
            self.release(State::LineStart, emit);
            emit(Part::Text(&text[..=end]));
            text = &text[end + 1..];
        }
        if matches!(self.state, State::LineStart) && self.held.len() + text.len() <= OPENING {
            self.held.push_str(text);
        } else {
            self.release(State::MidLine, emit);
            emit(Part::Text(text));
        }
    }

    fn odd(&mut self, odd: Odd, emit: &mut impl FnMut(Part)) {
        let length = if let Odd::Invalid(length) = odd { length } else { 1 };
        match &mut self.state {
            State::Binary(bytes) => {
                *bytes += (self.held.len() + length) as u64;
                self.held.clear();
            }
            State::Sampling(sample) => {
                let (count, shown) = match odd {
                    Odd::Nul if sample.after_nul => (&mut sample.controls, "\n"),
                    Odd::Nul => (&mut sample.separators, "\n"),
                    Odd::Control => (&mut sample.controls, ""),
                    Odd::Invalid(_) => (&mut sample.invalid, REPLACEMENT),
                };
                *count += length;
                self.held.push_str(shown);
                (sample.bytes, sample.clean, sample.after_nul) = (sample.bytes + length, 0, matches!(odd, Odd::Nul));
                if sample.bytes >= SAMPLE {
                    self.judge(emit);
                }
            }
            State::LineStart | State::MidLine => {
                self.state = State::Sampling(Sample { bytes: self.held.len(), ..Sample::default() });
                self.odd(odd, emit);
            }
        }
    }

    fn judge(&mut self, emit: &mut impl FnMut(Part)) {
        let State::Sampling(sample) = &self.state else { return };
        if sample.is_binary() {
            self.held.drain(..self.held.len() - sample.clean);
            self.state = State::Binary((sample.bytes - sample.clean) as u64);
        } else {
            self.release(State::MidLine, emit);
        }
    }

    fn release(&mut self, next: State, emit: &mut impl FnMut(Part)) {
        emit(Part::Text(&self.held));
        self.held.clear();
        self.state = next;
    }
}

impl Sample {
    fn is_binary(&self) -> bool {
        let exceeds = |count: usize, least: usize, percent: usize| count >= least && count * 100 > self.bytes * percent;
        // Text in a legacy encoding has invalid bytes, but no control bytes among them.
        let is_mixed = self.controls > 0 || (self.separators > 0 && self.invalid > 0);
        (is_mixed && exceeds(self.separators + self.controls + self.invalid, 3, 25))
            || exceeds(self.invalid, 8, 50)
            || exceeds(self.separators, 8, 40)
    }
}

/// A control byte other than those that programs send to terminals: BEL to SI, and ESC.
fn is_odd(byte: u8) -> bool {
    (byte < 0x07) | ((0x10..0x20).contains(&byte) & (byte != 0x1b)) | (byte == 0x7f)
}
