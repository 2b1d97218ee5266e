//! The tiers that have a kernel of their own, if they are installed.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use stockade_api::{Code, CreateSandbox, Error, LimitsRequest, Result, Tier};
use stockade_client::Client;

use super::WARM_POOL;
use super::measures::{run_true, works};
use super::report::Timing;
use super::samples::{Pair, Samples};
use crate::print;
use crate::scratch::{Server, delete_all, with_server};

/// These starts take tenths of a second, and a boot takes seconds.
const MAX_RUNS: u32 = 30;
const BOOTS: u32 = 11;
/// For the pool to refill, and the last sandbox to be cleared away.
const PAUSE: Duration = Duration::from_millis(700);

pub async fn measure(runs: u32) -> Result<Vec<Timing>> {
    let mut timings = Vec::new();
    for (pool, measure, target) in
        [(0, "gvisor, time to interactive, no pool", 1.5), (WARM_POOL, "the same, warm pool", 0.1)]
    {
        let Some(pair) = with_server(pool, async |server| gvisor(server, runs.min(MAX_RUNS)).await).await? else {
            break;
        };
        timings.push(Timing::at_most_times(measure, pair, "runsc run", target));
    }
    if let Some((pair, is_emulated)) = with_server(0, async |server| microvm(server, runs.min(BOOTS)).await).await? {
        let measure =
            format!("microvm{}, time to interactive by restore", if is_emulated { " (emulated)" } else { "" });
        timings.push(Timing::at_most_times(measure, pair, "by a boot", 0.2));
    }
    Ok(timings)
}

/// Makes one sandbox, which is not timed, and says whether it is emulated. Nothing if the tier is absent.
async fn try_tier(client: &Client, request: &CreateSandbox) -> Result<Option<bool>> {
    match client.create(request).await {
        Ok(sandbox) => delete_all(client).await.map(|()| Some(sandbox.emulated)),
        Err(error) if error.code == Code::Unsupported => {
            print::note(format_args!("not measured: {}; {}", error.message, error.hint));
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

async fn start(client: &Client, request: &CreateSandbox, samples: &mut Samples) -> Result<()> {
    tokio::time::sleep(PAUSE).await;
    let began = Instant::now();
    samples.add(began, usize::from(!run_true(client, client.create(request).await?.id.as_str()).await));
    delete_all(client).await
}

async fn gvisor(server: &Server, runs: u32) -> Result<Option<Pair>> {
    let (request, mut pair) = (CreateSandbox { tier: Some(Tier::Gvisor), ..CreateSandbox::default() }, Pair::default());
    if try_tier(&server.client, &request).await?.is_none() {
        return Ok(None);
    }
    let mut runsc = bare_runsc(&server.dir).map_err(|error| Error::data_io("write a bundle for runsc", &error))?;
    for _ in 0..runs {
        tokio::time::sleep(PAUSE).await;
        let began = Instant::now();
        if works(&mut runsc) {
            pair.baseline.add(began, 0);
        }
        start(&server.client, &request, &mut pair.stockade).await?;
    }
    Ok(Some(pair))
}

/// `/bin/true` on the host's `/usr`, with no cgroup and no network.
fn bare_runsc(dir: &Path) -> std::io::Result<Command> {
    let bundle = dir.join("bundle");
    let folders = ["/usr", "/bin", "/lib", "/lib64"].into_iter().filter(|it| Path::new(it).exists());
    let mounts: Vec<_> =
        folders.map(|it| json!({ "type": "bind", "source": it, "destination": it, "options": ["ro"] })).collect();
    let process = json!({ "args": ["/bin/true"], "cwd": "/" });
    fs::create_dir_all(bundle.join("root"))?;
    fs::write(
        bundle.join("config.json"),
        json!({ "ociVersion": "1.0.0", "root": { "path": "root" }, "mounts": mounts, "process": process }).to_string(),
    )?;
    let mut runsc = Command::new(super::peers::find(dir, "runsc").unwrap_or("runsc".into()));
    runsc
        .arg("--root")
        .arg(bundle.join("state"))
        .args(["--ignore-cgroups", "--network=none", "run", "--bundle"])
        .arg(bundle);
    runsc.arg(format!("bench-{}", std::process::id()));
    Ok(runsc)
}

/// A machine boots once for each size, so each round has a size of its own.
async fn microvm(server: &Server, runs: u32) -> Result<Option<(Pair, bool)>> {
    let sized = |memory_mib| CreateSandbox {
        tier: Some(Tier::Microvm),
        limits: Some(LimitsRequest { memory_mib, ..LimitsRequest::default() }),
        ..CreateSandbox::default()
    };
    let Some(is_emulated) = try_tier(&server.client, &sized(None)).await? else { return Ok(None) };
    let mut pair = Pair::default();
    for round in 1..=runs {
        let request = sized(Some(2048 + u64::from(round)));
        start(&server.client, &request, &mut pair.baseline).await?;
        start(&server.client, &request, &mut pair.stockade).await?;
    }
    Ok(Some((pair, is_emulated)))
}
