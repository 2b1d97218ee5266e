//! COPY and ADD.

use stockade_api::Result;

use crate::fault::{malformed, unsupported};
use crate::lines::{Heredoc, opener};
use crate::scope::Scope;
use crate::steps::absolute;
use crate::words::{Flags, json_list, words};
use crate::{Action, Source, State, expand};

const COPY_FLAGS: &[&str] = &["--from", "--chown", "--chmod", "--link"];
const ADD_FLAGS: &[&str] = &["--checksum", "--chown", "--chmod", "--link"];
const GIT_HINT: &str = "use `RUN git clone`";
const REFUSED_FLAGS: &[(&str, &str)] = &[
    ("--parents", "copy each folder to its own destination"),
    ("--exclude", "list those paths in .dockerignore"),
    ("--keep-git-dir", GIT_HINT),
    ("--unpack", "COPY the archive, and unpack it with RUN"),
];
/// About what a step holds beyond its paths.
const STEP_BYTES: usize = 1024;

#[derive(Debug)]
pub(crate) struct Transfer {
    /// `--from` is a `Template` until the planner finds a stage of that name.
    pub from: Source,
    inputs: Vec<Input>,
    destination: String,
    owner: Option<String>,
    mode: Option<String>,
    checksum: Option<String>,
    is_add: bool,
}

#[derive(Debug)]
enum Input {
    Path(String),
    Text(Heredoc),
}

impl Transfer {
    pub(crate) fn parse(mut text: &str, heredocs: Vec<Heredoc>, escape: char, is_add: bool) -> Result<Self> {
        let flags = Flags::take(&mut text, escape, if is_add { ADD_FLAGS } else { COPY_FLAGS }, REFUSED_FLAGS)?;
        let from = flags.get("--from").map_or(Ok(Source::Context), |name| named_source(&name))?;
        let mut words = json_list(text).unwrap_or_else(|| words(text, escape).map(String::from).collect()).into_iter();
        let mut heredocs = heredocs.into_iter();
        let mut inputs = Vec::new();
        while let Some(word) = words.next() {
            if let Some((name, _)) = opener(&word)
                && let Some(heredoc) = heredocs.next()
            {
                if name.is_empty() {
                    words.next();
                }
                inputs.push(Input::Text(heredoc));
            } else {
                inputs.push(Input::Path(word));
            }
        }
        let (Some(Input::Path(destination)), false) = (inputs.pop(), inputs.is_empty()) else {
            return Err(malformed(text, "is not a source and a destination", "name both, as in `COPY . /app`"));
        };
        let (owner, mode, checksum) = (flags.get("--chown"), flags.get("--chmod"), flags.get("--checksum"));
        Ok(Self { from, inputs, destination, owner, mode, checksum, is_add })
    }

    /// Nothing if it has only heredocs.
    pub(crate) fn source(&self) -> Option<&Source> {
        self.inputs.iter().any(|input| matches!(input, Input::Path(_))).then_some(&self.from)
    }

    pub(crate) fn actions(&self, state: &State, scope: &Scope) -> Result<Vec<Action>> {
        let destination = destination(&scope.expand(&self.destination)?, state)?;
        let owner = scope.optional(self.owner.as_deref())?;
        let mode = scope.optional(self.mode.as_deref())?.filter(|mode| !scope.is_unknown(mode));
        let mode = mode.as_deref().map(octal).transpose()?;
        let checksum = self.checksum(scope)?;
        let mut actions = Vec::new();
        for input in &self.inputs {
            scope.spend(STEP_BYTES + destination.len() + owner.as_ref().map_or(0, String::len))?;
            let (destination, owner) = (destination.clone(), owner.clone());
            let source = match input {
                Input::Path(path) => scope.expand(path)?,
                Input::Text(heredoc) => {
                    let (name, text) = file(heredoc, scope)?;
                    actions.push(Action::Write { name, text, destination, owner, mode });
                    continue;
                }
            };
            if self.is_download(&source)? {
                actions.push(Action::Fetch { url: source, checksum: checksum.clone(), destination, owner, mode });
            } else if source.is_empty() {
                return Err(malformed(&self.destination, "is given an empty source", "set the variable that names it"));
            } else if checksum.is_some() && !scope.is_unknown(&source) {
                return Err(malformed(&source, "is not a URL", "remove `--checksum`, which is for downloads"));
            } else if let Some(Action::Copy { sources, .. }) = actions.last_mut() {
                sources.push(source);
            } else {
                if let Source::Template(name) = &self.from {
                    scope.spend_on([name])?;
                }
                let (from, sources) = (self.from.clone(), vec![source]);
                actions.push(Action::Copy { from, sources, destination, owner, mode, unpacks: self.is_add });
            }
        }
        Ok(actions)
    }

    fn checksum(&self, scope: &Scope) -> Result<Option<String>> {
        let Some(checksum) = scope.optional(self.checksum.as_deref())?.filter(|text| !scope.is_unknown(text)) else {
            return Ok(None);
        };
        if !checksum
            .strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            return Err(malformed(&checksum, "is not a SHA-256 checksum", "write `sha256:` and 64 hex digits"));
        }
        if !matches!(self.inputs[..], [Input::Path(_)]) {
            return Err(malformed("--checksum", "needs exactly one URL", "write one ADD for each"));
        }
        Ok(Some(checksum.to_ascii_lowercase()))
    }

    fn is_download(&self, source: &str) -> Result<bool> {
        let is_http = source.starts_with("http://") || source.starts_with("https://");
        let is_git = source.starts_with("git://")
            || source.starts_with("ssh://")
            || (source.starts_with("git@") && source.contains(':'))
            || (is_http && source.split(['#', '?']).next().is_some_and(|address| address.ends_with(".git")));
        if is_git {
            return Err(unsupported(source, GIT_HINT));
        }
        if is_http && !self.is_add {
            return Err(malformed(source, "is a URL, which COPY does not take", "use ADD"));
        }
        Ok(is_http)
    }
}

pub(crate) fn named_source(name: &str) -> Result<Source> {
    if name.contains('$') {
        let hint = "`from` takes no variables; add `FROM ${IMAGE} AS name`, and copy from that stage";
        return Err(unsupported(&format!("--from={name}"), hint));
    }
    Ok(Source::Template(name.trim_matches(['"', '\'']).to_owned()))
}

fn file(heredoc: &Heredoc, scope: &Scope) -> Result<(String, String)> {
    if heredoc.name.contains('/') || matches!(heredoc.name.as_str(), "." | "..") {
        return Err(malformed(&heredoc.name, "cannot name a file", "end the heredoc with a plain word, such as EOF"));
    }
    let text = if heredoc.expands { expand::heredoc(&heredoc.body, scope)? } else { heredoc.body.clone() };
    Ok((heredoc.name.clone(), text))
}

fn destination(written: &str, state: &State) -> Result<String> {
    let mut path = absolute(written, state)?;
    if matches!(written.rsplit('/').next(), Some("" | "." | "..")) && path != "/" {
        path.push('/');
    }
    Ok(path)
}

pub(crate) fn octal(text: &str) -> Result<u32> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| malformed(text, "is not an octal mode", "write digits, such as 755"))
}
