//! Keeps secrets out of text that is about to be recorded.

use std::ops::Range;

const MARK: &str = "[redacted]";
/// As it stands in a word that is quoted for a shell.
const QUOTED_QUOTE: &str = r"'\''";
/// A shorter value would be found all over, and be given away by where.
const SHORTEST: usize = 4;
/// How well-known keys begin. At least 16 more characters follow.
const KEY_STARTS: [&str; 14] = [
    "stk_",
    "e2b_",
    "sk-",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "xox",
    "AKIA",
    "whsec_",
    "eyJ",
];

/// Whether a variable, flag or header of this name is likely to hold one.
pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let endings =
        ["token", "secret", "password", "passwd", "api_key", "apikey", "access_key", "secret_key", "private_key"];
    endings.iter().any(|ending| name.ends_with(ending))
}

fn is_of_word(it: char) -> bool {
    it.is_ascii_alphanumeric() || it == '_' || it == '-'
}

/// Hides the `known` values, and what looks like a secret by its form or by what stands before it.
pub fn redact<'a>(text: &mut String, known: impl Iterator<Item = &'a str>) {
    let mut is_hidden = vec![false; text.len()];
    likely(text).into_iter().for_each(|range| is_hidden[range].fill(true));
    let forms = known
        .filter(|value| value.len() >= SHORTEST)
        .flat_map(|value| [Some(value.into()), value.contains('\'').then(|| value.replace('\'', QUOTED_QUOTE))]);
    for value in forms.flatten() {
        let (finder, mut from) = (memchr::memmem::Finder::new(&value), 0);
        while let Some(at) = finder.find(&text.as_bytes()[from..]).map(|at| from + at) {
            is_hidden[at..at + value.len()].fill(true);
            from = at + value.len().div_ceil(4);
        }
    }
    if is_hidden.contains(&true) {
        let parts = text.char_indices().map(|(at, it)| match is_hidden[at] {
            false => &text[at..at + it.len_utf8()],
            true if at > 0 && is_hidden[at - 1] => "",
            true => MARK,
        });
        *text = parts.collect();
    }
}

/// Only plain characters are hidden on a guess, so that no command can hide behind a name such as `token=`.
fn likely(text: &str) -> Vec<Range<usize>> {
    let span = |from: usize, more: &str| {
        from..text[from..].find(|it| !is_of_word(it) && !more.contains(it)).map_or(text.len(), |end| from + end)
    };
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(skipped) = text[at..].find(is_of_word) {
        let word = span(at + skipped, "");
        let (name, rest) = (&text[word.clone()], &text[word.end..]);
        let after = |joint: &str| {
            let value = rest.strip_prefix(joint)?;
            let inside = value.strip_prefix(QUOTED_QUOTE).or(value.strip_prefix(['"', '\'']));
            // With spaces before it, what is not quoted is likely to be code.
            Some(span(text.len() - inside.or(Some(value).filter(|_| joint.len() < 3))?.len(), "+/=.~%@"))
        };
        let secret = if KEY_STARTS.iter().any(|start| name.strip_prefix(start).is_some_and(|rest| rest.len() >= 16)) {
            Some(span(word.start, if name.starts_with("eyJ") { "." } else { "" }))
        } else if names_a_secret(name) {
            after("=")
                .or_else(|| after(" = "))
                .or_else(|| after("\": "))
                .or_else(|| after(": ").filter(|_| name.contains('-')))
                .or_else(|| after(" ").filter(|_| name.starts_with("--")))
        } else if name == "Bearer" || name == "Basic" && text[..word.start].ends_with(": ") {
            after(" ")
        } else if rest.starts_with("://") {
            Some(span(word.end + 3, ":+=.~%")).filter(|login| text[login.end..].starts_with('@'))
        } else {
            None
        };
        at = secret.as_ref().map_or(word.end, |it| it.end);
        found.extend(secret.filter(|it| it.len() >= SHORTEST));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, known: &[&str]) -> String {
        let mut text = text.to_owned();
        redact(&mut text, known.iter().copied());
        text.replace(MARK, "#")
    }

    #[test]
    fn likely_secrets_go_and_commands_stay() {
        for (given, expected) in [
            ("GH_TOKEN=abcd1234 gh pr list", "GH_TOKEN=# gh pr list"),
            (
                "curl -H 'Authorization: Bearer a.b.cd' -H 'X-Api-Key: wxyz'",
                "curl -H 'Authorization: Bearer #' -H 'X-Api-Key: #'",
            ),
            ("git clone https://me:pass@example.com/a@b", "git clone https://#@example.com/a@b"),
            ("login --password 'hunter2' stk_0123456789abcdef", "login --password '#' #"),
            ("token=$(rm -r /work); token=abcd;reboot", "token=$(rm -r /work); token=#;reboot"),
            ("grep token src/ task-runner-for-all-things", "grep token src/ task-runner-for-all-things"),
        ] {
            assert_eq!(shown(given, &[]), expected);
        }
    }

    #[test]
    fn no_known_value_is_left() {
        let mut random = fastrand::Rng::with_seed(8);
        let parts = ["ab", "é", "token", "=", "://", "@", " ", "'", "Bearer"];
        for _ in 0..3000 {
            let mut text = |count| (0..count).map(|_| parts[random.usize(..parts.len())]).collect::<String>();
            let (value, before, after) = (text(4), text(5), text(5));
            assert!(!shown(&format!("{before}{value}{value}{after}"), &[&value]).contains(&value));
        }
    }
}
