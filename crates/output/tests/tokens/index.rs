//! A package index on loopback, behind a link of limited speed.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_REQUESTS: usize = 200;

/// Serves a folder of wheels, and gives the index's URL.
pub fn serve(wheels: PathBuf, bytes_per_s: u32) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/simple/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().take(MAX_REQUESTS).try_for_each(|client| answer(client?, &wheels, bytes_per_s)).unwrap();
    });
    url
}

fn answer(mut client: TcpStream, wheels: &Path, bytes_per_s: u32) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let name = head[0].split(' ').nth(1).unwrap().trim_end_matches('/').rsplit('/').next().unwrap();
    let (kind, body) = if name.ends_with(".whl") {
        ("application/octet-stream", std::fs::read(wheels.join(name))?)
    } else {
        let prefix = format!("{}-", name.replace('-', "_"));
        let files = wheels.read_dir()?.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let files = files.filter(|file| file.to_lowercase().starts_with(&prefix));
        ("text/html", files.map(|file| format!("<a href='/{file}'>{file}</a>")).collect::<String>().into_bytes())
    };
    write!(client, "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n", body.len())?;
    for block in body.chunks(64 * 1024) {
        std::thread::sleep(Duration::from_secs(block.len() as u64) / bytes_per_s);
        client.write_all(block)?;
    }
    Ok(())
}
