//! Parses one logical line. Variables are left as written.

use stockade_api::Result;

use crate::copy::Transfer;
use crate::fault::{malformed, shown, unknown, unsupported};
use crate::lines::Line;
use crate::run::Run;
use crate::words::{Flags, first_word, json_list, words};

const KEYWORDS: &[&str] = &[
    "FROM",
    "RUN",
    "COPY",
    "ADD",
    "ARG",
    "ENV",
    "WORKDIR",
    "USER",
    "SHELL",
    "LABEL",
    "MAINTAINER",
    "EXPOSE",
    "VOLUME",
    "STOPSIGNAL",
    "HEALTHCHECK",
    "CMD",
    "ENTRYPOINT",
];
const HEALTHCHECK_FLAGS: &[&str] = &["--interval", "--timeout", "--start-period", "--start-interval", "--retries"];

pub(crate) enum Parsed {
    From(Header),
    Body(Kind),
}

pub(crate) struct Header {
    pub base: String,
    pub name: Option<String>,
    pub platform: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub line: usize,
    pub text: String,
    pub kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Run(Run),
    Transfer(Transfer),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    /// Describes a container, and has no meaning for a template.
    Metadata,
}

/// The line for logs, with the start of a script that would otherwise show only as `RUN <<EOF`.
pub(crate) fn summary(line: &Line) -> String {
    let start = line.heredocs.first().and_then(|heredoc| heredoc.body.lines().next());
    start.map_or_else(|| shown(&line.text), |start| shown(&format!("{} ({start} ...)", line.text)))
}

pub(crate) fn parse(line: Line, escape: char) -> Result<Parsed> {
    let (keyword, mut rest) = first_word(&line.text, escape);
    let keyword = keyword.to_ascii_uppercase();
    let kind = match keyword.as_str() {
        "ONBUILD" => {
            return Err(unsupported("ONBUILD", "put the instruction in the Dockerfile that builds on this one"));
        }
        other if !KEYWORDS.contains(&other) => return Err(unknown("instruction", other, KEYWORDS)),
        "CMD" | "ENTRYPOINT" => Kind::Metadata,
        _ if rest.is_empty() => return Err(malformed(&keyword, "has no arguments", "complete the line, or remove it")),
        "FROM" => return header(rest, escape).map(Parsed::From),
        "RUN" => Kind::Run(Run::parse(rest, line.heredocs, escape)?),
        "COPY" | "ADD" => Kind::Transfer(Transfer::parse(rest, line.heredocs, escape, keyword == "ADD")?),
        other => {
            Flags::take(&mut rest, escape, if other == "HEALTHCHECK" { HEALTHCHECK_FLAGS } else { &[] }, &[])?;
            setting(other, rest, escape)?
        }
    };
    Ok(Parsed::Body(kind))
}

fn header(mut rest: &str, escape: char) -> Result<Header> {
    let platform = Flags::take(&mut rest, escape, &["--platform"], &[])?.get("--platform");
    let (base, name) = match words(rest, escape).collect::<Vec<_>>()[..] {
        [base] => (base, None),
        [base, word, name] if word.eq_ignore_ascii_case("as") => (base, Some(name.to_ascii_lowercase())),
        _ => return Err(malformed(rest, "is not what FROM takes", "write `FROM IMAGE` or `FROM IMAGE AS NAME`")),
    };
    if let Some(name) = &name
        && !(name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
    {
        return Err(malformed(
            name,
            "cannot name a stage",
            "start with a letter, then use letters, digits, `-`, `_` and `.`",
        ));
    }
    Ok(Header { base: base.to_owned(), name, platform })
}

fn setting(keyword: &str, rest: &str, escape: char) -> Result<Kind> {
    Ok(match keyword {
        "ARG" => Kind::Arg(words(rest, escape).map(assignment).collect()),
        "ENV" => Kind::Env(pairs(rest, escape)?),
        "WORKDIR" => Kind::Workdir(rest.to_owned()),
        "USER" => Kind::User(rest.to_owned()),
        "SHELL" => Kind::Shell(json_list(rest).filter(|argv| !argv.is_empty()).ok_or_else(|| {
            malformed(rest, "is not what SHELL takes", r#"write a JSON list: SHELL ["/bin/bash", "-c"]"#)
        })?),
        _ => Kind::Metadata,
    })
}

fn assignment(word: &str) -> (String, Option<String>) {
    word.split_once('=')
        .map_or_else(|| (word.to_owned(), None), |(name, value)| (name.to_owned(), Some(value.to_owned())))
}

fn pairs(text: &str, escape: char) -> Result<Vec<(String, String)>> {
    let (first, rest) = first_word(text, escape);
    if !first.contains('=') && !rest.is_empty() {
        return Ok(vec![(first.to_owned(), rest.to_owned())]);
    }
    words(text, escape)
        .map(|word| match assignment(word) {
            (name, Some(value)) => Ok((name, value)),
            _ => Err(malformed(
                word,
                "has no value",
                "write `ENV NAME=VALUE`, with quotes around a value that has spaces",
            )),
        })
        .collect()
}
