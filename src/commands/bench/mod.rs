//! Measures Stockade beside its baselines, in one run, on servers of its own.

mod counter;
mod e2b;
mod egress;
mod evidence;
mod images;
mod isolates;
mod keeping;
mod measures;
mod memory;
mod preview;
mod probe;
mod report;
mod samples;
mod tiers;
mod transfer;

use std::io::IsTerminal;
use std::process::ExitCode;

use egress::Way;
use report::{Report, Timing};
use stockade_api::units::parse_mib;
use stockade_api::{CreateSandbox, Result};
use stockade_client::{Client, Copy};

use crate::print;
use crate::scratch::{Server, with_server, with_server_of};

const WARM_POOL: usize = 4;
const PROGRAM: &str = "/tmp/stockade";

#[derive(clap::Args)]
pub struct Args {
    /// How often to take each single measure
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: u32,
    /// How many creates to make at once
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    burst: u32,
    /// How many idle sandboxes to measure memory with
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=2000))]
    alive: u32,
    /// How much to move in each transfer, at most 4G. Images, forks and workspaces grow and shrink with it
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_transfer)]
    transfer: u64,
    /// Also compare an exec with the same on this other build of Stockade
    #[arg(long, value_name = "PROGRAM")]
    against: Option<std::path::PathBuf>,
    /// How the server behind the preview is started. Not a public flag.
    #[arg(long, hide = true)]
    respond: bool,
    /// How the client behind the way out is started. Not a public flag.
    #[arg(long, hide = true)]
    probe: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_transfer(text: &str) -> std::result::Result<u64, String> {
    parse_mib(text).and_then(|mib| if (1..=4096).contains(&mib) { Ok(mib) } else { Err("give 1M to 4G".into()) })
}

/// A new sandbox that has a copy of this program.
async fn with_this_program(client: &Client, request: &CreateSandbox) -> Result<String> {
    let id = client.create(request).await?.id.to_string();
    let copy = Copy { files: client.files(&id), user: None, progress: Default::default() };
    copy.upload(&crate::connect::this_program()?, PROGRAM.as_ref()).await.map(|()| id)
}

impl Args {
    /// Exits 1 if any operation failed. A missed target is only reported.
    pub async fn execute(self) -> Result<ExitCode> {
        if self.respond {
            return preview::respond_on_port().map(|()| ExitCode::SUCCESS);
        }
        if let Some(address) = &self.probe {
            return egress::probe_and_print(address, self.runs, self.transfer).map(|()| ExitCode::SUCCESS);
        }
        let announce = |measure| {
            if std::io::stderr().is_terminal() {
                print::note(format_args!("measuring {measure}"));
            }
        };
        let has_bwrap = measures::has_bwrap();
        if !has_bwrap {
            print::note("`bwrap` does not run here, so three baselines are missing; install bubblewrap");
        }
        // Memory goes first: the kernel frees what deleted sandboxes held only some time later.
        let (memory, unenforced, cold, exec, burst) = with_server(0, async |Server { client, .. }| {
            announce("memory");
            let (memory, unenforced) = memory::of_idle_sandboxes(client, self.alive).await?;
            announce("cold starts");
            let cold = measures::time_to_interactive(client, self.runs, has_bwrap).await?;
            announce("exec");
            let exec = measures::exec(client, self.runs).await?;
            announce("bursts");
            Ok((memory, unenforced, cold, exec, measures::burst(client, self.burst, has_bwrap).await?))
        })
        .await?;
        announce("warm starts");
        let warm = with_server(WARM_POOL, async |Server { client, .. }| {
            measures::time_to_interactive(client, self.runs, has_bwrap).await
        });
        let warm = warm.await?;
        let ([kept, new], (outbound, through), (inspected, ended), transfers) = with_server(0, async |server| {
            announce("previews");
            let previews = preview::measure(server, self.runs).await?;
            announce("the way out");
            let through = egress::measure(server, Way::Through, self.runs, self.transfer).await?;
            announce("transfers");
            let transfers = transfer::measure(server, self.transfer).await?;
            announce("inspection");
            Ok((previews, through, egress::measure(server, Way::Inspected, self.runs, self.transfer).await?, transfers))
        })
        .await?;
        announce("images");
        let image_mib = 2 * self.transfer;
        let [import, rebuild, large] =
            with_server(0, async |server| images::measure(server, self.runs, image_mib).await).await?;
        let (fork_files, workspace_files) =
            ((20_000 * self.transfer).div_ceil(1024), (50_000 * self.transfer).div_ceil(1024));
        let ([paused, stopped], ([fork, scattered], fork_space), [diff, again]) = with_server(0, async |server| {
            announce("waking");
            let woken = keeping::resume(&server.client, self.runs, has_bwrap).await?;
            announce("forks");
            let forks = keeping::fork(server, fork_files).await?;
            announce("workspaces");
            Ok((woken, forks, keeping::workspace(server, workspace_files).await?))
        })
        .await?;
        announce("evidence");
        let records = (1_000_000 * self.transfer).div_ceil(1024);
        let verified = with_server(0, async |server| evidence::verify(server, records).await).await?;
        let mut timings = vec![
            Timing::at_most_times("time to interactive, no pool", cold, "bwrap", 3.0),
            Timing::at_most_times("time to interactive, warm pool", warm, "bwrap", 1.0),
            Timing::at_most_plus("exec round trip", exec, "local spawn", 1.5),
            Timing::at_most_times(format!("{} creates at once, until the last", self.burst), burst, "bwrap", 3.0),
            Timing::at_most_plus("preview request, kept connection", kept, "direct", 1.0),
            Timing::at_most_plus("preview request, new connection", new, "direct", 1.0),
            Timing::at_most_plus("outbound request, passed through", outbound, "direct", 0.5),
            Timing::at_most_plus("outbound request, inspected", inspected, "direct", 0.5),
            Timing::at_most_times(format!("import of a {} MiB image", image_mib / 10), import, "podman load", 1.0),
            Timing::at_most_times("unchanged rebuild", rebuild, "buildah", 0.2),
            Timing::at_most_times(format!("time to interactive, {image_mib} MiB image"), large, "small image", 1.2),
            Timing::at_most_times("first command after a pause", paused, "bwrap", 1.0),
            Timing::at_most_times("first command after a stop", stopped, "bwrap", 4.0),
            Timing::at_most_times(format!("fork of {fork_files} files"), fork, "cp -a", 0.1),
            Timing::at_most_times("the same after scattered edits", scattered, "cp -a", 0.33),
            Timing::at_most_times(format!("diff of 10 edits in {workspace_files} files"), diff, "git status", 2.0),
            Timing::at_most_times("create from that workspace again", again, "git status", 3.0),
            Timing::at_most_times(
                format!("verifying {records} records in {} MiB", evidence::VERIFIER_MIB),
                verified,
                "sha256sum",
                10.0,
            ),
        ];
        if e2b::has_sdk() {
            announce("E2B's SDK");
            let [one, many] =
                with_server(0, async |server| e2b::measure(server, self.runs, self.burst, has_bwrap).await).await?;
            timings.push(Timing::at_most_times("time to interactive, E2B's Python SDK", one, "bwrap", 10.0));
            timings.push(Timing::at_most_times(format!("{} of those at once", self.burst), many, "bwrap", 10.0));
        } else {
            print::note("`python3` lacks the package `e2b`, so that SDK is not measured");
        }
        if let Some(program) = &self.against {
            let both = async |ours: &Server| {
                with_server_of(program, 0, async |theirs| evidence::overhead(ours, theirs, self.runs).await).await
            };
            timings.push(Timing::at_most_times(
                "exec round trip",
                with_server(0, both).await?,
                "on the other build",
                1.1,
            ));
        }
        announce("tiers");
        timings.extend(with_server(0, async |server| isolates::measure(&server.client, self.runs).await).await?);
        timings.extend(tiers::measure(self.runs).await?);
        let counters = with_server(0, counter::measure).await?;
        let report = Report::new(timings, memory, transfers, [through, ended], fork_space, counters, unenforced);
        if self.json { print::json(&report) } else { report.print() }?;
        Ok(u8::from(report.has_failures()).into())
    }
}
