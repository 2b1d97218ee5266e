//! Reads the values of one TOML table, with errors that give the line.

use std::ops::Range;

use stockade_api::{Code, Error, Result, nearest};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::host::quoted;

type Value<'a> = Spanned<DeValue<'a>>;
type Parsed<T> = std::result::Result<T, String>;

const HINT: &str = "docs/policy.md describes each key";

pub struct Table<'a> {
    text: &'a str,
    entries: &'a DeTable<'a>,
    span: Range<usize>,
}

pub fn at(text: &str, span: Range<usize>, error: Error) -> Error {
    let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    // A cause may quote the file, and is shown on a terminal.
    let cause = error.message.replace(char::is_control, "\u{fffd}");
    Error { message: format!("policy line {line}: {cause}"), ..error }
}

impl<'a> Table<'a> {
    pub fn top(text: &'a str, entries: &'a DeTable<'a>) -> Self {
        Self { text, entries, span: 0..0 }
    }

    /// Refuses any other key.
    pub fn only(self, known: &[&str]) -> Result<Self> {
        let strays = self.entries.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(stray) = strays.min_by_key(|key| key.span().start) else { return Ok(self) };
        let guess = nearest(stray.get_ref(), known.iter().copied()).unwrap_or_default();
        let message = format!("unknown key {}; the nearest known one is `{guess}`", quoted(stray.get_ref()));
        let hint =
            format!("the keys here are {}; one that is for the whole file goes above every [table]", known.join(", "));
        Err(at(self.text, stray.span(), Error::new(Code::UnknownField, message, hint)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries.keys().map(|key| key.get_ref().as_ref())
    }

    /// At the key's line if it is there, else at the table's.
    pub fn locate(&self, key: &str, error: Error) -> Error {
        at(self.text, self.entries.get(key).map_or(self.span.clone(), Spanned::span), error)
    }

    pub fn invalid(&self, key: &str, message: impl Into<String>) -> Error {
        self.locate(key, Error::invalid(message, HINT))
    }

    pub fn one<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.entries.get(key).map(|value| self.scalar(key, value, &parse)).transpose()
    }

    pub fn required<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<T> {
        self.one(key, parse)?.ok_or_else(|| self.invalid(key, format!("this entry has no `{key}`")))
    }

    /// A single value stands for a list of one.
    pub fn list<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<Vec<T>>> {
        let read = |value: &Value| match value.get_ref().as_array() {
            Some(items) => items.iter().map(|item| self.scalar(key, item, &parse)).collect(),
            None => self.scalar(key, value, &parse).map(|item| vec![item]),
        };
        self.entries.get(key).map(read).transpose()
    }

    /// For a list whose absence means all, so that an empty one could be taken either way.
    pub fn filled_list<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<Vec<T>>> {
        match self.list(key, parse)? {
            Some(items) if items.is_empty() => {
                Err(self.invalid(key, format!("`{key}` is empty, so it matches nothing")))
            }
            items => Ok(items),
        }
    }

    pub fn table(&self, key: &str) -> Result<Option<Self>> {
        let wrong =
            || self.invalid(key, format!("{} must be a table, under a heading in single brackets", quoted(key)));
        self.entries.get(key).map(|value| self.inner(value).ok_or_else(wrong)).transpose()
    }

    pub fn tables(&self, key: &str) -> Result<Vec<Self>> {
        let Some(value) = self.entries.get(key) else { return Ok(Vec::new()) };
        let tables = value.get_ref().as_array().and_then(|items| items.iter().map(|item| self.inner(item)).collect());
        tables.ok_or_else(|| self.invalid(key, format!("`{key}` must be a list of rules, each under [[{key}]]")))
    }

    fn inner(&self, value: &'a Value<'a>) -> Option<Self> {
        Some(Self { text: self.text, entries: value.get_ref().as_table()?, span: value.span() })
    }

    /// A number or a boolean is read as its text would be.
    fn scalar<T>(&self, key: &str, value: &Value, parse: impl Fn(&str) -> Parsed<T>) -> Result<T> {
        let parsed = match value.get_ref() {
            DeValue::String(text) => parse(text),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(&number.to_string()),
            DeValue::Boolean(truth) => parse(&truth.to_string()),
            other => Err(format!("{} must be a string or a number, but is of type {}", quoted(key), other.type_str())),
        };
        parsed.map_err(|why| at(self.text, value.span(), Error::invalid(format!("{why:.400}"), HINT)))
    }
}
