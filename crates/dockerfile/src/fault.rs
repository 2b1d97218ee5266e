//! Words errors, and ties them to their line.

use stockade_api::{Code, Error, nearest};

const MAX_SHOWN_CHARS: usize = 200;

pub(crate) fn at(line: usize) -> impl Fn(Error) -> Error {
    move |error| Error { message: format!("Dockerfile line {line}: {}", error.message), ..error }
}

pub(crate) fn unsupported(what: &str, hint: &str) -> Error {
    Error::new(Code::Unsupported, format!("`{}` is not supported", shown(what)), hint)
}

pub(crate) fn malformed(text: &str, problem: &str, hint: &str) -> Error {
    Error::invalid(format!("`{}` {problem}", shown(text)), hint)
}

pub(crate) fn unknown(kind: &str, word: &str, known: &[&str]) -> Error {
    let word = shown(word);
    let lowered: Vec<_> = known.iter().map(|name| name.to_lowercase()).collect();
    let near = nearest(&word, lowered.iter().map(String::as_str));
    let near = near.and_then(|near| known.iter().find(|name| name.eq_ignore_ascii_case(near)));
    let hint = near.map_or_else(|| "remove it".to_owned(), |near| format!("did you mean `{}`?", shown(near)));
    Error::invalid(format!("unknown {kind} `{word}`"), hint)
}

/// One short line with no control characters.
pub(crate) fn shown(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut chars: Vec<char> =
        words.flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1).take(MAX_SHOWN_CHARS + 1).collect();
    if chars.len() > MAX_SHOWN_CHARS {
        chars.truncate(MAX_SHOWN_CHARS - 3);
        chars.extend(['.'; 3]);
    }
    chars.into_iter().collect()
}
