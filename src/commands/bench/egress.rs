//! What the way out costs. The same probe reaches a server on the host directly, and from a sandbox.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use stockade_api::{CreateSandbox, Error, ExecRequest, Result};

use super::samples::{Pair, Samples};
use super::{PROGRAM, with_this_program};
use crate::print;
use crate::scratch::{PINNED_NAME, Server, delete_all};

const CHUNK: usize = 256 * 1024;
const ROUNDS: usize = 3;
const TARGET: f64 = 0.5;

#[derive(Serialize)]
pub struct Throughput {
    pub mb_s: f64,
    pub direct_mb_s: f64,
    /// The median of the rounds' ratios.
    pub ratio: f64,
    pub target: f64,
    pub met: bool,
}

#[derive(Serialize, Deserialize)]
struct Probed {
    requests: Samples,
    mb_s: f64,
}

/// Gives requests on an open connection, and a download.
pub async fn measure(server: &Server, runs: u32, mib: u64) -> Result<(Pair, Throughput)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(Error::internal)?;
    let port = listener.local_addr().map_err(Error::internal)?.port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|connection| drop(respond(connection))));
    let (client, address) = (&server.client, format!("{PINNED_NAME}:{port}"));
    let id =
        with_this_program(client, &CreateSandbox { allow: Some(vec![address.clone()]), ..CreateSandbox::default() })
            .await?;
    let (runs, command) =
        (runs.div_ceil(ROUNDS as u32), format!("{PROGRAM} bench --probe {address} --transfer {mib}M --runs"));
    let request = ExecRequest {
        command: Some(format!("{command} {runs}")),
        max_output_bytes: Some(1 << 20),
        ..ExecRequest::default()
    };

    let (mut pair, mut rates) = (Pair::default(), Vec::new());
    for _ in 0..ROUNDS {
        let direct = probe(&format!("127.0.0.1:{port}"), runs, mib).map_err(Error::internal)?;
        let result = client.exec(&id, &request).await?;
        let ours: Probed = serde_json::from_str(&result.stdout).map_err(|_| Error::internal(&result.stderr))?;
        pair.baseline.extend(direct.requests);
        pair.stockade.extend(ours.requests);
        rates.push((ours.mb_s / direct.mb_s, ours.mb_s, direct.mb_s));
    }
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, mb_s, direct_mb_s) = rates[ROUNDS / 2];
    delete_all(client)
        .await
        .map(|()| (pair, Throughput { mb_s, direct_mb_s, ratio, target: TARGET, met: ratio >= TARGET }))
}

/// In the sandbox.
pub fn probe_and_print(address: &str, runs: u32, mib: u64) -> Result<()> {
    print::line(serde_json::to_string(&probe(address, runs, mib).map_err(Error::internal)?).map_err(Error::internal)?)
}

/// A request is a number of bytes, as a little-endian `u64`, and its reply is that many.
fn respond(mut connection: TcpStream) -> io::Result<()> {
    let (mut request, chunk) = ([0; 8], vec![1; CHUNK]);
    connection.set_nodelay(true)?;
    loop {
        connection.read_exact(&mut request)?;
        let bytes = u64::from_le_bytes(request) as usize;
        (0..bytes).step_by(CHUNK).try_for_each(|sent| connection.write_all(&chunk[..CHUNK.min(bytes - sent)]))?;
    }
}

fn probe(address: &str, runs: u32, mib: u64) -> io::Result<Probed> {
    let (mut connection, mut buffer, mut requests) = (TcpStream::connect(address)?, vec![0; CHUNK], Samples::default());
    let mut fetch = |bytes: usize| {
        connection.write_all(&(bytes as u64).to_le_bytes())?;
        (0..bytes).step_by(CHUNK).try_for_each(|got| connection.read_exact(&mut buffer[..CHUNK.min(bytes - got)]))
    };
    // The connection is open all the way only once something has come back.
    fetch(1)?;
    for _ in 0..runs {
        requests.add(Instant::now(), usize::from(fetch(100).is_err()));
    }
    let began = Instant::now();
    fetch((mib << 20) as usize)?;
    Ok(Probed { requests, mb_s: (mib << 20) as f64 / 1e6 / began.elapsed().as_secs_f64() })
}
