//! A small HTTP client and its server, with or without TLS. The path of a request is how many bytes its reply has.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned, crypto,
};

use super::samples::Samples;
use crate::scratch::PINNED_NAME;

const CHUNK: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Probed {
    pub requests: Samples,
    pub mb_s: f64,
}

/// Serves one connection at a time on loopback, for the rest of this process. Gives its port.
pub fn serve(tls: Option<Arc<ServerConfig>>) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let take = move |connection: TcpStream| {
        connection.set_nodelay(true)?;
        match tls.clone() {
            Some(tls) => respond(StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, connection)),
            None => respond(connection),
        }
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|connection| drop(take(connection))));
    Ok(port)
}

/// With `trusted`, which is PEM, it speaks TLS.
pub fn probe(address: &str, trusted: Option<&[u8]>, runs: u32, mib: u64) -> io::Result<Probed> {
    let connection = TcpStream::connect(address)?;
    let Some(trusted) = trusted else { return measure(connection, runs, mib) };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted).flatten());
    let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let tls = ClientConnection::new(config.into(), PINNED_NAME.try_into().map_err(io::Error::other)?);
    measure(StreamOwned::new(tls.map_err(io::Error::other)?, connection), runs, mib)
}

/// The first line of a request or a reply.
fn read_head(connection: &mut impl BufRead) -> io::Result<String> {
    let mut lines = connection.lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    lines.find(|line| line.as_ref().map_or(true, String::is_empty)).transpose().map(|_| first)
}

fn respond(connection: impl Read + Write) -> io::Result<()> {
    let (mut connection, chunk) = (BufReader::new(connection), vec![1; CHUNK]);
    loop {
        let request = read_head(&mut connection)?;
        let bytes: usize = request.split([' ', '/']).nth(2).unwrap_or_default().parse().map_err(io::Error::other)?;
        let (head, out) = (format!("HTTP/1.1 200 OK\r\nContent-Length: {bytes}\r\n\r\n"), connection.get_mut());
        out.write_all(&[head.as_bytes(), &chunk[..CHUNK.min(bytes)]].concat())?;
        (CHUNK..bytes).step_by(CHUNK).try_for_each(|sent| out.write_all(&chunk[..CHUNK.min(bytes - sent)]))?;
        out.flush()?;
    }
}

fn measure(connection: impl Read + Write, runs: u32, mib: u64) -> io::Result<Probed> {
    let (mut connection, mut buffer, mut requests) = (BufReader::new(connection), vec![0; CHUNK], Samples::default());
    let mut fetch = |bytes: usize| {
        connection.get_mut().write_all(format!("GET /{bytes} HTTP/1.1\r\nHost: {PINNED_NAME}\r\n\r\n").as_bytes())?;
        match read_head(&mut connection)? {
            status if status.ends_with("200 OK") => {}
            status => return Err(io::Error::other(status)),
        }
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
