//! What each group measures, and its targets.

use stockade_api::Result;

use super::egress::Way;
use super::fixtures::Fixtures;
use super::report::{Report, Timing};
use super::{Args, WARM_POOL, counter, e2b, egress, evidence, images, isolates, keeping, measures, preview, scale};
use super::{stages, tasks, tiers, transfer, work};
use crate::print;
use crate::scratch::{Server, with_server, with_server_of};

/// In the order in which they run. Memory goes first: the kernel frees what deleted sandboxes held only some time later.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Group {
    Idle,
    Starts,
    Network,
    Images,
    Copies,
    Evidence,
    Tiers,
    Stages,
    Tasks,
    Work,
    Scale,
    Stopped,
    Cluster,
}

impl Group {
    pub async fn measure(self, args: &Args, has_bwrap: bool, report: &mut Report) -> Result<()> {
        match self {
            Self::Idle => with_server(0, async |server| scale::idle(server, args, report).await).await?,
            Self::Starts => report.timings.extend(starts(args, has_bwrap).await?),
            Self::Network => with_server(0, async |server| network(server, args, report).await).await?,
            Self::Images => report.timings.extend(with_server(0, async |server| of_images(server, args).await).await?),
            Self::Copies => with_server(0, async |server| copies(server, args, has_bwrap, report).await).await?,
            Self::Evidence => report.timings.extend(of_evidence(args).await?),
            Self::Tiers => {
                report.timings.extend(with_server(0, async |it| isolates::measure(&it.client, args.runs).await).await?);
                report.timings.extend(tiers::measure(args.runs).await?);
                report.counters = with_server(0, counter::measure).await?;
            }
            Self::Stages | Self::Tasks => {
                let measure = async |server: &Server| {
                    let Some(fixtures) = Fixtures::serve(&server.dir).await else { return Ok(()) };
                    match self {
                        Self::Stages => report.stages = stages::measure(server, &fixtures, args).await?,
                        _ => report.tasks = tasks::measure(server, &fixtures, args.runs).await?,
                    }
                    Ok(())
                };
                with_server(WARM_POOL, measure).await?;
            }
            Self::Work => {
                report.timings.extend(with_server(0, async |server| work::measure(server, args).await).await?)
            }
            Self::Scale => with_server(0, async |server| scale::crowd(&server.client, args, report).await).await?,
            Self::Cluster => super::cluster::measure(args, report).await?,
            Self::Stopped => {
                let both = async |few: &Server| {
                    with_server(0, async |many| scale::stopped(few, many, args.stopped).await).await
                };
                report.timings.extend(with_server(0, both).await?)
            }
        }
        Ok(())
    }
}

async fn starts(&Args { runs, burst, .. }: &Args, has_bwrap: bool) -> Result<Vec<Timing>> {
    let (cold, exec, at_once) = with_server(0, async |Server { client, .. }| {
        let (cold, exec) =
            (measures::time_to_interactive(client, runs, has_bwrap).await?, measures::exec(client, runs).await?);
        Ok((cold, exec, measures::burst(client, burst, has_bwrap).await?))
    })
    .await?;
    let warm =
        with_server(WARM_POOL, async |it| measures::time_to_interactive(&it.client, runs, has_bwrap).await).await?;
    let mut timings = vec![
        Timing::at_most_times("time to interactive, no pool", cold, "bwrap", 3.0),
        Timing::at_most_times("time to interactive, warm pool", warm, "bwrap", 1.0),
        Timing::at_most_plus("exec round trip", exec, "local spawn", 1.5),
        Timing::at_most_times(format!("{burst} creates at once, until the last"), at_once, "bwrap", 3.0),
    ];
    if e2b::has_sdk() {
        let [one, many] = with_server(0, async |server| e2b::measure(server, runs, burst, has_bwrap).await).await?;
        timings.push(Timing::at_most_times("time to interactive, E2B's Python SDK", one, "bwrap", 10.0));
        timings.push(Timing::at_most_times(format!("{burst} of those at once"), many, "bwrap", 10.0));
    } else {
        print::note("`python3` lacks the package `e2b`, so that SDK is not measured");
    }
    Ok(timings)
}

async fn network(server: &Server, &Args { runs, transfer: mib, .. }: &Args, report: &mut Report) -> Result<()> {
    let [kept, new] = preview::measure(server, runs).await?;
    let (outbound, through) = egress::measure(server, Way::Through, runs, mib).await?;
    report.transfers = Some(transfer::measure(server, mib).await?);
    let (inspected, ended) = egress::measure(server, Way::Inspected, runs, mib).await?;
    report.egress = vec![through, ended];
    report.timings.extend([
        Timing::at_most_plus("preview request, kept connection", kept, "direct", 1.0),
        Timing::at_most_plus("preview request, new connection", new, "direct", 1.0),
        Timing::at_most_plus("outbound request, passed through", outbound, "direct", 0.5),
        Timing::at_most_plus("outbound request, inspected", inspected, "direct", 0.5),
    ]);
    Ok(())
}

async fn of_images(server: &Server, args: &Args) -> Result<[Timing; 3]> {
    let mib = 2 * args.transfer;
    let [import, rebuild, large] = images::measure(server, args.runs, mib).await?;
    Ok([
        Timing::at_most_times(format!("import of a {} MiB image", mib / 10), import, "podman load", 1.0),
        Timing::at_most_times("unchanged rebuild", rebuild, "buildah", 0.2),
        Timing::at_most_times(format!("time to interactive, {mib} MiB image"), large, "small image", 1.2),
    ])
}

async fn copies(server: &Server, args: &Args, has_bwrap: bool, report: &mut Report) -> Result<()> {
    let (fork_files, workspace_files) = (args.scaled(20_000), args.scaled(50_000));
    let [paused, stopped] = keeping::resume(&server.client, args.runs, has_bwrap).await?;
    let ([fork, scattered], space) = keeping::fork(server, fork_files).await?;
    let [diff, again] = keeping::workspace(server, workspace_files).await?;
    report.fork_space = Some(space);
    report.timings.extend([
        Timing::at_most_times("first command after a pause", paused, "bwrap", 1.0),
        Timing::at_most_times("first command after a stop", stopped, "bwrap", 4.0),
        Timing::at_most_times(format!("fork of {fork_files} files"), fork, "cp -a", 0.1),
        Timing::at_most_times("the same after scattered edits", scattered, "cp -a", 0.33),
        Timing::at_most_times(format!("diff of 10 edits in {workspace_files} files"), diff, "git status", 2.0),
        Timing::at_most_times("create from that workspace again", again, "git status", 3.0),
    ]);
    Ok(())
}

async fn of_evidence(args: &Args) -> Result<Vec<Timing>> {
    let records = args.scaled(1_000_000);
    let verified = with_server(0, async |server| evidence::verify(server, records).await).await?;
    let measure = format!("verifying {records} records in {} MiB", evidence::VERIFIER_MIB);
    let mut timings = vec![Timing::at_most_times(measure, verified, "sha256sum", 10.0)];
    if let Some(program) = &args.against {
        let both = async |ours: &Server| {
            with_server_of(program, 0, async |theirs| evidence::overhead(ours, theirs, args.runs).await).await
        };
        timings.push(Timing::at_most_times("exec round trip", with_server(0, both).await?, "on the other build", 1.1));
    }
    Ok(timings)
}
