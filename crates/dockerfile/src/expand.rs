//! Removes quotes and substitutes variables.

use std::iter::Peekable;
use std::str::Chars;

use stockade_api::{Error, Result};

use crate::fault::{malformed, shown};
use crate::pattern::Pattern;
use crate::scope::Scope;

pub(crate) const UNKNOWN: &str = "$";
const MAX_NESTING: usize = 64;
const MAX_PATTERN_BYTES: usize = 4096;

pub(crate) fn word(text: &str, scope: &Scope) -> Result<String> {
    Reader { text, chars: text.chars().peekable(), scope, escape: scope.escape, has_quoting: true, depth: 0 }.all()
}

/// Quotes are plain characters in a heredoc.
pub(crate) fn heredoc(text: &str, scope: &Scope) -> Result<String> {
    Reader { text, chars: text.chars().peekable(), scope, escape: '\\', has_quoting: false, depth: 0 }.all()
}

struct Reader<'a> {
    text: &'a str,
    chars: Peekable<Chars<'a>>,
    scope: &'a Scope,
    escape: char,
    has_quoting: bool,
    depth: usize,
}

impl Reader<'_> {
    fn all(mut self) -> Result<String> {
        Ok(self.until(&[], false)?.0)
    }

    /// Reads past the first of `stops`, and says which it was. A pattern keeps its escapes for the matcher.
    fn until(&mut self, stops: &[char], is_pattern: bool) -> Result<(String, Option<char>)> {
        let mut out = String::new();
        while let Some(c) = self.chars.next() {
            match c {
                _ if stops.contains(&c) => return Ok((out, Some(c))),
                _ if c == self.escape => out.extend(is_pattern.then_some('\\').into_iter().chain(self.chars.next())),
                '$' => out.push_str(&self.variable()?),
                '\'' | '"' if self.has_quoting => self.quoted(c, &mut out)?,
                _ => out.push(c),
            }
        }
        if stops.is_empty() { Ok((out, None)) } else { Err(self.unclosed('}')) }
    }

    fn quoted(&mut self, quote: char, out: &mut String) -> Result<()> {
        while let Some(c) = self.chars.next() {
            match c {
                _ if c == quote => return Ok(()),
                _ if quote == '\'' => out.push(c),
                '$' => out.push_str(&self.variable()?),
                _ if c == self.escape => out.push(self.chars.next_if(|next| ['"', '$', c].contains(next)).unwrap_or(c)),
                _ => out.push(c),
            }
        }
        Err(self.unclosed(quote))
    }

    fn variable(&mut self) -> Result<String> {
        let is_braced = self.chars.next_if_eq(&'{').is_some();
        let name = self.name();
        let value = match (is_braced, name.is_empty()) {
            (false, true) => return Ok("$".to_owned()),
            (false, false) => self.scope.variables.get(&name).cloned().unwrap_or_default(),
            (true, true) => return Err(self.bad_substitution()),
            (true, false) if self.depth == MAX_NESTING => {
                return Err(malformed(
                    self.text,
                    "nests variables too deeply",
                    "split it over several ARG instructions",
                ));
            }
            (true, false) => {
                self.depth += 1;
                let value = self.modified(&name)?;
                self.depth -= 1;
                value
            }
        };
        self.scope.spend(value.len())?;
        Ok(if self.scope.is_rehearsal { UNKNOWN.to_owned() } else { value })
    }

    fn name(&mut self) -> String {
        let is_positional = self.chars.peek().is_some_and(char::is_ascii_digit);
        let belongs = |c: &char| if is_positional { c.is_ascii_digit() } else { c.is_alphanumeric() || *c == '_' };
        std::iter::from_fn(|| self.chars.next_if(belongs)).collect()
    }

    /// Reads what follows `${name`.
    fn modified(&mut self, name: &str) -> Result<String> {
        let scope = self.scope;
        let has_colon = self.chars.next_if_eq(&':').is_some();
        let set = scope.variables.get(name).filter(|value| !(has_colon && value.is_empty()));
        let value = set.map_or("", String::as_str);
        match self.chars.next().ok_or_else(|| self.unclosed('}'))? {
            '}' if !has_colon => Ok(value.to_owned()),
            operator @ ('-' | '+' | '?') => match (operator, set, self.until(&['}'], false)?.0) {
                ('-', None, word) | ('+', Some(_), word) => Ok(word),
                ('?', None, word) if !scope.is_rehearsal => {
                    let message = shown(format!("`{name}` needs a value: {word}").trim_end_matches([':', ' ']));
                    Err(Error::invalid(message, "declare it with ARG, and pass it as a build argument"))
                }
                _ => Ok(value.to_owned()),
            },
            operator @ ('#' | '%') if !has_colon => {
                let is_greedy = self.chars.next_if_eq(&operator).is_some();
                let pattern = self.pattern(&['}'])?.0;
                trim(value, pattern, operator == '%', is_greedy, scope)
            }
            '/' if !has_colon => {
                let is_global = self.chars.next_if_eq(&'/').is_some();
                let (pattern, stop) = self.pattern(&['/', '}'])?;
                let replacement = if stop == Some('/') { self.until(&['}'], false)?.0 } else { String::new() };
                replace(value, &pattern, &replacement, is_global, scope)
            }
            _ => Err(self.bad_substitution()),
        }
    }

    fn pattern(&mut self, stops: &[char]) -> Result<(Pattern, Option<char>)> {
        let (text, stop) = self.until(stops, true)?;
        if text.len() > MAX_PATTERN_BYTES {
            return Err(malformed(self.text, "has too long a pattern", "use `*` for part of it"));
        }
        Ok((Pattern::shell(&text), stop))
    }

    fn unclosed(&self, closer: char) -> Error {
        malformed(self.text, &format!("lacks a closing {closer}"), "close it, or escape the character that opens it")
    }

    fn bad_substitution(&self) -> Error {
        let hint = "after `${NAME`, write `}` or one of `:-` `:+` `:?` `-` `+` `?` `#` `##` `%` `%%` `/` `//`";
        malformed(self.text, "has a bad substitution", hint)
    }
}

fn trim(value: &str, pattern: Pattern, is_suffix: bool, is_greedy: bool, scope: &Scope) -> Result<String> {
    scope.spend(value.len().saturating_mul(pattern.cost()))?;
    let (found, _) = if is_suffix {
        pattern.reversed().prefix(value.chars().rev(), is_greedy)
    } else {
        pattern.prefix(value.chars(), is_greedy)
    };
    let length = found.unwrap_or(0);
    Ok(if is_suffix { &value[..value.len() - length] } else { &value[length..] }.to_owned())
}

fn replace(value: &str, pattern: &Pattern, replacement: &str, is_global: bool, scope: &Scope) -> Result<String> {
    scope.spend(value.len().saturating_mul(pattern.cost()))?;
    let mut out = String::new();
    let mut rest = value;
    while let Some(c) = rest.chars().next() {
        let (found, read) = pattern.prefix(rest.chars(), true);
        scope.spend(read.saturating_mul(pattern.cost()))?;
        let Some(length) = found.filter(|length| *length > 0) else {
            out.push(c);
            rest = &rest[c.len_utf8()..];
            continue;
        };
        scope.spend(replacement.len())?;
        out.push_str(replacement);
        rest = &rest[length..];
        if !is_global {
            break;
        }
    }
    Ok(out + rest)
}
