//! The options that several subcommands share.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stockade_api::units::{parse_duration, parse_mib};
use stockade_api::{
    BUILT_IN_TEMPLATES, CreateSandbox, ExecRequest, InProject, LimitsRequest, Name, OnIdle, PullRequest, Result, Tier,
    VolumeMount, names_an_image,
};
use stockade_client::{Client, Folder, RemoteProcess};

use crate::attach::{Display, Manner, terminal};
use crate::policy_options::PolicyOptions;
use crate::{connect, making, print};

#[derive(Args)]
#[command(next_help_heading = "Sandbox options")]
pub struct SandboxOptions {
    /// What the sandbox starts with: a template, a snapshot, or an image such as python:3.12-slim [default: host]
    #[arg(long)]
    pub template: Option<String>,
    /// The kind of boundary [default: container, or for code isolate]
    #[arg(long)]
    tier: Option<Tier>,
    /// What it is for; the policy may give that tool a tier
    #[arg(long, value_name = "NAME")]
    tool: Option<Name>,
    /// A name, unique in the project
    #[arg(long)]
    name: Option<Name>,
    /// A name that groups sandboxes
    #[arg(long)]
    task: Option<Name>,
    /// A label; may be repeated
    #[arg(long, value_name = "K=V", value_parser = pair)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    limits: LimitOptions,
    /// Give it one of the server's GPUs, or with =N that many
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    gpu: Option<u32>,
    /// A hard end, such as 1h30m
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    ttl: Option<u64>,
    /// How long it may go unused [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    idle: Option<u64>,
    /// What happens then: delete, stop, pause or keep [default: delete, or stop if it has a name]
    #[arg(long, value_name = "ACTION")]
    on_idle: Option<OnIdle>,
    /// Delete it once it has been stopped for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    retention: Option<u64>,
    /// Mount a volume; may be repeated
    #[arg(long, value_name = "NAME:PATH[:ro]", value_parser = mount)]
    volume: Vec<VolumeMount>,
    /// Upload this folder and show it, writable, at /workspace. Your copy never changes
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Upload these files although git ignores them; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "workspace")]
    include: Vec<String>,
    /// Let anyone who reaches the server preview this port, with no key or signed URL; may be repeated
    #[arg(long, value_name = "PORT")]
    public_port: Vec<u16>,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Args)]
pub struct LimitOptions {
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
}

#[derive(Args)]
pub struct Variables {
    /// Set a variable; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = pair)]
    env: Vec<(String, String)>,
}

/// Where, as whom and for how long something runs.
#[derive(Args)]
pub struct Setting {
    /// Where to start [default: /workspace if there is one, else the template's folder or the user's home]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Whom to run as: a name or UID[:GID] [default: the template's user]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    variables: Variables,
    /// End it after this long, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Exec options")]
pub struct ExecOptions {
    #[command(flatten)]
    setting: Setting,
    /// Pass standard input. With --detach, leave it open for `stockade stdin`
    #[arg(short, long)]
    pub interactive: bool,
    /// Run on a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// Print the process's id and leave it running
    #[arg(short, long)]
    pub detach: bool,
    /// Start from the folder, variables and functions that the last command with this name left
    #[arg(long, value_name = "NAME")]
    shell_name: Option<Name>,
    /// Print the result as JSON, with lean output, instead of streaming
    #[arg(long)]
    pub json: bool,
    /// Shell text to run, in place of a program
    #[arg(short, long, value_name = "TEXT", conflicts_with = "argv")]
    command: Option<String>,
    /// The program and its arguments
    #[arg(required_unless_present = "command", trailing_var_arg = true, value_name = "PROGRAM", help_heading = None)]
    argv: Vec<String>,
}

/// Names a process.
#[derive(Args)]
pub struct InProcess {
    /// A name, an id or a unique prefix of an id
    pub id: String,
    /// An id from `stockade ps`, a unique prefix of one, or the name of an interpreter's context
    pub process: String,
}

impl InProcess {
    pub fn find(&self) -> Result<RemoteProcess> {
        Ok(connect::client()?.process(&self.id, &self.process))
    }
}

pub fn pair(text: &str) -> std::result::Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}

fn mount(text: &str) -> std::result::Result<VolumeMount, String> {
    let (name, path, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
        [name, path] | [name, path, "rw"] => (name, path, false),
        [name, path, "ro"] => (name, path, true),
        _ => return Err("write it as NAME:PATH, or NAME:PATH:ro".into()),
    };
    let name = name.parse().map_err(|why| format!("{why}; a folder of yours goes after --workspace"))?;
    Ok(VolumeMount { name, path: path.into(), read_only })
}

pub fn whole_seconds(text: &str) -> std::result::Result<u64, String> {
    parse_duration(text).map(|duration| duration.as_secs_f64().ceil() as u64)
}

/// JSON has no infinity: it would arrive as no limit at all.
pub fn parse_cpus(text: &str) -> std::result::Result<f64, String> {
    text.parse().ok().filter(|cpus: &f64| cpus.is_finite()).ok_or_else(|| "write a number, such as 2 or 0.5".into())
}

impl LimitOptions {
    pub fn request(&self) -> LimitsRequest {
        LimitsRequest { cpus: self.cpus, memory_mib: self.memory, disk_mib: self.disk, pids: self.pids }
    }
}

impl Variables {
    pub fn map(self) -> Option<BTreeMap<String, String>> {
        Some(self.env.into_iter().collect())
    }
}

impl SandboxOptions {
    /// Uploads the workspace, if there is one. On a terminal, also has the template made first, to show how far that is.
    pub async fn request(self, client: &Client) -> Result<CreateSandbox> {
        let (mut request, folder) = self.split()?;
        let is_made_on_use = |name: &String| names_an_image(name) || BUILT_IN_TEMPLATES.contains(&name.as_str());
        if let Some(image) =
            request.template.clone().filter(|name| is_made_on_use(name) && std::io::stderr().is_terminal())
        {
            making::follow(client.pull(&InProject::default(), &PullRequest { image, name: None }).await?).await?;
        }
        if let Some(folder) = folder {
            let mut upload = std::pin::pin!(client.upload(&folder));
            let quick = tokio::time::timeout(Duration::from_secs(1), &mut upload).await;
            if quick.is_err() && std::io::stderr().is_terminal() {
                print::note(format_args!("uploading {}", folder.path.display()));
            }
            request.workspace = Some(match quick {
                Ok(done) => done?,
                Err(_) => upload.await?,
            });
        }
        Ok(request)
    }

    /// The request, and the folder that is still to be uploaded for it.
    pub fn split(self) -> Result<(CreateSandbox, Option<Folder>)> {
        let policy = self.policy.request()?;
        let folder = self.workspace.map(|path| Folder { path, include: self.include, disk_mib: self.limits.disk });
        let request = CreateSandbox {
            template: self.template,
            tier: self.tier,
            name: self.name,
            task: self.task,
            labels: Some(self.label.into_iter().collect()),
            limits: Some(self.limits.request()),
            gpus: self.gpu,
            ttl_s: self.ttl,
            idle_s: self.idle,
            on_idle: self.on_idle,
            retention_s: self.retention,
            volumes: Some(self.volume).filter(|mounts| !mounts.is_empty()),
            policy: policy.policy,
            allow: Some(policy.allow),
            secrets: Some(policy.secrets),
            tool: self.tool,
            public_ports: Some(self.public_port).filter(|ports| !ports.is_empty()),
            ..CreateSandbox::default()
        };
        Ok((request, folder))
    }
}

impl Setting {
    pub fn request(self) -> ExecRequest {
        let timeout_s = self.timeout.map(|timeout| timeout.as_secs_f64());
        ExecRequest { env: self.variables.map(), cwd: self.cwd, user: self.user, timeout_s, ..ExecRequest::default() }
    }
}

impl ExecOptions {
    pub fn manner(&self) -> Manner {
        let display = if self.json { Display::Json } else { Display::Exact(Default::default()) };
        Manner {
            passes_stdin: self.interactive,
            has_terminal: self.tty,
            can_resume: true,
            is_code: false,
            is_onlooker: false,
            display,
        }
    }

    pub fn request(self) -> ExecRequest {
        ExecRequest {
            argv: self.command.is_none().then_some(self.argv),
            command: self.command,
            open_stdin: Some(self.interactive),
            tty: self.tty.then(|| terminal::size().unwrap_or_default()),
            detach: self.detach.then_some(true),
            shell_name: self.shell_name,
            ..self.setting.request()
        }
    }
}
