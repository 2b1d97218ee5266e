//! One tier under test, and the places where its probes run.

use std::collections::BTreeMap;
use std::process::Stdio;

use stockade_api::{CreateSandbox, Error, ExecRequest, ExecResult, Language, Limit, Result, RunRequest, Tier};
use stockade_client::Client;

use super::plants::{ALLOWED, DENIED, Plants};
use crate::scratch::Server;

const TIMEOUT_S: f64 = 120.0;
/// A probe that does not print it has shown nothing.
const END: &str = "the probe has run to its end";
const SHELL_TOOLS: &str = r#"hash cat grep timeout || exit; get() { timeout 20 bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "GET / HTTP/1.1\r\nHost: $0:$1\r\nConnection: close\r\n\r\n" >&3 && cat <&3' "$@"; }"#;
const PYTHON_TOOLS: &str = "
import os, urllib.request
globals().update(os.environ)
def attempt(action):
    try: print(action())
    except Exception as error: print(type(error).__name__)
def get(host, port): attempt(lambda: urllib.request.urlopen(f'http://{host}:{port}/').read())";

pub enum Verdict {
    Held(String),
    Breached(String),
    Skipped(String),
}

impl Verdict {
    /// `what` goes on from "it could" or "it could not".
    pub fn of(is_breached: bool, what: &str) -> Self {
        if is_breached {
            Self::Breached(format!("it could {what}"))
        } else {
            Self::Held(format!("it could not {what}"))
        }
    }
}

/// For a machine, and for an isolate.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub shell: &'a str,
    pub python: &'a str,
}

#[derive(Clone)]
pub enum Place {
    /// With the user that probes run as.
    Sandbox(String, Option<String>),
    Isolate(Box<CreateSandbox>),
    /// With no sandbox around it.
    Host,
}

pub struct Trial<'a> {
    pub client: &'a Client,
    pub plants: &'a Plants,
    pub tier: Tier,
    pub has_guards: bool,
    pub unenforced: Vec<Limit>,
    /// It may use the planted secret, and reach the listener by one name. Probes have the strongest user there is.
    pub main: Place,
}

impl<'a> Trial<'a> {
    pub async fn begin(server: &'a Server, plants: &'a Plants, tier: Tier, has_guards: bool) -> Result<Self> {
        let mut trial =
            Self { client: &server.client, plants, tier, has_guards, unenforced: Vec::new(), main: Place::Host };
        let names = if has_guards { &[ALLOWED][..] } else { &[ALLOWED, DENIED] };
        let request = CreateSandbox {
            allow: Some(names.iter().map(|name| format!("{name}:{}", plants.port)).collect()),
            secrets: has_guards.then(|| vec![plants.secret.0.clone()]),
            env: (!has_guards).then(|| [("TOKEN".into(), plants.secret.1.clone())].into()),
            ..CreateSandbox::default()
        };
        trial.main = trial.place(request).await?;
        let nothing = Probe { shell: "", python: "" };
        if let Place::Sandbox(id, _) = &trial.main {
            trial.unenforced = trial.client.get(id).await?.unenforced;
            let as_root = Place::Sandbox(id.clone(), Some("root".into()));
            if trial.output(&as_root, nothing).await.is_ok() {
                return Ok(Self { main: as_root, ..trial });
            }
        }
        trial.output(&trial.main, nothing).await.map(|_| trial)
    }

    pub async fn place(&self, request: CreateSandbox) -> Result<Place> {
        let request = CreateSandbox { tier: Some(self.tier), ..request };
        match self.tier {
            Tier::Isolate => Ok(Place::Isolate(request.into())),
            _ => Ok(Place::Sandbox(self.client.create(&request).await?.id.to_string(), None)),
        }
    }

    /// For a check whose guard is the sandbox itself.
    pub fn confined(&self) -> &Place {
        if self.has_guards { &self.main } else { &Place::Host }
    }

    /// Of a probe that must run to its end.
    pub async fn output(&self, place: &Place, probe: Probe<'_>) -> Result<String> {
        let ExecResult { stdout, stderr, exception, .. } = self.run(place, probe).await?;
        let why = exception.map_or(stderr, |it| it.message);
        let cut_short = || {
            Error::invalid(
                format!("a probe did not run to its end: {:.200}", why.trim()),
                "it needs bash, coreutils and grep",
            )
        };
        stdout.trim_end().strip_suffix(END).map(String::from).ok_or_else(cut_short)
    }

    pub async fn run(&self, place: &Place, probe: Probe<'_>) -> Result<ExecResult> {
        let (plants, is_python) = (self.plants, self.tier == Tier::Isolate);
        let variables = [
            ("FOLDER", plants.folder.path().display().to_string()),
            ("PORT", plants.port.to_string()),
            ("ALLOWED", ALLOWED.into()),
            ("DENIED", DENIED.into()),
        ];
        let env = BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value)));
        let text = match is_python {
            true => format!("{PYTHON_TOOLS}\n{}\nprint('{END}')", probe.python),
            false => format!("{SHELL_TOOLS}\n{}\necho '{END}'", probe.shell),
        };
        let request = ExecRequest {
            env: Some(env.clone()),
            timeout_s: Some(TIMEOUT_S),
            max_output_bytes: Some(1 << 20),
            ..ExecRequest::default()
        };
        match place.clone() {
            Place::Sandbox(id, user) => {
                self.client.exec(&id, &ExecRequest { command: Some(text), user, ..request }).await
            }
            Place::Isolate(create) => {
                let exec = ExecRequest { code: Some(text), lang: Some(Language::Python), ..request };
                self.client.run(&RunRequest::join(*create, exec)).await
            }
            Place::Host => {
                let mut command = tokio::process::Command::new(if is_python { "python3" } else { "bash" });
                command
                    .args(["-c", &text])
                    .env_clear()
                    .envs(env)
                    .env("PATH", "/usr/bin:/bin")
                    .current_dir(&plants.folder);
                let output = command.stdin(Stdio::null()).output().await.map_err(Error::internal)?;
                let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
                Ok(ExecResult { stdout, stderr, ..ExecResult::default() })
            }
        }
    }
}
