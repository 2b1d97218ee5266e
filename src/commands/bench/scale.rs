//! Many sandboxes: idle, arriving at once, busy, and stopped.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{CreateSandbox, ExecRequest, Result};
use stockade_client::Client;
use tokio::time::sleep;

use super::Args;
use super::host::Busy;
use super::measures::{LONG_PAUSE, become_interactive, run_true};
use super::memory::Reading;
use super::report::{Figure, Report, Timing};
use super::samples::{Pair, Samples};
use crate::scratch::{Server, delete_all};

const ROUNDS: usize = 3;
const MOMENTS: u32 = 10;
/// For each sandbox: disks are measured and written out for a while after a start.
const SETTLING: Duration = Duration::from_millis(45);
const WATCHING: Duration = Duration::from_millis(15);
/// Its loops end by themselves, and stay far below its limit of processes.
const NOISE: &str = "for n in 1 2 3 4; do timeout 300 sh -c 'while :; do :; done' & timeout 300 sh -c 'while :; do /bin/true; done' & done; wait";

async fn execs(client: &Client, id: &str, runs: u32) -> Samples {
    let mut samples = Samples::default();
    for _ in 0..runs {
        samples.add(Instant::now(), usize::from(!run_true(client, id).await));
    }
    samples
}

/// `runs` at a time, over that long. Two measures that cannot alternate must not each catch one moment of a host whose speed drifts.
async fn spread_execs(client: &Client, id: &str, runs: u32, time: Duration) -> Samples {
    let mut samples = Samples::default();
    for _ in 0..MOMENTS {
        for _ in 0..runs {
            samples.add(Instant::now(), usize::from(!run_true(client, id).await));
        }
        sleep(time / MOMENTS).await;
    }
    samples
}

fn watching(sandboxes: u32) -> Duration {
    LONG_PAUSE.max(sandboxes * WATCHING)
}

async fn watch_processors(sandboxes: u32) -> f64 {
    let busy = Busy::begin();
    sleep(watching(sandboxes)).await;
    busy.percent_of_a_core()
}

/// Of the server, and of each sandbox's first process, which is all that runs in an idle one.
fn own_cpu_s(server: &Server) -> f64 {
    let number = |pid: &str, file: &str, index: usize| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        text.rsplit(") ").next()?.split(' ').nth(index)?.parse::<f64>().ok()
    };
    let agents = fs::read_dir(server.dir.join("sandboxes")).into_iter().flatten().flatten();
    let of_agent = |dir: fs::DirEntry| {
        number(fs::read_link(dir.path().join("init")).ok()?.to_str()?.split(' ').next()?, "schedstat", 0)
    };
    let ticks: f64 = [11, 12].into_iter().filter_map(|index| number(&server.pid.to_string(), "stat", index)).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64 + agents.filter_map(of_agent).sum::<f64>() / 1e9
}

/// Each has run one command. What all sandboxes share is loaded for the first, which is not counted.
pub async fn idle(
    server @ Server { client, .. }: &Server,
    &Args { alive, runs, .. }: &Args,
    report: &mut Report,
) -> Result<()> {
    let first = client.create(&CreateSandbox::default()).await?;
    let mut pair =
        Pair { baseline: spread_execs(client, first.id.as_str(), runs, watching(alive)).await, ..Pair::default() };
    let (before, mut failures) = (Reading::take().await?, 0);
    let quiet = watch_processors(alive).await;
    for _ in 0..alive {
        failures += become_interactive(client, 1).await;
    }
    sleep(alive * SETTLING).await;
    let mib_each = Reading::take().await?.kib_used_since(&before) / 1024.0 / f64::from(alive);
    let (own_s, began) = (own_cpu_s(server), Instant::now());
    let percent = (watch_processors(alive).await - quiet).max(0.0);
    let watched_s = began.elapsed().as_secs_f64();
    let own_percent = 100.0 * (own_cpu_s(server) - own_s) / watched_s;
    pair.stockade = spread_execs(client, first.id.as_str(), runs, watching(alive)).await;

    report.figures.extend([
        Figure::at_most(format!("host memory for each of {alive} idle sandboxes"), mib_each, "MiB", 3.0, failures),
        Figure::at_most("CPU of the server and all of those", own_percent, "% of a core", 2.0, failures),
        Figure::at_most("the rise in the whole host's CPU use", percent, "% of a core", 2.0, failures),
    ]);
    report.timings.push(Timing::at_most_times(format!("exec beside {alive} idle sandboxes"), pair, "alone", 1.5));
    Ok(())
}

pub async fn crowd(client: &Client, &Args { burst, runs, .. }: &Args, report: &mut Report) -> Result<()> {
    let (id, neighbour) =
        (client.create(&CreateSandbox::default()).await?.id, client.create(&CreateSandbox::default()).await?.id);
    sleep(LONG_PAUSE).await;
    let baseline = execs(client, id.as_str(), 5 * runs).await;
    let noise = ExecRequest { command: Some(NOISE.into()), detach: Some(true), ..ExecRequest::default() };
    client.exec_detached(neighbour.as_str(), &noise).await?;
    sleep(LONG_PAUSE).await;
    let pair = Pair { stockade: execs(client, id.as_str(), 5 * runs).await, baseline };
    report.timings.push(Timing::tail("exec beside a neighbour that spins and forks", pair, "quiet", (5.0, 20.0)));

    let mut pair = Pair::default();
    for _ in 0..ROUNDS {
        for (samples, count) in [(&mut pair.baseline, burst), (&mut pair.stockade, 10 * burst)] {
            delete_all(client).await?;
            sleep(LONG_PAUSE + count * Duration::from_millis(2)).await;
            samples.add(Instant::now(), become_interactive(client, count).await);
        }
    }
    let measure = format!("{} creates at once, until the last", 10 * burst);
    report.timings.push(Timing::at_most_times(measure, pair, "a tenth as many", 15.0));
    Ok(())
}

/// Listing and start-up, with all of them and with a tenth.
pub async fn stopped(server: &Server, count: u32) -> Result<[Timing; 2]> {
    let (client, mut listing, mut starting) = (&server.client, Pair::default(), Pair::default());
    let add = async |_| client.change_state(client.create(&CreateSandbox::default()).await?.id.as_str(), "stop").await;
    let sides = [
        (&mut listing.baseline, &mut starting.baseline, 0..count / 10),
        (&mut listing.stockade, &mut starting.stockade, count / 10..count),
    ];
    for (listing, starting, numbers) in sides {
        let total = numbers.end as usize;
        stream::iter(numbers).map(add).buffer_unordered(16).try_for_each(async |_| Ok(())).await?;
        for _ in 0..ROUNDS {
            starting.add(server.restart().await?, 0);
            sleep(LONG_PAUSE).await;
            listing.add(Instant::now(), usize::from(client.list().await?.len() != total));
        }
    }
    let growth = f64::from(count) / f64::from(count / 10);
    Ok([
        Timing::at_most_times(format!("listing {count} stopped sandboxes"), listing, "a tenth as many", growth),
        Timing::at_most_times("the server's start with those", starting, "a tenth as many", growth),
    ])
}
