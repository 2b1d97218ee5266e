//! RUN: its command, heredocs and cache mounts.

use stockade_api::Result;

use crate::copy::octal;
use crate::fault::{malformed, unknown, unsupported};
use crate::lines::{Heredoc, opener};
use crate::scope::Scope;
use crate::steps::absolute;
use crate::words::{Flags, json_list, words};
use crate::{Action, Cache, State};

const REFUSED_FLAGS: &[(&str, &str)] =
    &[("--security", "remove it: every step runs in a sandbox"), ("--device", "remove it: a build has no devices")];
const CACHE_OPTIONS: &[&str] = &["type", "target", "id", "sharing", "uid", "gid", "mode"];
/// Runs `$1` as a program, so that the kernel reads its `#!` line.
const RUN_AS_FILE: &str =
    r#"f=$(mktemp) || exit; printf %s "$1" >"$f" && chmod 700 "$f" && "$f"; s=$?; rm -f "$f"; exit $s"#;

#[derive(Debug)]
pub(crate) struct Run {
    command: Command,
    mounts: Vec<String>,
    has_network: bool,
}

#[derive(Debug)]
enum Command {
    Argv(Vec<String>),
    Script(String),
}

impl Run {
    pub(crate) fn parse(mut text: &str, heredocs: Vec<Heredoc>, escape: char) -> Result<Self> {
        let flags = Flags::take(&mut text, escape, &["--mount", "--network"], REFUSED_FLAGS)?;
        let has_network = match flags.get("--network").as_deref().map(|name| name.trim_matches(['"', '\''])) {
            None | Some("default") => true,
            Some("none") => false,
            Some(other) => return Err(unsupported(&format!("--network={other}"), "use `default` or `none`")),
        };
        let command = match json_list(text) {
            Some(argv) if !argv.is_empty() => Command::Argv(argv),
            None if !text.is_empty() => script(text, &heredocs),
            _ => return Err(malformed("RUN", "has no command", "complete the line, or remove it")),
        };
        Ok(Self { command, mounts: flags.all("--mount").collect(), has_network })
    }

    pub(crate) fn action(&self, state: &State, scope: &Scope) -> Result<Action> {
        let argv = match &self.command {
            Command::Argv(argv) => argv.clone(),
            Command::Script(script) => {
                let mut argv = state.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
                argv.push(script.clone());
                argv
            }
        };
        let env = &scope.variables;
        scope.spend_on(argv.iter().chain(env.keys()).chain(env.values()).chain(&state.user))?;
        Ok(Action::Run {
            argv,
            env: env.clone(),
            user: state.user.clone(),
            workdir: state.workdir.clone(),
            caches: self.mounts.iter().map(|mount| cache(mount, state, scope)).collect::<Result<_>>()?,
            has_network: self.has_network,
        })
    }
}

fn script(text: &str, heredocs: &[Heredoc]) -> Command {
    let is_bare = match words(text, '\\').take(3).collect::<Vec<_>>()[..] {
        [word] => opener(word).is_some(),
        [word, _] => matches!(opener(word), Some(("", _))),
        _ => false,
    };
    match heredocs {
        [only] if is_bare && only.body.starts_with("#!") => {
            Command::Argv(["/bin/sh", "-c", RUN_AS_FILE, "sh", &only.body].map(String::from).into())
        }
        [only] if is_bare => Command::Script(only.body.clone()),
        // The shell reads these heredocs itself.
        _ => Command::Script(
            [text]
                .into_iter()
                .chain(heredocs.iter().flat_map(|heredoc| ["\n", &heredoc.body, &heredoc.name]))
                .collect(),
        ),
    }
}

fn cache(mount: &str, state: &State, scope: &Scope) -> Result<Cache> {
    let expanded = scope.expand(mount)?;
    let options = expanded.split(',').map(|option| option.split_once('=').unwrap_or((option, "")));
    let kind = options.clone().rfind(|(key, _)| key.eq_ignore_ascii_case("type")).map_or("bind", |(_, kind)| kind);
    if !kind.eq_ignore_ascii_case("cache") && !scope.is_unknown(kind) {
        return Err(unsupported(
            &format!("--mount=type={kind}"),
            "only `type=cache` can be mounted; bring files in with COPY",
        ));
    }
    let mut cache = Cache { id: String::new(), target: String::new(), uid: 0, gid: 0, mode: 0o755 };
    let number = |value: &str| {
        value.parse().map_err(|_| malformed(value, "is not a numeric id", "write a number, such as 1000"))
    };
    for (key, value) in options {
        match key.to_ascii_lowercase().as_str() {
            "type" => {}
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
            "from" | "source" | "src" | "ro" | "readonly" | "rw" | "readwrite" => {
                return Err(unsupported(
                    &format!("--mount=type=cache,{key}"),
                    "remove it: a cache starts empty and is writable",
                ));
            }
            _ => return Err(unknown("cache option", key, CACHE_OPTIONS)),
        }
    }
    if cache.target.is_empty() || (cache.target == "/" && !scope.is_rehearsal) {
        return Err(malformed(mount, "has no target below the root", "add one, such as `target=/root/.cache`"));
    }
    if cache.id.is_empty() {
        cache.id.clone_from(&cache.target);
    }
    scope.spend_on([&cache.id, &cache.target])?;
    Ok(cache)
}
