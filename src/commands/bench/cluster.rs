//! A cluster that is running, beside a single server. Only the sandboxes that this makes are deleted.

use std::path::Path;
use std::time::Instant;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use stockade_api::{CreateSandbox, Limits, LimitsRequest, Result, Sandbox};
use stockade_client::{Client, LocalServer};
use tokio::time::sleep;

use super::measures::{LONG_PAUSE, PAUSE, run_true};
use super::report::{Figure, Report, Timing};
use super::samples::{Pair, Samples};
use super::{Args, WARM_POOL};
use crate::connect;
use crate::scratch::with_server;

/// Times creates that each run a command. Gives the sandboxes, which are then deleted, and how many failed.
async fn start(
    client: &Client,
    request: &CreateSandbox,
    count: u32,
    samples: &mut Samples,
) -> Result<(Vec<Sandbox>, usize)> {
    let one = async |_| {
        let sandbox = client.create(request).await.ok()?;
        Some((run_true(client, sandbox.id.as_str()).await, sandbox))
    };
    sleep(if count == 1 { PAUSE } else { LONG_PAUSE }).await;
    let began = Instant::now();
    let (worked, made): (Vec<_>, Vec<_>) = join_all((0..count).map(one)).await.into_iter().flatten().unzip();
    let failures = count as usize - worked.into_iter().filter(|it| *it).count();
    samples.add(began, failures);
    let deleted: Vec<_> =
        stream::iter(&made).map(|it| client.delete(it.id.as_str())).buffer_unordered(16).collect().await;
    deleted.into_iter().collect::<Result<()>>().map(|()| (made, failures))
}

async fn exec(gateway: &Client, data_dir: &Path, key: Option<&str>, runs: u32) -> Result<Pair> {
    let worker =
        Client::local(LocalServer { data_dir: data_dir.into(), program: None, needs_variable: |_| false }, key)?;
    let (id, mut pair) = (worker.create(&CreateSandbox::default()).await?.id, Pair::default());
    sleep(LONG_PAUSE).await;
    for _ in 0..runs {
        for (samples, client) in [(&mut pair.baseline, &worker), (&mut pair.stockade, gateway)] {
            samples.add(Instant::now(), usize::from(!run_true(client, id.as_str()).await));
        }
    }
    worker.delete(id.as_str()).await.map(|()| pair)
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let Some(url) = &args.gateway else { return Ok(()) };
    let key = connect::variable("STOCKADE_API_KEY");
    let gateway = Client::remote(url, key.as_deref())?;
    if let Some(data_dir) = &args.worker {
        let pair = exec(&gateway, data_dir, key.as_deref(), args.runs).await?;
        report.timings.push(Timing::at_most_plus("exec through a gateway", pair, "on the worker's socket", 1.0));
    }
    // No pool has these limits.
    let limits = Some(LimitsRequest { pids: Some(Limits::default().pids - 1), ..LimitsRequest::default() });
    let (warm, cold) = (CreateSandbox::default(), CreateSandbox { limits, ..CreateSandbox::default() });
    with_server(WARM_POOL, async |single| {
        for (pool, request) in [("no pool", &cold), ("warm pool", &warm)] {
            let mut pair = Pair::default();
            for _ in 0..args.runs {
                start(&single.client, request, 1, &mut pair.baseline).await?;
                start(&gateway, request, 1, &mut pair.stockade).await?;
            }
            report.timings.push(Timing::at_most_times(
                format!("time to interactive in a cluster, {pool}"),
                pair,
                "a single server",
                2.0,
            ));
        }
        Ok(())
    })
    .await?;
    let (count, mut samples) = (3 * args.burst, Samples::default());
    let (made, failures) = start(&gateway, &warm, count, &mut samples).await?;
    let workers = std::collections::BTreeSet::from_iter(made.iter().map(|it| &it.worker)).len();
    let seconds = samples.summary().map_or(0.0, |it| it.p50_ms / 1000.0);
    let measure = format!("of {count} creates at once over {workers} workers, in {seconds:.1} s");
    report.figures.push(Figure::at_most(measure, failures as f64, "failed", 0.0, failures));
    Ok(())
}
