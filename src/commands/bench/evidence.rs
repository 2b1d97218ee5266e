//! What the audit log and the meters cost a command, and how fast a log verifies.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use stockade_api::{AuditQuery, CreateSandbox, Error, Result};
use stockade_evidence::{Chain, Head, Signer};

use super::measures::{run_true, time};
use super::samples::Pair;
use crate::scratch::Server;

const VERIFICATIONS: usize = 3;
const CHECKPOINT_EVERY: usize = 1000;
/// The verifier fails if it needs more.
pub const VERIFIER_MIB: u64 = 16;

/// Each round trip, and the same less what the server says that it spent on evidence.
pub async fn overhead(server: &Server, runs: u32) -> Result<Pair> {
    let (sandbox, mut pair) = (server.client.create(&CreateSandbox::default()).await?, Pair::default());
    let mut before = spent(server)?;
    for _ in 0..runs {
        let began = Instant::now();
        let (failures, took) = (usize::from(!run_true(&server.client, sandbox.id.as_str()).await), began.elapsed());
        let after = spent(server)?;
        pair.stockade.push(took, failures);
        pair.baseline.push(took.saturating_sub(after - std::mem::replace(&mut before, after)), 0);
    }
    Ok(pair)
}

fn spent(server: &Server) -> Result<Duration> {
    let (mut stream, mut reply) = (TcpStream::connect(server.address).map_err(Error::internal)?, String::new());
    let request = format!("GET /metrics HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", server.key);
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).map_err(Error::internal)?;
    let seconds = reply.lines().find_map(|line| line.strip_prefix("stockade_evidence_seconds_total ")?.parse().ok());
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| Error::internal("the server's metrics lack its time for evidence"))
}

/// On a log of so many records, which repeats those that the server has.
pub async fn verify(server: &Server, count: u64) -> Result<Pair> {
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
