//! Runs one of the host's package tools. What it prints may hold credentials, so no error quotes it.

use std::ffi::OsStr;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use stockade_api::{Code, Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;

const VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_CONFIG_DIRS",
    "XDG_DATA_HOME",
    "VIRTUAL_ENV",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "PIP_CONFIG_FILE",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_NO_INDEX",
    "PIP_TRUSTED_HOST",
    "APT_CONFIG",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
];

/// Whether a variable helps to find a package tool or says where it downloads from. Tokens have other names.
pub fn is_package_variable(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let for_npm = |key: &str| {
        matches!(key, "registry" | "userconfig" | "globalconfig" | "prefix") || super::npm::is_scoped_registry(key)
    };
    VARIABLES.contains(&name)
        || lower.strip_prefix("npm_config_").is_some_and(for_npm)
        || super::cargo::registry_of_variable(name).is_some()
}

pub struct Tool {
    /// The name that its group has.
    group: &'static str,
    command: Command,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Tool {
    pub fn new(group: &'static str, program: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(program);
        let passed = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_package_variable));
        // Only root can put a project's settings, or a Python module, in `/`.
        command.args(arguments).env_clear().envs(passed).current_dir("/").process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { group, command }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// What it prints, if it succeeds. `by_hand` is a command that would show the operator why it does not.
    pub async fn answer(self, by_hand: &str) -> Result<String> {
        let group = self.group;
        let output = self.run().await?;
        if !output.status.success() {
            return Err(no_answer(group, output.status, by_hand));
        }
        Ok(output.stdout)
    }

    pub async fn run(self) -> Result<Output> {
        self.run_within(TIME_LIMIT).await
    }

    async fn run_within(mut self, limit: Duration) -> Result<Output> {
        let program = self.command.as_std().get_program().to_string_lossy().into_owned();
        let failed = |error: io::Error| no_answer(self.group, error, &program);
        let mut running = match self.command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(not_installed(self.group, &program)),
            child => Running(child.map_err(failed)?),
        };
        let finish = async {
            let (stdout, stderr) = tokio::try_join!(read(running.0.stdout.take()), read(running.0.stderr.take()))?;
            Ok(Output { status: running.0.wait().await?, stdout, stderr })
        };
        let late = |_| Err(io::Error::other(format!("it took more than {} s", limit.as_secs())));
        tokio::time::timeout(limit, finish).await.unwrap_or_else(late).map_err(failed)
    }
}

/// Many tools are started through a wrapper script, so the whole process group is ended.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, and until then the id is nobody else's.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT
    {
        return Err(io::Error::other("it printed too much"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn not_installed(group: &str, program: &str) -> Error {
    Error::new(
        Code::Unsupported,
        format!("`@{group}` takes its hosts from `{program}`, which is not installed on the server's machine"),
        "install it on the server's PATH, or allow the mirror's hosts by name",
    )
}

pub fn no_answer(group: &str, why: impl std::fmt::Display, by_hand: &str) -> Error {
    Error::new(
        Code::HostUnsupported,
        format!("cannot learn the hosts of `@{group}` from the server's own tool: {why}"),
        format!("see what `{by_hand}` says on the server's machine, or allow the mirror's hosts by name"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Tool {
        Tool::new("pip", "/bin/sh", &["-c", script])
    }

    #[tokio::test]
    async fn a_tool_that_is_missing_fails_floods_or_hangs_is_an_error_that_quotes_nothing() {
        assert_eq!(shell("pwd; cat").answer("x").await.unwrap(), "/\n");
        let missing = Tool::new("pip", "/nonexistent/tool", &[]).answer("x").await.unwrap_err();
        assert!(missing.message.contains("not installed"));
        let failed = shell("echo SECRET; echo SECRET >&2; exit 3").answer("x").await.unwrap_err();
        assert!(failed.message.ends_with("3") && !failed.to_string().contains("SECRET"));
        assert!(shell("head -c 2000000 /dev/zero").answer("x").await.unwrap_err().message.contains("too much"));
        let hung = shell("sleep 30; :").run_within(Duration::from_millis(20)).await;
        assert!(hung.is_err_and(|error| error.message.contains("took more")));
    }

    #[test]
    fn tokens_and_proxies_are_not_among_the_variables() {
        for name in ["PIP_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_@a:registry", "CARGO_REGISTRIES_A_INDEX"] {
            assert!(is_package_variable(name), "{name}");
        }
        for name in ["CARGO_REGISTRIES_A_TOKEN", "npm_config__auth", "NPM_TOKEN", "no_proxy", "PIP_PROXY"] {
            assert!(!is_package_variable(name), "{name}");
        }
    }
}
