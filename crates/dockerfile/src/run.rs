//! RUN: its command, heredocs and mounts.

use stockade_api::Result;

use crate::fault::{malformed, unsupported};
use crate::lines::{Heredoc, opener};
use crate::mount::{Mount, Mounted};
use crate::scope::Scope;
use crate::words::{Flags, json_list, words};
use crate::{Action, State};

const REFUSED_FLAGS: &[(&str, &str)] =
    &[("--security", "remove it: every step runs in a sandbox"), ("--device", "remove it: a build has no devices")];
/// Runs `$1` as a program, so that the kernel reads its `#!` line.
const RUN_AS_FILE: &str =
    r#"f=$(mktemp) || exit; printf %s "$1" >"$f" && chmod 700 "$f" && "$f"; s=$?; rm -f "$f"; exit $s"#;

#[derive(Debug)]
pub(crate) struct Run {
    command: Command,
    pub mounts: Vec<Mount>,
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
            // A step has its policy's network in any case.
            None | Some("default" | "host") => true,
            Some("none") => false,
            Some(other) => return Err(unsupported(&format!("--network={other}"), "use `default` or `none`")),
        };
        let command = match json_list(text) {
            Some(argv) if !argv.is_empty() => Command::Argv(argv),
            None if !text.is_empty() => script(text, &heredocs),
            _ => return Err(malformed("RUN", "has no command", "complete the line, or remove it")),
        };
        Ok(Self { command, mounts: flags.all("--mount").map(Mount::parse).collect::<Result<_>>()?, has_network })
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
        let (mut caches, mut binds) = (Vec::new(), Vec::new());
        for mount in &self.mounts {
            match mount.expand(state, scope)? {
                Mounted::Cache(cache) => caches.push(cache),
                Mounted::Bind(bind) => binds.push(bind),
            }
        }
        Ok(Action::Run {
            argv,
            env: env.clone(),
            user: state.user.clone(),
            workdir: state.workdir.clone(),
            caches,
            binds,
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
