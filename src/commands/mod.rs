mod agent;
mod approvals;
mod approve;
mod attach;
mod audit;
mod backup;
#[cfg(feature = "server")]
mod bench;
mod budget;
mod code;
mod completions;
mod cost;
mod cp;
mod create;
mod dashboard;
mod deny;
mod dial;
mod diff;
#[cfg(feature = "server")]
mod doctor;
mod env;
mod events;
mod exec;
mod export;
mod file;
mod fork;
mod forward;
mod identity;
mod import;
mod inspect;
mod key;
mod kill;
mod logs;
mod ls;
mod mcp;
#[cfg(feature = "server")]
mod migrate;
mod policy;
mod promote;
mod prune;
mod ps;
mod receipt;
mod rm;
mod run;
mod secret;
#[cfg(feature = "server")]
mod selftest;
#[cfg(feature = "server")]
mod serve;
mod shell;
mod snapshot;
mod ssh_config;
mod ssh_proxy;
mod state;
mod stdin;
mod task;
mod template;
#[cfg(feature = "server")]
mod tier;
mod upload;
mod url;
mod usage;
mod volume;
mod wait;

use std::process::ExitCode;

use stockade_api::{Error, Result};
use tokio::runtime::Builder;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a sandbox, run a program in it, and delete it
    Run(Box<run::Args>),
    /// Create a sandbox and print its id
    Create(Box<create::Args>),
    /// Run a program in a sandbox
    Exec(exec::Args),
    /// Open a shell in a sandbox, on this terminal
    Shell(shell::Args),
    /// Run Python or JavaScript in an isolate, or in a sandbox's interpreter, which keeps its state
    Code(Box<code::Args>),
    /// List sandboxes
    Ls(ls::Args),
    /// Print all that is known of a sandbox, as JSON
    Inspect(inspect::Args),
    /// Delete sandboxes
    Rm(rm::Args),
    /// Hold sandboxes still: their processes stay, and use no CPU
    Pause(state::Args),
    /// Wake paused or stopped sandboxes
    Resume(state::Args),
    /// End sandboxes' processes, and keep their files
    Stop(state::Args),
    /// Delete stopped and failed sandboxes
    Prune(prune::Args),
    /// Make new sandboxes with the files of one, and print their ids
    Fork(fork::Args),
    /// Keep a sandbox's files as they are, and go back to them
    #[command(subcommand)]
    Snapshot(snapshot::Args),
    /// Make, list and delete disks that outlive sandboxes
    #[command(subcommand)]
    Volume(volume::Args),
    /// Write a sandbox to one archive
    Export(export::Args),
    /// Make a stopped sandbox from such an archive, and print its id
    Import(import::Args),
    /// Show what a sandbox has changed in its workspace
    Diff(diff::Args),
    /// Write the changes that `diff` showed to your folder
    Promote(promote::Args),
    /// Follow the approvals that wait and the sandboxes that are about to expire
    Events(events::Args),
    /// List a sandbox's commands
    Ps(ps::Args),
    /// Print a command's output
    Logs(logs::Args),
    /// Join a running command or terminal again
    Attach(attach::Args),
    /// Wait for a command, and exit as it did
    Wait(wait::Args),
    /// Pass standard input to a running command
    Stdin(stdin::Args),
    /// End a command and all its descendants, or signal it
    Kill(kill::Args),
    /// Copy a file or folder into or out of a sandbox
    Cp(cp::Args),
    /// Read, write, edit, list, search, move, remove and watch a sandbox's files
    File(file::Args),
    /// Upload a folder as a workspace, and print its id
    Upload(upload::Args),
    /// Print a signed URL for a port in a sandbox
    Url(url::Args),
    /// Make a sandbox's TCP port reachable on this machine
    Forward(forward::Args),
    /// Import, pull, build, change, list and remove templates
    Template(template::Args),
    /// Check, store and apply policies, and see what they decide
    #[command(subcommand)]
    Policy(policy::Args),
    /// Set, list and revoke secrets, which sandboxes use without seeing them
    Secret(secret::Args),
    /// List what waits for approval, or show one
    Approvals(approvals::Args),
    /// Let a held request or command go on
    Approve(approve::Args),
    /// Refuse a held request or command
    Deny(deny::Args),
    /// Print a short-lived signed token that names a sandbox
    Identity(identity::Args),
    /// Read, follow, export and verify the audit log
    Audit(audit::Args),
    /// Get or verify a signed statement of what a sandbox or a task did
    Receipt(receipt::Args),
    /// Show what sandboxes have used
    Usage(usage::Args),
    /// Show what that has cost, by project, task or label
    Cost(cost::Args),
    /// Record how a task ended
    #[command(subcommand)]
    Task(task::Args),
    /// Bound what a sandbox, a task or a project may use
    #[command(subcommand)]
    Budget(budget::Args),
    /// Open the dashboard in a browser, signed in
    Dashboard(dashboard::Args),
    /// Make, list, rotate and revoke keys
    #[command(subcommand)]
    Key(key::Args),
    /// Write all of the server's state to one archive while it runs, or restore one
    Backup(backup::Args),
    /// Run a coding agent on a copy of this folder, then review what it did
    Agent(Box<agent::Args>),
    /// Print the variables that point E2B's SDKs at this server
    Env(env::Args),
    /// Serve a sandbox's tools over MCP, on standard input and output
    Mcp(Box<mcp::Args>),
    /// Make `ssh ID.stockade` work
    SshConfig(ssh_config::Args),
    /// Serve SSH for one sandbox, on standard input and output
    SshProxy(ssh_proxy::Args),
    /// Join standard input and output to the local server
    Dial(dial::Args),
    /// Run the server in the foreground
    #[cfg(feature = "server")]
    Serve(serve::Args),
    /// Move a data directory into a new cluster. Its server must have ended, and its sandboxes are stopped
    #[cfg(feature = "server")]
    Migrate(migrate::Args),
    /// Say what this host supports, and how to mend what it lacks
    #[cfg(feature = "server")]
    Doctor(doctor::Args),
    /// Check on this host that the guards of each tier hold
    #[cfg(feature = "server")]
    Selftest(selftest::Args),
    /// Install what the gvisor or microvm tier needs
    #[cfg(feature = "server")]
    #[command(subcommand)]
    Tier(tier::Args),
    /// Measure speed and memory on this host, beside their baselines
    #[cfg(feature = "server")]
    Bench(bench::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn execute(self) -> Result<ExitCode> {
        let success = |()| ExitCode::SUCCESS;
        match self {
            Self::Run(args) => as_client(args.execute()),
            Self::Create(args) => as_client(args.execute()).map(success),
            Self::Exec(args) => as_client(args.execute()),
            Self::Shell(args) => as_client(args.execute()),
            Self::Code(args) => as_client(args.execute()),
            Self::Ps(args) => as_client(args.execute()).map(success),
            Self::Logs(args) => as_client(args.execute()),
            Self::Attach(args) => as_client(args.execute()),
            Self::Wait(args) => as_client(args.execute()),
            Self::Stdin(args) => as_client(args.execute()).map(success),
            Self::Kill(args) => as_client(args.execute()).map(success),
            Self::Cp(args) => as_client(args.execute()),
            Self::File(args) => as_client(args.execute()),
            Self::Upload(args) => as_client(args.execute()).map(success),
            Self::Agent(args) => as_client(args.execute()),
            Self::Env(args) => as_client(args.execute()).map(success),
            Self::Mcp(args) => as_client(args.execute()).map(success),
            Self::SshConfig(args) => args.execute().map(success),
            Self::SshProxy(args) => as_client(args.execute()).map(success),
            Self::Dial(args) => as_client(args.execute()).map(success),
            Self::Url(args) => as_client(args.execute()).map(success),
            Self::Forward(args) => as_client(args.execute()).map(success),
            Self::Ls(args) => as_client(args.execute()).map(success),
            Self::Inspect(args) => as_client(args.execute()).map(success),
            Self::Rm(args) => as_client(args.execute()),
            Self::Pause(args) => as_client(args.execute("pause")),
            Self::Resume(args) => as_client(args.execute("resume")),
            Self::Stop(args) => as_client(args.execute("stop")),
            Self::Fork(args) => as_client(args.execute()).map(success),
            Self::Snapshot(args) => as_client(args.execute()).map(success),
            Self::Volume(args) => as_client(args.execute()).map(success),
            Self::Import(args) => as_client(args.execute()).map(success),
            Self::Diff(args) => as_client(args.execute()).map(success),
            Self::Events(args) => as_client(args.execute()).map(success),
            Self::Prune(args) => as_client(args.execute()),
            Self::Promote(args) => as_client(args.execute()),
            Self::Export(args) => as_client(args.execute()),
            Self::Policy(args) => as_client(args.execute()),
            Self::Template(args) => as_client(args.execute()).map(success),
            Self::Secret(args) => as_client(args.execute()),
            Self::Approvals(args) => as_client(args.execute()).map(success),
            Self::Approve(args) => as_client(args.execute()).map(success),
            Self::Deny(args) => as_client(args.execute()).map(success),
            Self::Identity(args) => as_client(args.execute()).map(success),
            Self::Audit(args) => as_client(args.execute()),
            Self::Receipt(args) => as_client(args.execute()),
            Self::Usage(args) => as_client(args.execute()).map(success),
            Self::Cost(args) => as_client(args.execute()).map(success),
            Self::Task(args) => as_client(args.execute()).map(success),
            Self::Budget(args) => as_client(args.execute()).map(success),
            Self::Dashboard(args) => as_client(args.execute()).map(success),
            Self::Key(args) => as_client(args.execute()).map(success),
            Self::Backup(args) => args.execute(),
            #[cfg(feature = "server")]
            Self::Serve(args) => args.execute().map(success),
            #[cfg(feature = "server")]
            Self::Migrate(args) => args.execute().map(success),
            #[cfg(feature = "server")]
            Self::Doctor(args) => as_client(args.execute()),
            #[cfg(feature = "server")]
            Self::Selftest(args) => as_client(args.execute()),
            #[cfg(feature = "server")]
            Self::Tier(args) => args.execute().map(success),
            #[cfg(feature = "server")]
            Self::Bench(args) => as_client(args.execute()),
            Self::Completions(args) => args.execute().map(success),
        }
    }
}

fn as_client<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(Builder::new_current_thread(), work)
}

fn block_on<T>(mut builder: Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = builder.enable_all().build().map_err(Error::internal)?;
    let result = runtime.block_on(work);
    // A write to a stalled pipe cannot be cancelled, so it is not waited for.
    runtime.shutdown_background();
    result
}
