//! What a preview adds to a request. The same small HTTP server answers on the host and in a sandbox.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use stockade_api::{CreateSandbox, Error, ExecRequest, Result, UrlRequest};

use super::samples::Pair;
use super::{PROGRAM, with_this_program};
use crate::scratch::{Server, delete_all};

const PORT: u16 = 8000;

/// Answers every request with an empty page, for ever.
pub fn respond(listener: &TcpListener) {
    for mut connection in listener.incoming().flatten().map(BufReader::new) {
        std::thread::spawn(move || {
            while read_head(&mut connection).is_ok()
                && connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").is_ok()
            {}
        });
    }
}

/// In the sandbox.
pub fn respond_on_port() -> Result<()> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).map(|listener| respond(&listener)).map_err(Error::internal)
}

/// Over one kept connection, and with a new one for each request.
pub async fn measure(server: &Server, runs: u32) -> Result<[Pair; 2]> {
    let client = &server.client;
    let id = with_this_program(client, &CreateSandbox::default()).await?;
    let argv = Some([PROGRAM, "bench", "--respond"].map(String::from).into());
    client.exec_detached(&id, &ExecRequest { argv, detach: Some(true), ..ExecRequest::default() }).await?;
    drop(client.connect(&id, PORT).await?);

    let url = client.signed_url(&id, PORT, UrlRequest::default()).await?.url;
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap_or_default();
    let request = format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let pairs = alternate(server.address, &request, runs).map_err(Error::internal)?;
    delete_all(client).await.map(|()| pairs)
}

fn alternate(through: SocketAddr, request: &str, runs: u32) -> io::Result<[Pair; 2]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let direct = listener.local_addr()?;
    std::thread::spawn(move || respond(&listener));
    let dial = |address| TcpStream::connect(address).map(BufReader::new);
    let failures = |connection: &mut BufReader<TcpStream>| {
        let status = connection.get_mut().write_all(request.as_bytes()).and_then(|()| read_head(connection));
        usize::from(!status.is_ok_and(|line| line.starts_with("HTTP/1.1 200")))
    };
    let (mut kept, mut new) = (Pair::default(), Pair::default());
    let (mut kept_direct, mut kept_through) = (dial(direct)?, dial(through)?);
    for _ in 0..runs {
        kept.baseline.add(Instant::now(), failures(&mut kept_direct));
        kept.stockade.add(Instant::now(), failures(&mut kept_through));
    }
    for _ in 0..runs {
        new.baseline.add(Instant::now(), failures(&mut dial(direct)?));
        new.stockade.add(Instant::now(), failures(&mut dial(through)?));
    }
    Ok([kept, new])
}

/// Gives its first line.
fn read_head(connection: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if connection.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head.lines().next().unwrap_or_default().into())
}
