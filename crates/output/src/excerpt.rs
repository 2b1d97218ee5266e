//! Cuts a text down to its head, its tail, and the lines between them that report a failure.

use std::collections::VecDeque;
use std::ops::Range;

use crate::failures::{Failures, Line, Rank};
use crate::utf8::is_continuation;

/// A cut moves this far at most to fall on a line end.
const NEAR: usize = 256;
/// Past this many, holes in the middle are counted as one.
const MAX_HOLES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Omission {
    LeftOut,
    Binary,
}

impl Omission {
    fn mark(self, bytes: u64, is_mid_line: bool) -> String {
        let what = match self {
            Self::LeftOut => "left out",
            Self::Binary => "of binary output",
        };
        format!("{}[{bytes} bytes {what}]\n", if is_mid_line { "\n" } else { "" })
    }
}

pub struct Excerpt {
    half: usize,
    /// The first and the last `half` bytes. Either may be cut inside a character.
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
    holes: Vec<Hole>,
    search: Search,
}

/// A mark in the text, which stands for bytes that never were in it.
struct Hole {
    mark: Range<u64>,
    /// How many more bytes it stands for than it takes.
    excess: i128,
    bytes: u64,
}

enum Search {
    Never,
    /// A text that fits the head is never cut, so short output is not searched.
    NotYet,
    Running(Box<Failures>),
}

impl Excerpt {
    pub fn new(budget: usize, keeps_failures: bool) -> Self {
        let search = if keeps_failures { Search::NotYet } else { Search::Never };
        Self { half: budget.div_ceil(2), head: Vec::new(), tail: VecDeque::new(), total: 0, holes: Vec::new(), search }
    }

    /// The length of the whole text.
    pub fn len(&self) -> usize {
        self.total.try_into().unwrap_or(usize::MAX)
    }

    pub fn push(&mut self, text: &str) {
        if self.len().saturating_add(text.len()) >= self.half {
            self.start_search();
        }
        if let Search::Running(failures) = &mut self.search {
            failures.push(text);
        }
        self.keep(text);
    }

    fn start_search(&mut self) {
        if matches!(self.search, Search::NotYet) {
            let mut failures = Box::new(Failures::new(self.half));
            failures.push(&String::from_utf8_lossy(&self.head));
            self.search = Search::Running(failures);
        }
    }

    fn keep(&mut self, text: &str) {
        self.total += text.len() as u64;
        let (front, rest) = text.as_bytes().split_at(text.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(front);
        let rest = &rest[rest.len().saturating_sub(self.half)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.half));
        self.tail.extend(rest);
    }

    /// Puts a mark in place of bytes that will not be pushed.
    pub fn omit(&mut self, omission: Omission, bytes: u64) {
        let mark = omission.mark(bytes, self.tail.back().or(self.head.last()).is_some_and(|last| *last != b'\n'));
        let (start, excess) = (self.total, i128::from(bytes) - mark.len() as i128);
        // A line that is kept as a failure must not take a part of the mark with it.
        self.start_search();
        if let Search::Running(failures) = &mut self.search {
            failures.pass_over(mark.len());
        }
        self.keep(&mark);
        self.holes.push(Hole { mark: start..self.total, excess, bytes });
        if self.holes.len() > MAX_HOLES {
            let merged = self.holes.remove(MAX_HOLES / 2);
            let hole = &mut self.holes[MAX_HOLES / 2 - 1];
            (hole.excess, hole.bytes) = (hole.excess + merged.excess, hole.bytes.saturating_add(merged.bytes));
        }
    }

    /// At most `budget` bytes, with marks where the rest was; and how many bytes all marks stand for.
    pub fn text(mut self, budget: usize) -> (String, u64) {
        let mut kept = std::mem::take(&mut self.head);
        kept.extend(std::mem::take(&mut self.tail));
        let in_holes = self.holes.iter().fold(0, |sum: u64, hole| sum.saturating_add(hole.bytes));
        if self.len() <= budget {
            return (String::from_utf8_lossy(&kept).into(), in_holes);
        }

        let mark = Omission::LeftOut.mark(self.total.saturating_add(in_holes), true).len();
        let room = budget.saturating_sub(mark);
        let (lines, used) = self.failures(room, mark);
        let side = (room - used) / 2;
        let head = self.head_of(&kept[..side]);
        let tail = self.tail_of(&kept[kept.len() - side..]);
        let tail_start = self.total - tail.len() as u64;

        let lines = lines.iter().filter(|line| line.start < tail_start).map(|line| (line.start, line.text.as_bytes()));
        let (mut text, mut position, mut left_out) = (Vec::new(), 0, i128::from(in_holes));
        for (start, piece) in [(0, head)].into_iter().chain(lines).chain([(tail_start, tail)]) {
            if start > position {
                let holes = || self.holes.iter().filter(|hole| (position..start).contains(&hole.mark.start));
                let bytes = i128::from(start - position) + holes().map(|hole| hole.excess).sum::<i128>();
                left_out += bytes - holes().map(|hole| i128::from(hole.bytes)).sum::<i128>();
                let is_mid_line = text.last().is_some_and(|last| *last != b'\n');
                text.extend(Omission::LeftOut.mark(saturate(bytes), is_mid_line).bytes());
            }
            // A line may overlap the head or the tail.
            text.extend(piece.iter().skip(position.saturating_sub(start) as usize));
            position = position.max(start + piece.len() as u64);
        }
        (String::from_utf8_lossy(&text).into(), saturate(left_out))
    }

    /// The failures that head and tail might miss, in at most half of `room`; and what they take with their marks.
    fn failures(&mut self, room: usize, mark: usize) -> (Vec<Line>, usize) {
        let Search::Running(failures) = std::mem::replace(&mut self.search, Search::Never) else {
            return (Vec::new(), 0);
        };
        let certain = (room / 4).saturating_sub(NEAR) as u64;
        let mut lines = failures.finish();
        lines.retain(|line| line.end() > certain && line.start < self.total - certain);

        let (mut is_chosen, mut used) = (vec![false; lines.len()], 0);
        for (rank, limit) in [(Rank::Test, room / 2), (Rank::Diagnostic, room / 2), (Rank::Log, room / 8)] {
            for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.rank == rank) {
                let follows = index > 0 && is_chosen[index - 1] && lines[index - 1].end() == line.start;
                let cost = line.text.len() + if follows { 0 } else { mark };
                if used + cost > limit {
                    break;
                }
                (is_chosen[index], used) = (true, used + cost);
            }
        }
        (lines.into_iter().zip(is_chosen).filter_map(|(line, is_chosen)| is_chosen.then_some(line)).collect(), used)
    }

    /// Shortens the text's first bytes to end on a line, or else on a character outside any mark.
    fn head_of<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let near = bytes.len() - NEAR.min(bytes.len() / 2);
        let whole = || bytes.len() - bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let end = memchr::memrchr(b'\n', &bytes[near..]).map_or_else(whole, |end| near + end + 1);
        &bytes[..self.mark_around(end as u64).map_or(end, |mark| mark.start as usize)]
    }

    /// The same for the start of the text's last bytes.
    fn tail_of<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let whole = || bytes.iter().take_while(|byte| is_continuation(**byte)).count();
        let start = memchr::memchr(b'\n', &bytes[..NEAR.min(bytes.len() / 2)]).map_or_else(whole, |end| end + 1);
        let offset = self.total - (bytes.len() - start) as u64;
        &bytes[start + self.mark_around(offset).map_or(0, |mark| (mark.end - offset) as usize)..]
    }

    fn mark_around(&self, offset: u64) -> Option<&Range<u64>> {
        self.holes.iter().map(|hole| &hole.mark).find(|mark| mark.start < offset && offset < mark.end)
    }
}

fn saturate(bytes: i128) -> u64 {
    bytes.max(0).try_into().unwrap_or(u64::MAX)
}
