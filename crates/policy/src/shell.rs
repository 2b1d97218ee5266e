//! Splits shell text into simple commands, in one pass and without expanding anything.

use std::mem::{replace, take};

/// What a substitution leaves in its word.
const SUBSTITUTION: &str = "$(...)";

#[derive(Default)]
pub(crate) struct Script<'a> {
    /// Those in `$(...)` and backquotes among them.
    pub commands: Vec<Vec<Word>>,
    /// Each here-document, with the commands on the line that began it, as a range of `commands`.
    pub documents: Vec<(&'a str, std::ops::Range<usize>)>,
}

#[derive(Default)]
pub(crate) struct Word {
    /// Without quotes.
    pub text: String,
    /// It is an operator such as `2>`, its target, or both.
    pub is_redirection: bool,
    is_quoted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Quote {
    Single,
    Double,
    /// `$'...'`
    Escaping,
    /// The body of a here-document whose delimiter has no quotes.
    Document,
}

/// The command that is being read, at the top or within a substitution.
#[derive(Default)]
struct Open {
    words: Vec<Word>,
    word: Option<Word>,
    quote: Option<Quote>,
    closer: Option<char>,
    parentheses: usize,
    /// The operator whose target is being read, and where in the word that starts.
    operator: Option<(&'static str, usize)>,
}

struct Delimiter {
    text: String,
    is_quoted: bool,
    strips_tabs: bool,
    /// The index that its command has or will have.
    command: usize,
}

#[derive(Default)]
struct Splitter<'a> {
    rest: &'a str,
    script: Script<'a>,
    now: Open,
    outer: Vec<Open>,
    pending: Vec<Delimiter>,
    /// After one delimiter was not found, or within a document. It keeps the work linear.
    skips_documents: bool,
}

pub(crate) fn split(text: &str) -> Script<'_> {
    Splitter { rest: text, ..Splitter::default() }.run()
}

impl<'a> Splitter<'a> {
    fn run(mut self) -> Script<'a> {
        while let Some(character) = self.next() {
            self.read(character);
        }
        while !self.outer.is_empty() {
            self.close();
        }
        if self.now.quote != Some(Quote::Document) {
            self.end_command();
        }
        self.script
    }

    fn read(&mut self, character: char) {
        match (self.now.quote, character) {
            (Some(Quote::Single | Quote::Escaping), '\'') | (Some(Quote::Double), '"') => self.now.quote = None,
            (Some(Quote::Single), _) => self.word().text.push(character),
            (_, '\\') => self.escape(),
            (Some(Quote::Escaping), _) => self.word().text.push(character),
            (None, '`') if self.now.closer == Some('`') => self.close(),
            (_, '`') => self.open('`'),
            (_, '$') if self.eat_arithmetic() => self.word().text.push_str(SUBSTITUTION),
            (_, '$') | (None, '<' | '>') if self.eat("(") => self.open(')'),
            (Some(_), _) => self.word().text.push(character),
            (None, '$') if self.eat("'") => self.quote(Quote::Escaping),
            (None, '\'') => self.quote(Quote::Single),
            (None, '"') => self.quote(Quote::Double),
            (None, '#') if self.now.word.is_none() => self.rest = self.rest.trim_start_matches(|it| it != '\n'),
            (None, '<') => self.redirect(&["<<<", "<<-", "<<", "<&", "<>", "<"]),
            (None, '>') => self.redirect(&[">>", ">&", ">|", ">"]),
            (None, '&') if self.rest.starts_with('>') => self.redirect(&["&>>", "&>"]),
            (None, ')') if self.now.closer == Some(')') && self.now.parentheses == 0 => self.close(),
            (None, '(' | ')') => {
                self.now.parentheses =
                    self.now.parentheses.saturating_add_signed(if character == '(' { 1 } else { -1 });
                self.end_command();
            }
            (None, ';' | '&' | '|') => self.end_command(),
            (None, '\n') => {
                self.end_command();
                self.read_documents();
            }
            (None, ' ' | '\t') => self.end_word(),
            (None, _) => self.word().text.push(character),
        }
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Only what is too plain to hold a command.
    fn eat_arithmetic(&mut self) -> bool {
        let after = self.rest.strip_prefix("((").map(|it| it.trim_start_matches(|it| !"()`'\"\\".contains(it)));
        after.and_then(|after| after.strip_prefix("))")).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &mut Word {
        self.now.word.get_or_insert_default()
    }

    fn quote(&mut self, quote: Quote) {
        (self.now.quote, self.word().is_quoted) = (Some(quote), true);
    }

    fn escape(&mut self) {
        let Some(character) = self.next().filter(|it| *it != '\n') else { return };
        if self.now.quote == Some(Quote::Double) && !"$`\"\\".contains(character) {
            self.word().text.push('\\');
        }
        self.word().is_quoted = true;
        self.word().text.push(character);
    }

    fn open(&mut self, closer: char) {
        self.word().text.push_str(SUBSTITUTION);
        self.outer.push(replace(&mut self.now, Open { closer: Some(closer), ..Open::default() }));
    }

    fn close(&mut self) {
        self.end_command();
        self.now = self.outer.pop().unwrap_or_default();
    }

    /// The first character of one of the `operators` has been read.
    fn redirect(&mut self, operators: &[&'static str]) {
        let operator = operators.iter().copied().find(|operator| self.eat(&operator[1..])).unwrap_or_default();
        let is_descriptor = |word: &Word| !word.is_quoted && word.text.bytes().all(|byte| byte.is_ascii_digit());
        if self.now.operator.is_some() || !self.now.word.as_ref().is_some_and(is_descriptor) {
            self.end_word();
        }
        self.word().text.push_str(operator);
        self.now.operator = Some((operator, self.word().text.len()));
    }

    fn end_word(&mut self) {
        let Some(mut word) = self.now.word.take() else { return };
        if let Some((operator, start)) = self.now.operator.take() {
            word.is_redirection = true;
            if word.text.len() == start && !word.is_quoted {
                self.now.operator = Some((operator, 0));
            } else if ["<<", "<<-"].contains(&operator) {
                self.pending.push(Delimiter {
                    text: word.text[start..].into(),
                    is_quoted: word.is_quoted,
                    strips_tabs: operator == "<<-",
                    command: self.script.commands.len(),
                });
            }
        }
        self.now.words.push(word);
    }

    fn end_command(&mut self) {
        self.end_word();
        self.now.operator = None;
        self.script.commands.extend(Some(take(&mut self.now.words)).filter(|words| !words.is_empty()));
    }

    /// A document that does not end is read as commands, since its `<<` may have been something else.
    fn read_documents(&mut self) {
        let line_end = self.script.commands.len();
        for delimiter in take(&mut self.pending) {
            let Some(body) = (!self.skips_documents).then(|| self.take_body(&delimiter)).flatten() else {
                self.skips_documents = true;
                return;
            };
            self.script.documents.push((body, delimiter.command..line_end));
            if !delimiter.is_quoted {
                let now = Open { quote: Some(Quote::Document), ..Open::default() };
                let inner = Splitter { rest: body, now, skips_documents: true, ..Splitter::default() }.run();
                self.script.commands.extend(inner.commands);
            }
        }
    }

    fn take_body(&mut self, delimiter: &Delimiter) -> Option<&'a str> {
        let mut length = 0;
        for line in self.rest.split_inclusive('\n') {
            let text = line.trim_end_matches('\n').trim_start_matches(|it| delimiter.strips_tabs && it == '\t');
            if text == delimiter.text {
                let body = &self.rest[..length];
                self.rest = &self.rest[length + line.len()..];
                return Some(body);
            }
            length += line.len();
        }
        None
    }
}
