//! Many sandboxes: idle, arriving at once, busy, and stopped.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{CreateSandbox, ExecRequest, Result};
use stockade_client::Client;
use tokio::time::sleep;

use super::Args;
use super::host::{Busy, Bystanders, cpu_seconds};
use super::measures::{LONG_PAUSE, MOMENTS, PAUSE, become_interactive, run_true};
use super::memory::Reading;
use super::report::{Figure, Report, Timing};
use super::samples::{Pair, Samples};
use crate::scratch::{Server, delete_all};

const ROUNDS: usize = 3;
const STOPPED_ROUNDS: usize = 11;
/// For each sandbox: disks are measured and written out for a while after a start.
const SETTLING: Duration = Duration::from_millis(45);
/// For a thousand, two whole rounds of the server's metering, and one of the kernel's writing back.
const WATCHING: Duration = Duration::from_millis(30);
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

/// The percent of a core that is used by the whole host, without the `bystanders` and with them.
async fn watch_processors(sandboxes: u32, bystanders: &Bystanders) -> [f64; 2] {
    let (theirs_before, busy, began) = (bystanders.seconds(), Busy::begin(), Instant::now());
    sleep(watching(sandboxes)).await;
    let since = |(pid, now): (u32, f64)| Some((now - theirs_before.get(&pid)?).max(0.0));
    let (all, theirs) = (busy.seconds(), bystanders.seconds().into_iter().filter_map(since).sum::<f64>());
    [all - theirs, all].map(|seconds| 100.0 * seconds / began.elapsed().as_secs_f64())
}

/// Of the server, and of each sandbox's first process, which is all that runs in an idle one.
fn own_cpu_s(server: &Server) -> f64 {
    let first_word = |text: &str| text.split(' ').next().map(String::from);
    let of_agent = |dir: fs::DirEntry| {
        let pid = first_word(fs::read_link(dir.path().join("init")).ok()?.to_str()?)?;
        first_word(&fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?)?.parse::<f64>().ok()
    };
    let agents = fs::read_dir(server.dir.join("sandboxes")).into_iter().flatten().flatten();
    cpu_seconds(server.pid).unwrap_or(0.0) + agents.filter_map(of_agent).sum::<f64>() / 1e9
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
    let bystanders = Bystanders::find();
    let [quiet, all_quiet] = watch_processors(alive, &bystanders).await;
    for _ in 0..alive {
        failures += become_interactive(client, 1).await;
    }
    sleep(alive * SETTLING).await;
    let mib_each = Reading::take().await?.kib_used_since(&before) / 1024.0 / f64::from(alive);
    let (own_s, began) = (own_cpu_s(server), Instant::now());
    let [loaded, all_loaded] = watch_processors(alive, &bystanders).await;
    let watched_s = began.elapsed().as_secs_f64();
    let own_percent = 100.0 * (own_cpu_s(server) - own_s) / watched_s;
    pair.stockade = spread_execs(client, first.id.as_str(), runs, watching(alive)).await;

    let whole_rise = (all_loaded - all_quiet).max(0.0);
    let rise = format!("the rise in the host's CPU use, without other programs' (with theirs, {whole_rise:.2}%)");
    report.figures.extend([
        Figure::at_most(format!("host memory for each of {alive} idle sandboxes"), mib_each, "MiB", 3.0, failures),
        Figure::at_most("CPU of the server and all of those", own_percent, "% of a core", 2.0, failures),
        Figure::at_most(rise, (loaded - quiet).max(0.0), "% of a core", 2.0, failures),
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

/// Listing and start-up, on a server with all of them and on one with a tenth, in turn.
pub async fn stopped(few: &Server, many: &Server, count: u32) -> Result<[Timing; 2]> {
    let (mut listing, mut starting) = (Pair::default(), Pair::default());
    let mut sides = [
        (many, count, &mut listing.stockade, &mut starting.stockade),
        (few, count / 10, &mut listing.baseline, &mut starting.baseline),
    ];
    for (Server { client, .. }, total, ..) in &sides {
        let add =
            async |_| client.change_state(client.create(&CreateSandbox::default()).await?.id.as_str(), "stop").await;
        stream::iter(0..*total).map(add).buffer_unordered(16).try_for_each(async |_| Ok(())).await?;
    }
    // A few take no time to settle, and their figures say little.
    let pause = (count * Duration::from_micros(200)).max(PAUSE);
    for _ in 0..STOPPED_ROUNDS {
        for (server, total, listing, starting) in &mut sides {
            starting.add(server.restart().await?, 0);
            sleep(pause).await;
            listing.add(Instant::now(), usize::from(server.client.list().await?.len() != *total as usize));
        }
    }
    let growth = f64::from(count) / f64::from(count / 10);
    Ok([
        Timing::at_most_times(format!("listing {count} stopped sandboxes"), listing, "a tenth as many", growth),
        Timing::at_most_times("the server's start with those", starting, "a tenth as many", growth),
    ])
}
