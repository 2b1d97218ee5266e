//! Turns a command's output, however long, into a result of bounded size. Internal.
//!
//! A stream is decoded (`utf8`), rid of binary data (`binary`), drawn (`terminal`), folded (`fold`) and cut (`excerpt`,
//! with `failures`). Raw output is only decoded and cut. No stage's result depends on how its input was divided.
#![forbid(unsafe_code)]

mod binary;
mod characters;
mod excerpt;
mod failures;
mod fold;
mod result;
mod stream;
mod terminal;
mod utf8;

pub use characters::WholeCharacters;
pub use result::Gatherer;
use stream::Stream;

/// The bytes that a result keeps, unless the caller says otherwise.
pub const DEFAULT_BUDGET: usize = 16 * 1024;

/// Takes both streams of a command as they come, in memory that depends only on the budget.
pub struct Collector {
    budget: usize,
    stdout: Stream,
    stderr: Stream,
}

/// What is kept of a command's output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpts {
    pub stdout: String,
    pub stderr: String,
    /// The bytes left out of both streams: text that was cut, binary data, and bytes that were skipped. It is the sum
    /// of the numbers in their marks. Escape sequences, overdrawn text and folded lines do not count.
    pub truncated: u64,
    /// Binary data was replaced by a mark or, in raw output, invalid UTF-8 by U+FFFD.
    pub binary: bool,
}

impl Collector {
    /// `budget` is the bytes to keep over both streams, marks included. Only a budget too small for a mark is exceeded.
    pub fn new(budget: usize, raw: bool) -> Self {
        Self { budget, stdout: Stream::new(budget, raw), stderr: Stream::new(budget, raw) }
    }

    pub fn stdout(&mut self, bytes: &[u8]) {
        self.stdout.push(bytes);
    }

    pub fn stderr(&mut self, bytes: &[u8]) {
        self.stderr.push(bytes);
    }

    /// Notes that the next `bytes` of standard output will never come.
    pub fn skip_stdout(&mut self, bytes: u64) {
        self.stdout.skip(bytes);
    }

    /// Notes that the next `bytes` of standard error will never come.
    pub fn skip_stderr(&mut self, bytes: u64) {
        self.stderr.skip(bytes);
    }

    /// Each stream gets half of the budget, and whatever the other leaves.
    pub fn excerpts(self) -> Excerpts {
        let ((out, out_is_binary), (err, err_is_binary)) = (self.stdout.finish(), self.stderr.finish());
        let for_err = err.len().min((self.budget / 2).max(self.budget.saturating_sub(out.len())));
        let ((stdout, cut_out), (stderr, cut_err)) = (out.text(self.budget - for_err), err.text(for_err));
        Excerpts { stdout, stderr, truncated: cut_out.saturating_add(cut_err), binary: out_is_binary || err_is_binary }
    }
}
