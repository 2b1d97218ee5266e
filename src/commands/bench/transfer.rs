//! How fast bulk passes through the server, and what that costs it in memory.

use std::io::{self, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use stockade_api::files::{RawPath, Read, Write};
use stockade_api::{CreateSandbox, Error, ExecEvent, ExecRequest, Result};

use crate::scratch::{Server, delete_all};

const CHUNK: usize = 256 * 1024;
const FILE: &str = "/tmp/bulk";
const ROUNDS: usize = 3;
const TARGET_MB_S: f64 = 400.0;
const TARGET_GROWTH_MIB: f64 = 32.0;

#[derive(Serialize)]
pub struct Transfers {
    pub mib: u64,
    pub loopback_mb_s: f64,
    /// A plain write of a new file on the host, which no upload can beat. No target depends on it.
    pub local_write_mb_s: f64,
    /// The lower of 400 and half of the loopback copy.
    pub target_mb_s: f64,
    pub rates: Vec<Rate>,
    /// The server's peak resident memory over all the transfers, less what it had before them.
    pub server_growth_mib: f64,
    pub target_growth_mib: f64,
    pub growth_met: bool,
}

#[derive(Serialize)]
pub struct Rate {
    pub measure: &'static str,
    /// The median of the rounds.
    pub mb_s: f64,
    pub met: bool,
}

pub async fn measure(server: &Server, mib: u64) -> Result<Transfers> {
    let (client, bytes) = (&server.client, mib << 20);
    let id = client.create(&CreateSandbox::default()).await?.id.to_string();
    let (files, path) = (client.files(&id), RawPath(FILE.into()));
    let chunk: Bytes = (0..CHUNK as u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let chunks = bytes as usize / CHUNK;

    let loopback = async || copy_over_loopback(&chunk, chunks).map_err(Error::internal);
    let local_write = async || write_locally(&chunk, chunks).map_err(Error::internal);
    let upload = async || {
        let content = stream::iter(std::iter::repeat_n(chunk.clone(), chunks).map(Ok));
        files.write(&Write { path: path.clone(), ..Write::default() }, content).await.map(|()| bytes)
    };
    let download = async || {
        let (mut reply, mut count) = (files.read(&Read { path: path.clone(), ..Read::default() }).await?, 0);
        while let Some(chunk) = reply.chunk().await? {
            count += chunk.len() as u64;
        }
        Ok(count)
    };
    let output = async || {
        let cat = ExecRequest { argv: Some(vec!["cat".into(), FILE.into()]), ..ExecRequest::default() };
        let (mut events, mut count) = (client.exec_stream(&id, &cat).await?, 0);
        loop {
            match events.next().await? {
                ExecEvent::Stdout(piece) => count += piece.into_bytes().len() as u64,
                ExecEvent::Exit(_) => return Ok(count),
                _ => {}
            }
        }
    };

    let local_write_mb_s = rate(bytes, local_write()).await?;
    let (before, mut rounds) = (memory_mib(server.pid, "VmRSS:")?, Vec::new());
    // So that no measure is charged with the writing back of another's file.
    let settle = async |first: &str| {
        let command = Some(format!("{first}; sync -f /tmp"));
        client.exec(&id, &ExecRequest { command, ..ExecRequest::default() }).await
    };
    for _ in 0..ROUNDS {
        let (copied, uploaded) = (rate(bytes, loopback()).await?, rate(bytes, upload()).await?);
        settle(":").await?;
        rounds.push([copied, uploaded, rate(bytes, download()).await?, rate(bytes, output()).await?]);
        settle(&format!("rm {FILE}")).await?;
    }
    let server_growth_mib = memory_mib(server.pid, "VmHWM:")? - before;
    delete_all(client).await?;

    let median = |which: usize| {
        let mut rates: Vec<f64> = rounds.iter().map(|round| round[which]).collect();
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    };
    let target_mb_s = TARGET_MB_S.min(median(0) / 2.0);
    let rates = ["file upload", "file download", "streamed output"].into_iter().zip(1..);
    Ok(Transfers {
        mib,
        loopback_mb_s: median(0),
        local_write_mb_s,
        target_mb_s,
        rates: rates
            .map(|(measure, which)| Rate { measure, mb_s: median(which), met: median(which) >= target_mb_s })
            .collect(),
        server_growth_mib,
        target_growth_mib: TARGET_GROWTH_MIB,
        growth_met: server_growth_mib < TARGET_GROWTH_MIB,
    })
}

/// In MB/s. `transfer` gives the bytes that it moved.
async fn rate(bytes: u64, transfer: impl Future<Output = Result<u64>>) -> Result<f64> {
    let began = Instant::now();
    match transfer.await? {
        moved if moved == bytes => Ok(bytes as f64 / 1e6 / began.elapsed().as_secs_f64()),
        moved => Err(Error::internal(format_args!("a transfer of {bytes} bytes moved {moved}"))),
    }
}

fn copy_over_loopback(chunk: &[u8], chunks: usize) -> io::Result<u64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut sender, (mut receiver, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    std::thread::scope(move |scope| {
        scope.spawn(move || (0..chunks).try_for_each(|_| sender.write_all(chunk)));
        let (mut buffer, mut total) = (vec![0; CHUNK], 0);
        while let count @ 1.. = receiver.read(&mut buffer)? {
            total += count as u64;
        }
        Ok(total)
    })
}

fn write_locally(chunk: &[u8], chunks: usize) -> io::Result<u64> {
    let mut file = tempfile::tempfile_in(crate::connect::data_dir().map_err(io::Error::other)?)?;
    (0..chunks).try_for_each(|_| file.write_all(chunk)).map(|()| (chunks * chunk.len()) as u64)
}

fn memory_mib(pid: u32, key: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).map_err(Error::internal)?;
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok());
    kib.map(|kib| kib / 1024.0).ok_or_else(|| Error::internal("cannot read the server's memory"))
}
