//! What the audit log and the meters cost a command, and how fast a log verifies.
//!
//! No flag turns evidence off, so the first is measured against another build.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use stockade_api::{AuditQuery, CreateSandbox, Error, Result};
use stockade_evidence::{Chain, Head, Signer};

use super::measures::{run_true, time};
use super::samples::Pair;
use crate::scratch::Server;

const VERIFICATIONS: usize = 3;
const EXECS_PER_RUN: u32 = 10;
const CHECKPOINT_EVERY: usize = 1000;
/// The verifier fails if it needs more.
pub const VERIFIER_MIB: u64 = 16;

/// An exec on this server, and on that of another build.
pub async fn overhead(server: &Server, other: &Server, runs: u32) -> Result<Pair> {
    let (request, mut pair) = (CreateSandbox::default(), Pair::default());
    let (ours, theirs) = (server.client.create(&request).await?.id, other.client.create(&request).await?.id);
    for _ in 0..runs * EXECS_PER_RUN {
        pair.baseline.add(Instant::now(), usize::from(!run_true(&other.client, theirs.as_str()).await));
        pair.stockade.add(Instant::now(), usize::from(!run_true(&server.client, ours.as_str()).await));
    }
    Ok(pair)
}

/// On a log of so many records, which repeats those that the server has.
pub async fn verify(server: &Server, count: u64) -> Result<Pair> {
    let id = server.client.create(&CreateSandbox::default()).await?.id;
    for _ in 0..EXECS_PER_RUN {
        run_true(&server.client, id.as_str()).await;
    }
    let (mut records, mut events) = (server.client.audit(&AuditQuery::default()).await?, Vec::new());
    while let Some(record) = records.line().await? {
        events.push(serde_json::to_string(&record.event).map_err(Error::internal)?);
    }
    let (signer, [log, key]) = (Signer::new(&[1; 32])?, ["log", "key"].map(|name| server.dir.join(name)));
    let write = || {
        let (mut file, head) = (File::create(&log)?, Head { seq: 0, hash: "0".repeat(64) });
        let mut chain = Chain { head, signer: &signer, lines: Vec::new() };
        chain.start();
        for (number, event) in (1..).zip(events.iter().cycle().take(count as usize)) {
            chain.record(event);
            if number % CHECKPOINT_EVERY == 0 {
                chain.checkpoint();
                file.write_all(&std::mem::take(&mut chain.lines))?;
            }
        }
        chain.end(0);
        file.write_all(&chain.lines).and_then(|()| fs::write(&key, signer.public().to_pem()))
    };
    write().map_err(|error| Error::data_io("write the log to verify", &error))?;
    let (script, mut pair) =
        (format!(r#"ulimit -d {}; exec "$0" audit verify "$1" --key "$2""#, VERIFIER_MIB << 10), Pair::default());
    for _ in 0..VERIFICATIONS {
        time(&mut pair.baseline, Command::new("sha256sum").arg(&log));
        time(
            &mut pair.stockade,
            Command::new("sh").args(["-ec", &script]).args([&crate::connect::this_program()?, &log, &key]),
        );
    }
    Ok(pair)
}
