//! Measures Stockade beside its baselines, in one run, on servers of its own.

mod chart;
mod cluster;
mod counter;
mod e2b;
mod egress;
mod evidence;
mod fixtures;
mod groups;
mod host;
mod images;
mod isolates;
mod keeping;
mod measures;
mod memory;
mod peers;
mod preview;
mod probe;
mod report;
mod samples;
mod scale;
mod stages;
mod tasks;
mod tiers;
mod transfer;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use groups::Group;
use report::Report;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_api::units::parse_mib;
use stockade_api::{CreateSandbox, Error, Result};
use stockade_client::{Client, Copy};

use crate::print;
use crate::scratch::with_server;

const WARM_POOL: usize = 4;
const PROGRAM: &str = "/tmp/stockade";

#[derive(clap::Args)]
pub struct Args {
    /// Only these groups, with commas between them [default: all]
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    only: Vec<Group>,
    /// How often to take each single measure
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: u32,
    /// How many creates to make at once; `scale` also makes ten times as many
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    burst: u32,
    /// How many idle sandboxes to measure with
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=2000))]
    alive: u32,
    /// How many stopped sandboxes to measure listing and start-up with
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(10..=100_000))]
    stopped: u32,
    /// How many tasks to take through the five stages, in each way of starting them
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    tasks: u32,
    /// The price of one busy core for an hour, for the cost of a task
    #[arg(long, value_name = "USD", default_value_t = 0.05)]
    core_hour: f64,
    /// A folder of yours to build and test in a sandbox and on this host, on copies
    #[arg(long, value_name = "DIR", requires = "project_command")]
    project: Option<PathBuf>,
    /// The shell text that does so. It runs on the host too
    #[arg(long, value_name = "COMMAND", requires = "project")]
    project_command: Option<String>,
    /// Also draw the stages, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How much to move in each transfer, at most 4G. Images, forks and workspaces grow and shrink with it
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_transfer)]
    transfer: u64,
    /// Also compare an exec with the same on this other build of Stockade
    #[arg(long, value_name = "PROGRAM")]
    against: Option<PathBuf>,
    /// Also measure the cluster behind this gateway, with the key in STOCKADE_API_KEY
    #[arg(long, value_name = "URL")]
    gateway: Option<String>,
    /// The data directory of one of its workers on this host, to measure what the gateway adds
    #[arg(long, value_name = "DIR", requires = "gateway")]
    worker: Option<PathBuf>,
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
    /// For the default of `--transfer`, it is `count`.
    fn scaled(&self, count: u64) -> u64 {
        (count * self.transfer).div_ceil(1024)
    }

    /// Exits 1 if any operation failed. A missed target is only reported.
    pub async fn execute(self) -> Result<ExitCode> {
        if self.respond {
            return preview::respond_on_port().map(|()| ExitCode::SUCCESS);
        }
        if let Some(address) = &self.probe {
            return egress::probe_and_print(address, self.runs, self.transfer).map(|()| ExitCode::SUCCESS);
        }
        if self.chart.is_some() && !self.only.is_empty() && !self.only.contains(&Group::Stages) {
            return Err(Error::invalid("the chart is of the group `stages`", "add that to --only"));
        }
        if self.gateway.is_none() && self.only.contains(&Group::Cluster) {
            return Err(Error::invalid("the group `cluster` needs a cluster", "give --gateway"));
        }
        if !(self.core_hour.is_finite() && self.core_hour >= 0.0) {
            return Err(Error::invalid("--core-hour is no price", "give a number of dollars, such as 0.05"));
        }
        if let Some(folder) = self.project.as_ref().filter(|it| !it.is_dir()) {
            return Err(Error::invalid(format!("{} is no folder", folder.display()), "check --project"));
        }
        let (mut report, has_bwrap) = (Report::new(), measures::has_bwrap());
        report.unenforced =
            with_server(0, async |it| it.client.create(&CreateSandbox::default()).await).await?.unenforced;
        // A burst has a connection for each create.
        let files = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
        if !has_bwrap {
            print::note("`bwrap` does not run here, so some baselines are missing; install bubblewrap");
        }
        let mut measured = Ok(());
        for group in Group::value_variants().iter().filter(|it| {
            self.only.contains(it) || self.only.is_empty() && (**it != Group::Cluster || self.gateway.is_some())
        }) {
            print::progress(format_args!("measuring {}", format!("{group:?}").to_lowercase()));
            measured = group.measure(&self, has_bwrap, &mut report).await;
            // What took minutes is printed all the same.
            if measured.is_err() {
                break;
            }
        }
        if self.json { print::json(&report) } else { report.print() }?;
        if let Some(file) = self.chart.as_ref().filter(|_| !report.stages.is_empty()) {
            std::fs::write(file, chart::draw(&report)).map_err(|error| print::cannot_write(&error))?;
        }
        measured.map(|()| u8::from(report.has_failures()).into())
    }
}
