//! RUN's `--mount`.

use stockade_api::Result;

use crate::copy::octal;
use crate::fault::{malformed, unknown, unsupported};
use crate::scope::Scope;
use crate::steps::absolute;
use crate::{Bind, Cache, Source, State};

const OPTIONS: &[&str] = &["type", "target", "source", "from", "id", "sharing", "uid", "gid", "mode"];

#[derive(Debug)]
pub(crate) struct Mount {
    text: String,
    /// For a bind. It is a `Template` until the planner finds a stage of that name.
    pub from: Source,
}

pub(crate) enum Mounted {
    Cache(Cache),
    Bind(Bind),
}

fn options(text: &str) -> impl DoubleEndedIterator<Item = (String, &str)> {
    let pairs = text.split(',').map(|option| option.split_once('=').unwrap_or((option, "")));
    pairs.map(|(key, value)| (key.to_ascii_lowercase(), value))
}

fn option<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    options(text).rfind(|(key, _)| key == wanted).map(|(_, value)| value)
}

impl Mount {
    pub(crate) fn parse(text: String) -> Result<Self> {
        let plain = text.replace(['"', '\''], "");
        let from = match option(&plain, "from") {
            _ if option(&plain, "type").is_some_and(|it| !it.contains('$') && !it.eq_ignore_ascii_case("bind")) => {
                Source::Scratch
            }
            Some(name) => crate::copy::named_source(name)?,
            None => Source::Context,
        };
        Ok(Self { text, from })
    }

    pub(crate) fn expand(&self, state: &State, scope: &Scope) -> Result<Mounted> {
        let expanded = scope.expand(&self.text)?;
        let kind = option(&expanded, "type").unwrap_or("bind").to_ascii_lowercase();
        if !["cache", "bind", "tmpfs"].contains(&&*kind) && !scope.is_unknown(&kind) {
            let hint = "use `cache`, `bind` or `tmpfs`; a step gets a secret from the build's --secret";
            return Err(unsupported(&format!("--mount=type={kind}"), hint));
        }
        let (mut cache, mut source) =
            (Cache { id: String::new(), target: String::new(), uid: 0, gid: 0, mode: 0o755 }, "/");
        let number = |value: &str| {
            value.parse().map_err(|_| malformed(value, "is not a numeric id", "write a number, such as 1000"))
        };
        for (key, value) in options(&expanded) {
            match key.as_str() {
                "type" | "size" | "z" => {}
                "target" | "dst" | "destination" if value.is_empty() => {}
                "target" | "dst" | "destination" => cache.target = absolute(value, state)?,
                "id" => cache.id = value.to_owned(),
                "uid" | "gid" | "mode" | "sharing" if scope.is_unknown(value) => {}
                "uid" => cache.uid = number(value)?,
                "gid" => cache.gid = number(value)?,
                "mode" => cache.mode = octal(value)?,
                "sharing" if ["shared", "private", "locked"].iter().any(|known| known.eq_ignore_ascii_case(value)) => {}
                "sharing" => return Err(unknown("kind of sharing", value, &["shared", "private", "locked"])),
                "rw" | "readwrite" if matches!(value, "" | "true") => {}
                "from" | "source" | "src" | "ro" | "readonly" | "rw" | "readwrite" if kind == "cache" => {
                    return Err(unsupported(
                        &format!("--mount=type=cache,{key}"),
                        "remove it: a cache starts empty and is writable",
                    ));
                }
                "source" | "src" => source = value,
                "from" | "ro" | "readonly" | "rw" | "readwrite" => {}
                _ => return Err(unknown("mount option", &key, OPTIONS)),
            }
        }
        if cache.target.is_empty() || (cache.target == "/" && !scope.is_rehearsal) {
            return Err(malformed(
                &self.text,
                "has no target below the root",
                "add one, such as `target=/root/.cache`",
            ));
        }
        if cache.id.is_empty() {
            cache.id.clone_from(&cache.target);
        }
        scope.spend(self.text.len() + expanded.len() + 2 * cache.target.len())?;
        let from = if kind == "tmpfs" { Source::Scratch } else { self.from.clone() };
        Ok(if kind == "cache" {
            Mounted::Cache(cache)
        } else {
            Mounted::Bind(Bind { from, source: source.into(), target: cache.target })
        })
    }
}
