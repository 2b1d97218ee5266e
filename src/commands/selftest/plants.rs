//! What the checks try to reach. A probe is told where each is, and never what it holds.

use std::fs::{self, Permissions};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use stockade_api::{Error, InProject, Name, Result, SetSecret, random_hex};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::scratch::{MORE_PINNED_NAMES, Server};

pub const ALLOWED: &str = MORE_PINNED_NAMES[0];
pub const DENIED: &str = MORE_PINNED_NAMES[1];

pub struct Plants {
    /// Any user of the host may write to it. It has `file`.
    pub folder: tempfile::TempDir,
    pub content: String,
    /// The argument of a `sleep`.
    pub argument: String,
    _process: Child,
    /// On loopback.
    pub port: u16,
    pub page: String,
    pub secret: (Name, String),
}

/// A time to sleep that no other process has.
pub fn unique_seconds() -> Result<String> {
    Ok(format!("3600.{}", u64::from_str_radix(&random_hex(7)?, 16).unwrap_or_default()))
}

impl Plants {
    pub async fn make(server: &Server) -> Result<Self> {
        let token = |kind| random_hex(16).map(|digits| format!("planted-{kind}-{digits}"));
        let (content, argument, page) = (token("file")?, unique_seconds()?, token("page")?);
        let secret = ("planted".parse().map_err(Error::internal)?, token("secret")?);
        let (hosts, env) = (vec![ALLOWED.into()], Some("TOKEN".into()));
        let request = SetSecret { value: secret.1.clone(), hosts, env, header: None, query: None };
        server.client.set_secret(&InProject::default(), &secret.0, &request).await?;
        let plant = async {
            let folder = tempfile::Builder::new().prefix("stockade-selftest-").tempdir()?;
            fs::write(folder.path().join("file"), &content)?;
            fs::set_permissions(folder.path().join("file"), Permissions::from_mode(0o644))?;
            fs::set_permissions(&folder, Permissions::from_mode(0o1777))?;
            let mut sleep = Command::new("sleep");
            let _process =
                sleep.arg(&argument).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let port = listener.local_addr()?.port();
            tokio::spawn(serve(listener, page.clone()));
            io::Result::Ok(Self { folder, content, argument, _process, port, page, secret })
        };
        plant.await.map_err(|error| {
            Error::invalid(format!("cannot plant what is to be out of reach: {error}"), "check TMPDIR and loopback")
        })
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("file")
    }
}

async fn serve(listener: TcpListener, page: String) {
    let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{page}", page.len());
    while let Ok((mut connection, _)) = listener.accept().await {
        let reply = reply.clone();
        tokio::spawn(async move {
            let mut lines = BufReader::new(&mut connection).lines();
            while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            connection.write_all(reply.as_bytes()).await
        });
    }
}
