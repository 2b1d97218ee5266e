//! Matches wildcards without backtracking: time is at most the pattern's length times the text's.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

/// Matches one path segment against a pattern of Go's `filepath.Match`. A malformed pattern matches nothing.
pub fn matches_segment(pattern: &str, name: &str) -> bool {
    Pattern::segment(pattern).is_some_and(|pattern| pattern.matches(name))
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern(Vec<Token>);

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Star,
    Any,
    Literal(char),
    Class { is_negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Pattern {
    pub(crate) fn segment(text: &str) -> Option<Self> {
        let mut chars = text.chars().peekable();
        let mut tokens = Vec::new();
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '[' => class(&mut chars)?,
                '\\' => Token::Literal(chars.next()?),
                _ => Token::plain(c),
            });
        }
        Some(Self(tokens))
    }

    /// The pattern in `${name#pattern}`, where BuildKit knows no classes.
    pub(crate) fn shell(text: &str) -> Self {
        let mut chars = text.chars();
        let tokens = std::iter::from_fn(|| match chars.next()? {
            '\\' => Some(Token::Literal(chars.next().unwrap_or('\\'))),
            c => Some(Token::plain(c)),
        });
        Self(tokens.collect())
    }

    pub(crate) fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    /// The work for each character of text.
    pub(crate) fn cost(&self) -> usize {
        self.0.len() + 1
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.prefix(text.chars(), true).0 == Some(text.len())
    }

    /// The bytes in the longest or shortest matching prefix, and the bytes read to find it.
    pub(crate) fn prefix(&self, mut text: impl Iterator<Item = char>, is_greedy: bool) -> (Option<usize>, usize) {
        let end = self.0.len();
        // `live[n]`: the first n tokens match all that has been read.
        let mut live = vec![false; end + 1];
        live[0] = true;
        let (mut found, mut read) = (None, 0);
        loop {
            for (index, token) in self.0.iter().enumerate() {
                live[index + 1] |= live[index] && *token == Token::Star;
            }
            if live[end] {
                found = Some(read);
            }
            let goes_on = (is_greedy || found.is_none()) && live.contains(&true);
            let Some(c) = text.next().filter(|_| goes_on) else { return (found, read) };
            read += c.len_utf8();
            for (index, token) in self.0.iter().enumerate().rev() {
                live[index + 1] = token.accepts(c) && live[index + usize::from(*token == Token::Star)];
            }
            live[0] = false;
        }
    }
}

impl Token {
    fn plain(c: char) -> Self {
        match c {
            '*' => Self::Star,
            '?' => Self::Any,
            _ => Self::Literal(c),
        }
    }

    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Star | Self::Any => true,
            Self::Literal(literal) => *literal == c,
            Self::Class { is_negated, ranges } => ranges.iter().any(|range| range.contains(&c)) != *is_negated,
        }
    }
}

fn class(chars: &mut Peekable<Chars>) -> Option<Token> {
    let is_negated = chars.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
        let low = class_member(chars)?;
        let high = if chars.next_if_eq(&'-').is_some() { class_member(chars)? } else { low };
        ranges.push(low..=high);
    }
    Some(Token::Class { is_negated, ranges })
}

fn class_member(chars: &mut Peekable<Chars>) -> Option<char> {
    match chars.next()? {
        '-' | ']' => None,
        '\\' => chars.next(),
        c => Some(c),
    }
}
