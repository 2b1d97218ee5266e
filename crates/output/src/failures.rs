//! Finds the lines that report a failure, so that they can be kept when the text around them is cut.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

/// Only this much of a line is read and kept.
const MAX_LINE: usize = 512;
/// About what a mark between two lines takes.
const OVERHEAD: usize = 24;
/// The most that a rank keeps, however large the budget.
const MAX_ROOM: usize = 64 * 1024;

/// Lines of an earlier rank are kept first, so that a flood of logged errors cannot crowd out a failed test.
#[derive(Clone, Copy, PartialEq)]
pub enum Rank {
    Test,
    Diagnostic,
    Log,
}

struct Rule {
    pattern: &'static str,
    rank: Rank,
    /// How many lines after it hold the message.
    context: usize,
    /// How many such lines in a row are kept.
    run: usize,
}

const fn rule(rank: Rank, context: usize, pattern: &'static str) -> Rule {
    Rule { pattern, rank, context, run: usize::MAX }
}

/// The first rule that matches applies.
const RULES: [Rule; 10] = [
    // pytest's explanation, which may go on to a long diff.
    Rule { run: 8, ..rule(Rank::Test, 0, r"^E   ") },
    // pytest's heading, summary and verbose lines; libtest's verdict; unittest's heading.
    rule(Rank::Test, 0, r"^_+ (ERROR |\S*[Tt]est).* _+$|^(FAILED|ERROR) \S+(::|\.py)|::.* (FAILED|ERROR)\b"),
    rule(Rank::Test, 0, r"\.\.\. (FAILED|FAIL|ERROR)$|^(FAIL|ERROR): \w+ \(|^\s*AssertionError\b"),
    // Rust.
    rule(Rank::Test, 4, r"thread '.*panicked at "),
    // Go, TAP, Jest and Vitest.
    rule(Rank::Test, 4, r"^\s*(--- FAIL: |not ok \d|● .* › |FAIL\s)|^panic: "),
    // Compilers and most command-line tools.
    rule(Rank::Diagnostic, 1, r"(^|: )(fatal error|error|fatal)(\[\w+\]| \w+\d)?: "),
    // Exceptions.
    rule(Rank::Diagnostic, 0, r"^\s*[\w.]*(Error|Exception)( \[\w+\])?(: |$)|^Exception in |^Traceback "),
    rule(Rank::Diagnostic, 0, r"Segmentation fault|Assertion .* failed|undefined reference to "),
    rule(Rank::Diagnostic, 0, r"\b(FAILED|FAILURE|FAIL)\b"),
    rule(Rank::Log, 0, r"\b(ERROR|FATAL)\b|^npm (error|ERR!)"),
];

/// Every line that a rule matches has one of these in it. Searching for words is far quicker than trying the rules.
const WORDS: &str = "E   |_\n|FAIL|ERR|FATAL|Error|error|fatal|panic|not ok |● |Exception|Traceback|\
                     Segmentation|Assertion|undefined ref";

struct Patterns {
    words: Regex,
    rules: RegexSet,
}

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    let rules = RegexSetBuilder::new(RULES.iter().map(|rule| rule.pattern)).unicode(false).build()?;
    Ok(Patterns { words: RegexBuilder::new(WORDS).unicode(false).build()?, rules })
});

pub struct Line {
    /// Its offset in the text.
    pub start: u64,
    pub text: String,
    pub rank: Rank,
}

impl Line {
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

#[derive(Default)]
pub struct Failures {
    lines: Vec<Line>,
    /// The bytes that each rank may still keep.
    room: [usize; 3],
    /// Lines before this offset may well be kept as the head, so they have room of their own.
    head: u64,
    room_in_head: [usize; 3],
    /// Where the current line starts, how long it is so far, and its first bytes.
    start: u64,
    length: u64,
    unfinished: String,
    /// The lines of a message that are yet to come.
    context: Option<(Rank, usize)>,
    /// The rule that matched last, where that line ended, and how many lines in a row it matched.
    run: (usize, u64, usize),
}

impl Failures {
    /// Both the head and the failures can take up to `half` bytes of a result.
    pub fn new(half: usize) -> Self {
        Self { room: [half.min(MAX_ROOM); 3], head: half as u64, room_in_head: [MAX_ROOM; 3], ..Self::default() }
    }

    pub fn push(&mut self, mut text: &str) {
        let Ok(patterns) = &*PATTERNS else { return };
        while !text.is_empty() && self.room != [0; 3] {
            if self.length == 0 && self.context.is_none() {
                let word = patterns.words.find(text.as_bytes()).map_or(text.len(), |word| word.start());
                let passed = memchr::memrchr(b'\n', &text.as_bytes()[..word]).map_or(0, |end| end + 1);
                self.start += passed as u64;
                text = &text[passed..];
            }
            let (part, rest) = text.split_at(memchr::memchr(b'\n', text.as_bytes()).map_or(text.len(), |end| end + 1));
            if self.length == self.unfinished.len() as u64 {
                self.unfinished.push_str(&part[..part.floor_char_boundary(MAX_LINE - self.unfinished.len())]);
            }
            self.length += part.len() as u64;
            if part.ends_with('\n') {
                self.end_line(patterns);
            }
            text = rest;
        }
    }

    /// Ends the line, and goes on after `length` bytes that are not to be kept.
    pub fn pass_over(&mut self, length: usize) {
        if let Ok(patterns) = &*PATTERNS {
            self.end_line(patterns);
        }
        self.start += length as u64;
    }

    /// The lines in their order.
    pub fn finish(mut self) -> Vec<Line> {
        self.pass_over(0);
        self.lines
    }

    fn end_line(&mut self, patterns: &Patterns) {
        if let Some(rank) = self.rank(patterns).filter(|_| self.length > 0) {
            let room =
                &mut (if self.start < self.head { &mut self.room_in_head } else { &mut self.room })[rank as usize];
            if *room > 0 {
                let follows = self.lines.last().is_some_and(|last| last.end() == self.start);
                *room = room.saturating_sub(self.unfinished.len() + if follows { 0 } else { OVERHEAD });
                self.lines.push(Line { start: self.start, text: self.unfinished.clone(), rank });
            }
        }
        self.start += std::mem::take(&mut self.length);
        self.unfinished.clear();
    }

    fn rank(&mut self, patterns: &Patterns) -> Option<Rank> {
        let inherited = self.context.map(|(rank, _)| rank);
        self.context = self.context.and_then(|(rank, left)| (left > 1).then_some((rank, left - 1)));
        let line = self.unfinished.trim_end_matches('\n').as_bytes();
        let has_word = patterns.words.is_match(self.unfinished.as_bytes());
        let Some(index) = has_word.then(|| patterns.rules.matches(line).iter().next()).flatten() else {
            return inherited;
        };
        let rule = &RULES[index];
        let (last, end, count) = self.run;
        self.run = (index, self.start + self.length, if (last, end) == (index, self.start) { count + 1 } else { 1 });
        if inherited.is_some_and(|rank| (rank as u8) < rule.rank as u8) {
            return inherited;
        }
        if rule.context > 0 {
            self.context = Some((rule.rank, rule.context));
        }
        (self.run.2 <= rule.run).then_some(rule.rank)
    }
}
