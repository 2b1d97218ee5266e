//! The timed measures.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use stockade_api::{CreateSandbox, ExecRequest, Result};
use stockade_client::Client;
use tokio::time::sleep;

use super::samples::{Pair, Samples};
use crate::scratch::delete_all;

/// Before each start, so that neither side is timed during the other's clean-up, or a pool's refill.
pub const PAUSE: Duration = Duration::from_millis(30);
/// Between larger pieces of work, after which the kernel goes on freeing namespaces for a while.
pub const LONG_PAUSE: Duration = Duration::from_millis(500);
const BURSTS: usize = 5;
/// A hundred execs take a third of a second, and a host's speed drifts. So they are repeated at so many moments.
pub const MOMENTS: u32 = 10;

pub const BWRAP: &[&str] = &["bwrap", "--unshare-all", "--ro-bind", "/", "/", "/bin/true"];
const TRUE: &[&str] = &["/bin/true"];

pub fn has_bwrap() -> bool {
    run_bwrap() == 0
}

/// Starts `count` copies, waits for all, and gives the number that failed.
pub fn run_locally(argv: &[&str], count: u32) -> usize {
    let spawn = |_| Command::new(argv[0]).args(&argv[1..]).env_clear().stderr(Stdio::null()).spawn().ok();
    let children: Vec<Option<Child>> = (0..count).map(spawn).collect();
    let statuses = children.into_iter().map(|child| child?.wait().ok());
    statuses.filter(|status| !status.is_some_and(|status| status.success())).count()
}

pub async fn run_true(client: &Client, sandbox: &str) -> bool {
    let request = ExecRequest { argv: Some(vec![TRUE[0].into()]), ..ExecRequest::default() };
    client.exec(sandbox, &request).await.is_ok_and(|result| result.outcome.exit_code == 0)
}

/// Creates `count` sandboxes at once, runs `true` in each, and gives the number that failed.
pub async fn become_interactive(client: &Client, count: u32) -> usize {
    let one = async |_| match client.create(&CreateSandbox::default()).await {
        Ok(sandbox) => run_true(client, sandbox.id.as_str()).await,
        Err(_) => false,
    };
    join_all((0..count).map(one)).await.into_iter().filter(|worked| !worked).count()
}

pub async fn time_to_interactive(client: &Client, runs: u32, has_bwrap: bool) -> Result<Pair> {
    starts(client, runs as usize, 1, PAUSE, has_bwrap).await
}

pub async fn burst(client: &Client, at_once: u32, has_bwrap: bool) -> Result<Pair> {
    starts(client, BURSTS, at_once, LONG_PAUSE, has_bwrap).await
}

async fn starts(client: &Client, rounds: usize, at_once: u32, pause: Duration, has_bwrap: bool) -> Result<Pair> {
    let mut pair = Pair::default();
    for _ in 0..rounds {
        if has_bwrap {
            sleep(pause).await;
            pair.baseline.add(Instant::now(), run_locally(BWRAP, at_once));
        }
        sleep(pause).await;
        pair.stockade.add(Instant::now(), become_interactive(client, at_once).await);
        delete_all(client).await?;
    }
    Ok(pair)
}

pub async fn exec(client: &Client, runs: u32) -> Result<Pair> {
    let (sandbox, mut pair) = (client.create(&CreateSandbox::default()).await?, Pair::default());
    for _ in 0..MOMENTS {
        sleep(runs * PAUSE).await;
        for _ in 0..runs {
            pair.baseline.add(Instant::now(), run_locally(TRUE, 1));
            pair.stockade.add(Instant::now(), usize::from(!run_true(client, sandbox.id.as_str()).await));
        }
    }
    delete_all(client).await?;
    Ok(pair)
}

pub fn works(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|it| it.success())
}

/// What the other side has left unwritten is flushed first.
pub fn time(samples: &mut Samples, command: &mut Command) {
    rustix::fs::sync();
    samples.add(Instant::now(), usize::from(!works(command)));
}

/// Gives 1 if it failed.
pub fn run_bwrap() -> usize {
    run_locally(BWRAP, 1)
}
