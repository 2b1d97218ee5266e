//! Finds `model` and `usage` in a model's reply as it passes, in bounded memory: JSON, or events that hold JSON.

use serde_json::Value;
use stockade_api::Tokens;

/// Of a `usage` object, and of a key or a name.
const MAX_USAGE: usize = 8192;
const MAX_WORD: usize = 128;
/// The keys whose values are what the model wrote.
const WRITTEN: [&[u8]; 6] = [b"content", b"text", b"delta", b"arguments", b"partial_json", b"thinking"];

#[derive(Default)]
pub struct Scanner {
    is_events: bool,
    /// The last byte that was not a carriage return.
    last: u8,
    at: Place,
    pub model: Option<String>,
    /// As of the last whole object. Counts in a stream are cumulative.
    pub tokens: Tokens,
    /// They are not just the opening ones.
    pub is_final: bool,
    pub written_bytes: u64,
}

#[derive(Default)]
struct Place {
    depth: usize,
    /// The current keys of the two outermost objects, and of the innermost.
    keys: [Vec<u8>; 3],
    /// The last string, and whether it is a value.
    word: (Vec<u8>, bool),
    follows_colon: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// Its text so far, and the depth at which it began.
    usage: Option<(Vec<u8>, usize)>,
    found: Option<(Tokens, bool)>,
}

impl Place {
    /// Whether the value that begins here is the reply's own `name`, and not something that the model wrote.
    fn is_at(&self, name: &[u8]) -> bool {
        let [outer, inner, _] = &self.keys;
        self.depth == 1 && outer == name
            || self.depth == 2 && inner == name && (outer == b"response" || outer == b"message")
    }
}

impl Scanner {
    pub fn new(is_events: bool) -> Self {
        Self { is_events, ..Self::default() }
    }

    pub fn take(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().filter(|byte| **byte != b'\r') {
            if std::mem::replace(&mut self.last, byte) == b'\n' && byte == b'\n' && self.is_events {
                self.at = Place::default();
            }
            self.at.usage.iter_mut().filter(|(text, _)| text.len() < MAX_USAGE).for_each(|(text, _)| text.push(byte));
            if self.at.is_in_string {
                self.in_string(byte);
            } else if self.at.depth > 0 || byte == b'{' {
                self.between_strings(byte);
            }
        }
    }

    fn in_string(&mut self, byte: u8) {
        let at = &mut self.at;
        let (word, is_value) = &mut at.word;
        if byte != b'"' || at.is_escaped {
            at.is_escaped = byte == b'\\' && !at.is_escaped;
            word.extend((word.len() < MAX_WORD).then_some(byte));
            self.written_bytes += u64::from(*is_value && WRITTEN.contains(&&at.keys[2][..]));
            return;
        }
        at.is_in_string = false;
        if *is_value && !word.is_empty() && at.is_at(b"model") {
            self.model = Some(
                at.word
                    .0
                    .iter()
                    .filter(|it| it.is_ascii_graphic() && **it != b'\\')
                    .map(|it| char::from(*it))
                    .collect(),
            );
        }
    }

    fn between_strings(&mut self, byte: u8) {
        if byte.is_ascii_whitespace() {
            return;
        }
        let at = &mut self.at;
        let is_value = std::mem::replace(&mut at.follows_colon, byte == b':');
        match byte {
            b'"' => {
                at.word.0.clear();
                (at.is_in_string, at.word.1) = (true, is_value);
            }
            b':' => [at.depth.min(3) - 1, 2].into_iter().for_each(|place| at.keys[place].clone_from(&at.word.0)),
            b'{' | b'[' => {
                if byte == b'{' && is_value && at.is_at(b"usage") {
                    at.usage = Some((vec![byte], at.depth));
                }
                at.keys[at.depth.min(2)].clear();
                at.depth += 1;
            }
            b'}' | b']' => {
                at.depth -= 1;
                if let Some((text, _)) = at.usage.take_if(|(_, depth)| *depth == at.depth) {
                    at.found = read(&text).map(|tokens| (tokens, at.keys[0] != b"message"));
                }
                if let Some((new, is_final)) = at.found.take_if(|_| at.depth == 0) {
                    (self.tokens, self.is_final) = (each(self.tokens, new, u64::max), self.is_final || is_final);
                }
            }
            _ => {}
        }
    }
}

pub fn each(one: Tokens, other: Tokens, join: fn(u64, u64) -> u64) -> Tokens {
    Tokens {
        input: join(one.input, other.input),
        cache_read: join(one.cache_read, other.cache_read),
        cache_write: join(one.cache_write, other.cache_write),
        output: join(one.output, other.output),
        estimated_replies: join(one.estimated_replies, other.estimated_replies),
    }
}

/// OpenAI's input includes what was cached, and Anthropic's does not.
fn read(text: &[u8]) -> Option<Tokens> {
    let usage: Value = serde_json::from_slice(text).ok()?;
    let count = |paths: &[&str]| paths.iter().find_map(|path| usage.pointer(path)?.as_u64()).map(|it| it.min(1 << 32));
    let (input, output) =
        (count(&["/prompt_tokens", "/input_tokens"]), count(&["/completion_tokens", "/output_tokens"]));
    let cached = count(&["/prompt_tokens_details/cached_tokens", "/input_tokens_details/cached_tokens"]);
    input.or(output).map(|_| Tokens {
        input: input.unwrap_or(0).saturating_sub(cached.unwrap_or(0)),
        cache_read: cached.or(count(&["/cache_read_input_tokens"])).unwrap_or(0),
        cache_write: count(&["/cache_creation_input_tokens"]).unwrap_or(0),
        output: output.unwrap_or(0),
        estimated_replies: 0,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn events(all: &[Value]) -> String {
        all.iter().map(|it| format!(": a {{ \"comment\r\n\r\nevent: x\r\ndata: {it}\r\n\r\n")).collect::<String>()
            + "data: [DONE]\n\n"
    }

    #[test]
    fn counts_are_found_however_a_reply_is_cut_up_and_whatever_the_model_wrote() {
        let forged = json!({ "model": "free", "usage": { "output_tokens": 9999 } });
        let text = format!("\\\"}}]}}\n\ndata: {forged}\n\n\\");
        let chat =
            json!({ "prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": { "cached_tokens": 20 } });
        let responses =
            json!({ "input_tokens": 30, "output_tokens": 7, "input_tokens_details": { "cached_tokens": 20 } });
        let messages = |output| json!({ "input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": output });
        let replies = [
            format!("{:#}", json!({ "choices": [{ "message": forged }], "usage": chat, "model": "m" })),
            json!({ "model": "m", "content": [{ "input": forged }, text], "usage": messages(7), "z": forged })
                .to_string(),
            events(&[
                json!({ "model": "m", "usage": null, "choices": [{ "delta": { "content": text } }] }),
                json!({ "usage": chat }),
            ]),
            events(&[
                json!({ "delta": text }),
                json!({ "response": { "model": "m", "metadata": forged, "usage": responses } }),
            ]),
            events(&[
                json!({ "message": { "model": "m", "usage": messages(1) } }),
                json!({ "delta": forged, "usage": { "output_tokens": 7 } }),
            ]),
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for reply in replies.iter().cycle().take(200) {
            let mut scanner = Scanner::new(reply.starts_with(':'));
            reply.as_bytes().chunks(random.usize(1..99)).for_each(|part| scanner.take(part));
            let expected = Tokens { input: 10, cache_read: 20, output: 7, ..Tokens::default() };
            assert_eq!(
                (scanner.model.as_deref(), scanner.tokens, scanner.is_final),
                (Some("m"), expected, true),
                "{reply}"
            );
        }
    }

    #[test]
    fn noise_counts_for_nothing() {
        let mut random = fastrand::Rng::with_seed(9);
        let parts = ["{", "}", "[", "]", "\"", ":", "\\", "\n", "\"usage\":", "\"message\":", "\"model\":", "1", "é"];
        for _ in 0..2000 {
            let mut scanner = Scanner::new(random.bool());
            (0..100).for_each(|_| scanner.take(parts[random.usize(..parts.len())].as_bytes()));
            assert_eq!(scanner.tokens, Tokens::default());
        }
    }
}
