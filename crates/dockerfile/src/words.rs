//! Splits an instruction into words and flags. Quotes stay in the words until they are expanded.

use stockade_api::Result;

use crate::fault::{malformed, unknown, unsupported};

/// The first word, and what follows the space after it.
pub(crate) fn first_word(text: &str, escape: char) -> (&str, &str) {
    let text = text.trim_start();
    let mut quote = None;
    let mut chars = text.char_indices();
    while let Some((offset, c)) = chars.next() {
        match quote {
            _ if c == escape && quote != Some('\'') => _ = chars.next(),
            Some(open) if c == open => quote = None,
            None if c == '"' || c == '\'' => quote = Some(c),
            None if c.is_whitespace() => return (&text[..offset], text[offset..].trim_start()),
            _ => {}
        }
    }
    (text, "")
}

pub(crate) fn words(mut text: &str, escape: char) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (word, rest) = first_word(text, escape);
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

pub(crate) fn json_list(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}

pub(crate) struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    /// Takes the flags off the front of `text`. `refused` pairs those that only Docker has with a hint.
    pub(crate) fn take(text: &mut &'a str, escape: char, known: &[&str], refused: &[(&str, &str)]) -> Result<Self> {
        let mut flags: Vec<(&str, &str)> = Vec::new();
        while text.starts_with("--") {
            let (word, rest) = first_word(text, escape);
            *text = rest;
            if word == "--" {
                break;
            }
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            if let Some((_, hint)) = refused.iter().find(|(flag, _)| *flag == name) {
                return Err(unsupported(name, hint));
            }
            if !known.contains(&name) {
                return Err(unknown("flag", name, known));
            }
            if name == word && name != "--link" {
                return Err(malformed(name, "needs a value", &format!("write `{name}=VALUE`")));
            }
            if name != "--mount" && flags.iter().any(|(seen, _)| *seen == name) {
                return Err(malformed(name, "is given twice", "keep one of them"));
            }
            flags.push((name, value));
        }
        Ok(Self(flags))
    }

    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter(move |(flag, value)| *flag == name && !value.is_empty())
            .map(|(_, value)| (*value).to_owned())
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.all(name).next()
    }
}
