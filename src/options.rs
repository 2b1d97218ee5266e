//! The options that several subcommands share.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stockade_api::units::{parse_duration, parse_mib};
use stockade_api::{CreateSandbox, ExecRequest, LimitsRequest, Name, OnIdle, Result, Tier};
use stockade_client::{Client, Folder};

use crate::print;

#[derive(Args)]
#[command(next_help_heading = "Sandbox options")]
pub struct SandboxOptions {
    /// What the sandbox starts with [default: host]
    #[arg(long)]
    template: Option<String>,
    /// The kind of boundary [default: container]
    #[arg(long)]
    tier: Option<Tier>,
    /// A name, unique in the project
    #[arg(long)]
    name: Option<Name>,
    /// A name that groups sandboxes
    #[arg(long)]
    task: Option<Name>,
    /// A label; may be repeated
    #[arg(long, value_name = "K=V", value_parser = pair)]
    label: Vec<(String, String)>,
    /// CPU time, in cores [default: 2]
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    cpus: Option<f64>,
    /// Memory, such as 512M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    memory: Option<u64>,
    /// Disk space [default: 10G]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    disk: Option<u64>,
    /// Processes and threads [default: 1024]
    #[arg(long, value_name = "N")]
    pids: Option<u64>,
    /// A hard end, such as 1h30m
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    ttl: Option<u64>,
    /// How long it may go unused [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    idle: Option<u64>,
    /// What happens then: delete or stop [default: delete, or stop if it has a name]
    #[arg(long, value_name = "ACTION")]
    on_idle: Option<OnIdle>,
    /// Upload this folder and show it, writable, at /workspace. Your copy never changes
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Upload these files although git ignores them; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "workspace")]
    include: Vec<String>,
}

#[derive(Args)]
pub struct Variables {
    /// Set a variable; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = pair)]
    env: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Exec options")]
pub struct ExecOptions {
    /// Where to start [default: /workspace if there is one, else the user's home]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Whom to run as: a name or UID[:GID] [default: the template's user]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    variables: Variables,
    /// End the command and all its descendants after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Pass standard input
    #[arg(short, long)]
    pub interactive: bool,
    /// Print the result as JSON, with lean output, instead of streaming
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Program {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", help_heading = None)]
    argv: Vec<String>,
}

fn pair(text: &str) -> std::result::Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}

fn whole_seconds(text: &str) -> std::result::Result<u64, String> {
    parse_duration(text).map(|duration| duration.as_secs_f64().ceil() as u64)
}

/// JSON has no infinity: it would arrive as no limit at all.
pub fn parse_cpus(text: &str) -> std::result::Result<f64, String> {
    text.parse().ok().filter(|cpus: &f64| cpus.is_finite()).ok_or_else(|| "write a number, such as 2 or 0.5".into())
}

impl Variables {
    pub fn map(self) -> Option<BTreeMap<String, String>> {
        Some(self.env.into_iter().collect())
    }
}

impl SandboxOptions {
    /// Uploads the workspace, if there is one.
    pub async fn request(self, client: &Client) -> Result<CreateSandbox> {
        let mut workspace = None;
        if let Some(path) = self.workspace {
            let folder = Folder { path, include: self.include, disk_mib: self.disk };
            let mut upload = std::pin::pin!(client.upload(&folder));
            let quick = tokio::time::timeout(Duration::from_secs(1), &mut upload).await;
            if quick.is_err() && std::io::stderr().is_terminal() {
                print::note(format_args!("uploading {}", folder.path.display()));
            }
            workspace = Some(match quick {
                Ok(done) => done?,
                Err(_) => upload.await?,
            });
        }
        Ok(CreateSandbox {
            template: self.template,
            tier: self.tier,
            name: self.name,
            task: self.task,
            labels: Some(self.label.into_iter().collect()),
            limits: Some(LimitsRequest {
                cpus: self.cpus,
                memory_mib: self.memory,
                disk_mib: self.disk,
                pids: self.pids,
            }),
            ttl_s: self.ttl,
            idle_s: self.idle,
            on_idle: self.on_idle,
            workspace,
            ..CreateSandbox::default()
        })
    }
}

impl ExecOptions {
    pub fn request(self, program: Program) -> ExecRequest {
        ExecRequest {
            argv: Some(program.argv),
            env: self.variables.map(),
            cwd: self.cwd,
            user: self.user,
            open_stdin: Some(self.interactive),
            timeout_s: self.timeout.map(|timeout| timeout.as_secs_f64()),
            ..ExecRequest::default()
        }
    }
}
