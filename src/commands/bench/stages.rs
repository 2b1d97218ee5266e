//! A whole task in five stages, on each tier and on each peer: one after another, staggered, and all at once.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;
use stockade_api::{Code, CreateSandbox, Error, ExecRequest, Result, Tier};
use stockade_client::Client;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::sleep;

use super::Args;
use super::fixtures::{CLONE, Fixtures, INSTALL, TEST};
use super::host::Busy;
use super::measures::{LONG_PAUSE, PAUSE};
use super::peers::{PEERS, Peer};
use super::samples::{Samples, Summary};
use crate::print;
use crate::scratch::{Server, delete_all};

pub const STAGES: [&str; 5] = ["create", "first command", "repository ready", "dependencies ready", "task complete"];
const STEPS: [&str; 4] = ["true", CLONE, INSTALL, TEST];
const STAGGER: Duration = Duration::from_millis(250);
const ATTEMPTS: u32 = 3;
const STEP_TIMEOUT_S: f64 = 900.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Sequential,
    Staggered,
    Burst,
}

#[derive(Serialize)]
pub struct Batch {
    pub runner: String,
    pub is_stockade: bool,
    pub mode: Mode,
    pub tasks: u32,
    /// Each from the task's start. A peer has no create apart from its command.
    pub stages: Vec<Stage>,
    pub failure_rate: f64,
    pub retries: u32,
    /// From the task's end until nothing of it is left.
    pub clean_up: Option<Summary>,
    /// Of the whole host, for each task that was completed.
    pub cpu_s: Option<f64>,
    pub cost_usd: Option<f64>,
}

#[derive(Serialize)]
pub struct Stage {
    pub stage: &'static str,
    #[serde(flatten)]
    pub times: Summary,
}

enum Runner<'a> {
    Stockade(&'a Client, Box<CreateSandbox>),
    Peer(Peer),
}

/// When it reached each stage, and when it was cleared away.
struct Completed([Option<Instant>; 5], Instant);

impl Runner<'_> {
    async fn attempt(&self) -> Option<Completed> {
        let mut reached = [None; 5];
        let is_clean = match self {
            Self::Stockade(client, request) => {
                let id = client.create(request).await.ok()?.id;
                reached[0] = Some(Instant::now());
                for (step, at) in STEPS.into_iter().zip(&mut reached[1..]) {
                    let request = ExecRequest {
                        command: Some(step.into()),
                        timeout_s: Some(STEP_TIMEOUT_S),
                        ..ExecRequest::default()
                    };
                    if !client.exec(id.as_str(), &request).await.is_ok_and(|it| it.outcome.exit_code == 0) {
                        break;
                    }
                    *at = Some(Instant::now());
                }
                client.delete(id.as_str()).await.is_ok()
            }
            Self::Peer(peer) => {
                let mut child =
                    peer.command().stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
                let mut marks = BufReader::new(child.stdout.take()?).lines();
                for at in &mut reached[1..] {
                    *at = marks.next_line().await.ok().flatten().map(|_| Instant::now());
                }
                child.wait().await.is_ok_and(|status| status.success())
            }
        };
        (is_clean && reached[4].is_some()).then(|| Completed(reached, Instant::now()))
    }

    /// Gives when it began, and how often it was tried again.
    async fn task(&self, delay: Duration) -> (Instant, u32, Option<Completed>) {
        sleep(delay).await;
        let began = Instant::now();
        for retries in 0..ATTEMPTS {
            if let Some(completed) = self.attempt().await {
                return (began, retries, Some(completed));
            }
        }
        (began, ATTEMPTS - 1, None)
    }

    async fn batch(&self, name: &str, mode: Mode, tasks: u32, core_hour: f64) -> Batch {
        sleep(LONG_PAUSE).await;
        let (busy, mut results) = (Busy::begin(), Vec::new());
        match mode {
            Mode::Sequential => {
                for _ in 0..tasks {
                    results.push(self.task(PAUSE).await);
                }
            }
            Mode::Staggered => results = join_all((0..tasks).map(|number| self.task(number * STAGGER))).await,
            Mode::Burst => results = join_all((0..tasks).map(|_| self.task(Duration::ZERO))).await,
        }
        let (busy_s, mut stages, mut clean_up) = (busy.seconds(), <[Samples; 5]>::default(), Samples::default());
        let completed: Vec<_> = results.iter().filter_map(|(began, _, it)| Some((*began, it.as_ref()?))).collect();
        for (began, Completed(reached, cleared)) in &completed {
            stages
                .iter_mut()
                .zip(reached)
                .for_each(|(samples, at)| at.iter().for_each(|at| samples.record(*at - *began)));
            reached[4].iter().for_each(|end| clean_up.record(*cleared - *end));
        }
        let cpu_s = (!completed.is_empty()).then(|| busy_s / completed.len() as f64);
        Batch {
            runner: name.into(),
            is_stockade: matches!(self, Self::Stockade(..)),
            mode,
            tasks,
            stages: STAGES
                .into_iter()
                .zip(stages)
                .filter_map(|(stage, it)| Some(Stage { stage, times: it.summary()? }))
                .collect(),
            failure_rate: 1.0 - completed.len() as f64 / f64::from(tasks),
            retries: results.iter().map(|(_, retries, _)| retries).sum(),
            clean_up: clean_up.summary(),
            cpu_s,
            cost_usd: cpu_s.map(|seconds| seconds / 3600.0 * core_hour),
        }
    }
}

pub async fn measure(server: &Server, fixtures: &Fixtures, args: &Args) -> Result<Vec<Batch>> {
    let (client, mut batches) = (&server.client, Vec::new());
    let mut run = async |runner: Runner, name: &str, tasks| {
        for mode in [Mode::Sequential, Mode::Staggered, Mode::Burst] {
            batches.push(runner.batch(name, mode, tasks, args.core_hour).await);
        }
    };
    for tier in [Tier::Container, Tier::Gvisor, Tier::Microvm] {
        // The first is not timed: a machine boots for it, and a pool begins to fill.
        let is_emulated = match client.create(&fixtures.sandbox(tier)).await {
            Err(error) if error.code == Code::Unsupported => continue,
            created => created?.emulated,
        };
        delete_all(client).await?;
        let (name, tasks) = match is_emulated {
            true => (format!("stockade {tier} (emulated)"), args.tasks.div_ceil(5)),
            false => (format!("stockade {tier}"), args.tasks),
        };
        run(Runner::Stockade(client, fixtures.sandbox(tier).into()), &name, tasks).await;
    }
    let script = STEPS.map(|step| format!("{step} >&2; echo")).join("; ");
    for name in PEERS {
        let Some(peer) = Peer::prepare(name, &server.dir, fixtures, &script).map_err(Error::internal)? else {
            continue;
        };
        let peer = Runner::Peer(peer);
        match peer.attempt().await {
            Some(_) => run(peer, name, args.tasks).await,
            None => {
                print::note(format_args!("`{name}` is installed and does not run the task here, so it is left out"))
            }
        }
    }
    Ok(batches)
}

pub fn print(batches: &[Batch]) -> Result<()> {
    let three = |it: &Summary| format!("{:.0} / {:.0} / {:.0}", it.p50_ms, it.p95_ms, it.p99_ms);
    let mode = |batch: &Batch| format!("{:?}", batch.mode).to_lowercase();
    let times = batches.iter().map(|batch| {
        let of = |name| print::or_dash(batch.stages.iter().find(|it| it.stage == name).map(|it| three(&it.times)));
        [batch.runner.clone(), mode(batch)].into_iter().chain(STAGES.map(of)).collect()
    });
    let heading =
        ["STAGES (ms: p50 / p95 / p99)", "MODE"].into_iter().map(String::from).chain(STAGES.map(str::to_uppercase));
    print::grid([heading.collect()].into_iter().chain(times))?;
    print::line("")?;
    let costs = batches.iter().map(|it| {
        [
            it.runner.clone(),
            mode(it),
            it.tasks.to_string(),
            format!("{:.0}%", 100.0 * it.failure_rate),
            it.retries.to_string(),
            print::or_dash(it.clean_up.as_ref().map(three)),
            print::or_dash(it.cpu_s.map(print::seconds)),
            print::or_dash(it.cost_usd.map(print::usd)),
        ]
    });
    print::table(["RUNNER", "MODE", "TASKS", "FAILED", "RETRIES", "CLEAN-UP (ms)", "CPU A TASK", "COST A TASK"], costs)
}
