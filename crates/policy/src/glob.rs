//! Wildcards, matched within a budget.

use std::cell::Cell;

/// What a match costs even if it fails at once.
const STEPS_TO_BEGIN: usize = 4;

/// The steps that one decision may still take. A match can cost the product of two lengths, and a policy has many
/// patterns, so both sides could otherwise keep a thread busy for hours.
///
/// Once it is spent nothing matches, so whoever decides must then refuse.
pub(crate) struct Effort(Cell<usize>);

impl Effort {
    pub fn new(steps: usize) -> Self {
        Self(Cell::new(steps))
    }

    /// Says whether any is left.
    pub fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(steps));
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }

    /// Whether `pattern` matches all of `text`. An item for which `is_any` holds stands for any run of items.
    pub fn matches<P, T>(
        &self,
        pattern: &[P],
        text: &[T],
        is_any: impl Fn(&P) -> bool,
        fits: impl Fn(&P, &T) -> bool,
    ) -> bool {
        // Only the latest wildcard ever needs to take more.
        let (mut at, mut read, mut retry, mut steps) = (0, 0, None, 0);
        let is_match = loop {
            steps += 1;
            if steps % 1024 == 0 && !self.spend(1024) {
                break false;
            } else if at < pattern.len() && is_any(&pattern[at]) {
                (at, retry) = (at + 1, Some((at + 1, read)));
                if at == pattern.len() {
                    break true;
                }
            } else if read == text.len() {
                break at == pattern.len();
            } else if at < pattern.len() && fits(&pattern[at], &text[read]) {
                (at, read) = (at + 1, read + 1);
            } else {
                let Some((after, from)) = retry else { break false };
                (at, read, retry) = (after, from + 1, Some((after, from + 1)));
            }
        };
        self.spend(steps % 1024 + STEPS_TO_BEGIN) && is_match
    }

    /// `*` stands for any text.
    pub fn matches_text(&self, pattern: &str, text: &str) -> bool {
        self.matches(pattern.as_bytes(), text.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_recursion(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skip| by_recursion(rest, &text[skip..])),
            Some((first, rest)) => text.first() == Some(first) && by_recursion(rest, &text[1..]),
        }
    }

    #[test]
    fn it_agrees_with_trying_every_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut word = || (0..rng.usize(..7)).filter_map(|_| rng.choice(['a', 'b', '*'])).collect::<String>();
            let (pattern, text) = (word(), word());
            assert_eq!(
                Effort::new(999).matches_text(&pattern, &text),
                by_recursion(pattern.as_bytes(), text.as_bytes())
            );
        }
    }
}
