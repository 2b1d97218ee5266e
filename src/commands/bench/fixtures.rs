//! A repository and a dependency on loopback, and the steps of a task that uses them.

use std::path::Path;
use std::process::{Command, Stdio};

use stockade_api::{CreateSandbox, Tier};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::host::PATH;
use super::measures::works;
use crate::print;
use crate::scratch::PINNED_NAME;

pub const CLONE: &str = "git clone -q $FIXTURES/app/.git app";
pub const INSTALL: &str = "PIP_CONFIG_FILE=/dev/null python3 -m pip install -q --disable-pip-version-check --no-cache-dir \
    --no-index --target deps $FIXTURES/greeting-1.0-py3-none-any.whl";
pub const TEST: &str = "PYTHONPATH=deps python3 -m unittest discover -s app";

pub struct Fixtures {
    port: u16,
    _server: tokio::process::Child,
}

impl Fixtures {
    /// Nothing, and a note, if the host lacks a tool.
    pub async fn serve(dir: &Path) -> Option<Self> {
        let start = async {
            let (folder, mut python) = (dir.join("fixtures"), tokio::process::Command::new("python3"));
            works(Command::new("python3").args(["-c", "import pip"]).env_clear().env("PATH", PATH)).then_some(())?;
            std::fs::create_dir(&folder).ok()?;
            python.args(["-c", include_str!("fixtures.py")]).current_dir(folder).env_clear().env("PATH", PATH);
            let mut server = python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
            let port = BufReader::new(server.stdout.take()?).lines().next_line().await.ok()??.parse().ok()?;
            Some(Self { port, _server: server })
        };
        start.await.or_else(|| {
            print::note("stages and tasks need `git`, and `python3` with pip, under /usr; they are not measured");
            None
        })
    }

    /// All the variables of a step outside Stockade.
    pub fn variables(&self, home: &str) -> [(&'static str, String); 3] {
        [("PATH", PATH.into()), ("HOME", home.into()), ("FIXTURES", format!("http://127.0.0.1:{}", self.port))]
    }

    /// For one whose policy allows them, and nothing else.
    pub fn sandbox(&self, tier: Tier) -> CreateSandbox {
        let host = format!("{PINNED_NAME}:{}", self.port);
        let env = Some([("FIXTURES".into(), format!("http://{host}"))].into());
        CreateSandbox { tier: Some(tier), allow: Some(vec![host]), env, ..CreateSandbox::default() }
    }
}
