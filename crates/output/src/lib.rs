//! Turns a command's output, however long, into a result of bounded size. Internal.
#![forbid(unsafe_code)]

mod excerpt;
mod lean;

use excerpt::Excerpt;
use lean::Lean;
use stockade_api::{ExecResult, Outcome};

/// The bytes that a result keeps, unless the caller says otherwise.
pub const DEFAULT_BUDGET: usize = 16 * 1024;

pub struct Collector {
    budget: usize,
    stdout: Channel,
    stderr: Channel,
}

struct Channel {
    lean: Option<Lean>,
    excerpt: Excerpt,
}

impl Collector {
    /// `budget` is the bytes to keep over both streams.
    pub fn new(budget: usize, raw: bool) -> Self {
        let channel = || Channel { lean: (!raw).then(Lean::default), excerpt: Excerpt::new(budget) };
        Self { budget, stdout: channel(), stderr: channel() }
    }

    pub fn stdout(&mut self, bytes: &[u8]) {
        self.stdout.push(bytes);
    }

    pub fn stderr(&mut self, bytes: &[u8]) {
        self.stderr.push(bytes);
    }

    /// Each stream gets half of the budget, and whatever the other leaves.
    pub fn finish(self, outcome: Outcome) -> ExecResult {
        let (out, err) = (self.stdout.finish(), self.stderr.finish());
        let for_err = err.len().min((self.budget / 2).max(self.budget.saturating_sub(out.len())));
        let ((stdout, cut_out), (stderr, cut_err)) = (out.text(self.budget - for_err), err.text(for_err));
        ExecResult { outcome, stdout, stderr, truncated: Some(cut_out + cut_err).filter(|cut| *cut > 0) }
    }
}

impl Channel {
    fn push(&mut self, bytes: &[u8]) {
        match &mut self.lean {
            Some(lean) => self.excerpt.push(lean.push(bytes).as_bytes()),
            None => self.excerpt.push(bytes),
        }
    }

    fn finish(mut self) -> Excerpt {
        if let Some(lean) = self.lean {
            self.excerpt.push(lean.finish().as_bytes());
        }
        self.excerpt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(budget: usize, raw: bool, stdout: &[u8], stderr: &[u8], step: usize) -> ExecResult {
        let mut collector = Collector::new(budget, raw);
        stdout.chunks(step).for_each(|chunk| collector.stdout(chunk));
        stderr.chunks(step).for_each(|chunk| collector.stderr(chunk));
        collector.finish(Outcome::default())
    }

    #[test]
    fn a_flood_on_one_stream_does_not_crowd_out_the_other() {
        let flood: String = (0..10_000).map(|n| format!("{n}\n")).collect();
        let result = collect(100, false, flood.as_bytes(), b"error: no\n", 999);
        assert!(result.stdout.starts_with("0\n1\n") && result.stdout.ends_with("9998\n9999\n"));
        assert_eq!((result.stderr.as_str(), result.truncated), ("error: no\n", Some(flood.len() as u64 - 90)));
    }

    #[test]
    fn chunking_changes_nothing_and_no_character_is_split() {
        let pieces = ["é", "漢", "🙂", "a", "\n", "\r", "\x1b[31m", "\x1b[K", "same\nsame\nsame\nsame\nsame\n"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..rng.usize(..40)).filter_map(|_| rng.choice(pieces)).collect();
            let (budget, raw, bytes) = (rng.usize(..120), rng.bool(), text.as_bytes());
            let whole = collect(budget, raw, bytes, b"", usize::MAX);
            assert_eq!(collect(budget, raw, bytes, b"", rng.usize(1..5)), whole, "{text:?}");
            assert!(!whole.stdout.contains('\u{fffd}') && whole.stdout.len() <= budget + 40, "{text:?}");
            assert!(!raw || whole.truncated.is_some() || whole.stdout == text);
        }
    }
}
