//! Time to interactive through E2B's Python SDK, if `python3` has it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use stockade_api::Result;
use tokio::time::sleep;

use super::measures::{BWRAP, LONG_PAUSE, PAUSE, run_locally};
use super::samples::Pair;
use crate::scratch::{Server, delete_all};

const BURSTS: u32 = 3;

pub fn has_sdk() -> bool {
    super::measures::works(Command::new("python3").args(["-c", "import e2b"]))
}

/// One at a time, and `burst` at once.
pub async fn measure(server: &Server, runs: u32, burst: u32, has_bwrap: bool) -> Result<[Pair; 2]> {
    let url = format!("http://{}", server.address);
    let mut python = Command::new("python3")
        .args(["-c", include_str!("starts.py")])
        .envs(["E2B_API_URL", "E2B_SANDBOX_URL"].map(|name| (name, &url)))
        .envs([("E2B_DOMAIN", "localhost"), ("E2B_DEBUG", "false"), ("no_proxy", "*"), ("NO_PROXY", "*")])
        .env("E2B_API_KEY", server.key.replace("stk_", "e2b_"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(stockade_api::Error::internal)?;
    let (mut input, mut output) = (python.stdin.take(), python.stdout.take().map(|it| BufReader::new(it).lines()));
    let mut failures_of = move |count: u32| {
        let mut ask =
            || writeln!(input.as_mut()?, "{count}").ok().and_then(|()| output.as_mut()?.next()?.ok()?.parse().ok());
        ask().unwrap_or(count as usize)
    };
    failures_of(0);
    let mut pairs = [Pair::default(), Pair::default()];
    for (pair, (rounds, at_once, pause)) in pairs.iter_mut().zip([(runs, 1, PAUSE), (BURSTS, burst, LONG_PAUSE)]) {
        for _ in 0..rounds {
            if has_bwrap {
                sleep(pause).await;
                pair.baseline.add(Instant::now(), run_locally(BWRAP, at_once));
            }
            sleep(pause).await;
            pair.stockade.add(Instant::now(), failures_of(at_once));
            delete_all(&server.client).await?;
        }
    }
    drop(failures_of);
    python.wait().map(|_| pairs).map_err(stockade_api::Error::internal)
}
