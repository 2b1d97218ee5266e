//! Parses request bodies, with errors that say where the fault is.

use serde::de::DeserializeOwned;

use crate::{Code, Error, Result};

pub const MAX_JSON_DEPTH: usize = 64;

/// Parses a JSON object. An empty body stands for `{}`.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    if depth(body) > MAX_JSON_DEPTH {
        return Err(malformed(format_args!("it nests deeper than the limit of {MAX_JSON_DEPTH}")));
    }
    // Serde would also fill a struct from an array, by position.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("it does not start with `{`"));
    }
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(explain)?;
    parser.end().map_err(malformed)?;
    Ok(value)
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).collect::<String>().to_lowercase();
    candidates.into_iter().max_by(|a, b| strsim::jaro_winkler(&word, a).total_cmp(&strsim::jaro_winkler(&word, b)))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidJson, format!("the body is not a valid JSON object: {why}"), "send one JSON object")
}

fn explain(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    if !error.inner().is_data() {
        return malformed(error.inner());
    }
    let (path, text) = (error.path().to_string(), error.inner().to_string());
    if let Some((field, known)) = text.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    {
        let known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
        let guess = nearest(field, known.iter().copied()).unwrap_or_default();
        return Error::new(
            Code::UnknownField,
            format!("unknown field `{path:.200}`; the nearest known one is `{guess}`"),
            format!("did you mean `{guess}`? The fields here are {}", known.join(", ")),
        );
    }
    let code = if path.starts_with("limits.") { Code::InvalidLimit } else { Code::InvalidRequest };
    let place = if path == "." { "the body".to_owned() } else { format!("field `{path:.200}`") };
    Error::new(code, format!("{place}: {text:.300}"), "see /openapi.json for the type of each field")
}

fn depth(body: &[u8]) -> usize {
    let (mut now, mut deepest, mut in_string, mut escaped) = (0usize, 0, false, false);
    for &byte in body {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => now += 1,
            b'}' | b']' if !in_string => now = now.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(now);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CreateSandbox, RunRequest};

    #[test]
    fn unknown_field_names_the_nearest() {
        let error = parse_json::<CreateSandbox>(br#"{"limits": {"memory": 5}}"#).unwrap_err();
        assert_eq!(error.code, Code::UnknownField);
        assert!(error.message.contains("limits.memory") && error.hint.contains("`memory_mib`"), "{error}");
    }

    #[test]
    fn brackets_in_strings_do_not_nest() {
        let body = format!(r#"{{"command": "\"{}"}}"#, "[".repeat(100));
        assert!(parse_json::<RunRequest>(body.as_bytes()).is_ok());
        let deep = format!(r#"{{"env": {}"#, "[".repeat(100));
        assert!(parse_json::<RunRequest>(deep.as_bytes()).unwrap_err().message.contains("64"));
    }

    #[test]
    fn damaged_bodies_get_an_error_with_a_hint() {
        let good = br#"{"name":"a","limits":{"cpus":1.5},"env":{"A":"b"},"argv":["x"],"timeout_s":3}"#;
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut body = good.to_vec();
            let at = rng.usize(..body.len());
            body[at] = rng.u8(..);
            body.truncate(rng.usize(at..=good.len()));
            if let Err(error) = parse_json::<RunRequest>(&body) {
                assert!(error.code.http_status() == 400 && !error.hint.is_empty(), "{error}");
            }
        }
    }
}
