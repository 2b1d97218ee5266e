//! A server of this program's own, in a temporary data directory, that leaves nothing behind.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process};
use stockade_api::{ApiKey, Code, Error, InProject, Result};
use stockade_client::Client;
use stockade_server::Authority;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::connect;

/// Its sandboxes reach the host's loopback by this name, if they are allowed to.
pub const PINNED_NAME: &str = "bench.test";
/// The same goes for these.
pub const MORE_PINNED_NAMES: [&str; 2] = ["allowed.selftest.test", "denied.selftest.test"];
const TRUSTED: &str = "trusted.pem";

pub struct Server {
    /// Reaches it over loopback, with a key.
    pub client: Client,
    pub address: SocketAddr,
    /// Until a restart.
    pub pid: u32,
    pub key: String,
    /// Its data directory.
    pub dir: PathBuf,
    /// It trusts this one.
    pub authority: Authority,
    process: Mutex<Child>,
}

/// How many servers there are, each within the work of the one before.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// One server's place among those.
struct Level(usize);

impl Level {
    fn enter() -> Self {
        Self(DEPTH.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn is_innermost(&self) -> bool {
        DEPTH.load(Ordering::Relaxed) == self.0
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Starts a server with a warm pool of `pool`, for the time of `work`.
pub async fn with_server<T>(pool: usize, work: impl AsyncFnOnce(&Server) -> Result<T>) -> Result<T> {
    with_server_of(&connect::this_program()?, pool, work).await
}

/// The same with another build.
pub async fn with_server_of<T>(program: &Path, pool: usize, work: impl AsyncFnOnce(&Server) -> Result<T>) -> Result<T> {
    // Beside the real data, so that it is on the same kind of disk.
    let parent = connect::data_dir()?;
    let unusable =
        |error| Error::invalid(format!("cannot write to {}: {error}", parent.display()), "set STOCKADE_DATA_DIR");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent).map_err(unusable)?;
    let dir = tempfile::Builder::new().prefix("scratch-").tempdir_in(&parent).map_err(unusable)?;
    // It measures and checks what is installed, emulated or not.
    if parent.join("tiers").exists() {
        let tiers = std::path::absolute(parent.join("tiers"))
            .and_then(|tiers| std::os::unix::fs::symlink(tiers, dir.path().join("tiers")));
        let config = if program == connect::this_program()? { "allow_emulation = true" } else { "" };
        tiers.and_then(|()| fs::write(dir.path().join("config.toml"), config)).map_err(unusable)?;
    }
    let key = ApiKey::random()?.reveal();
    let authority =
        Authority::generate().and_then(|pem| Authority::from_pem(pem.as_bytes())).map_err(Error::internal)?;
    fs::write(dir.path().join(TRUSTED), authority.certificate_pem()).map_err(unusable)?;
    let (mut signals, level) = (crate::attach::listen().map_err(Error::internal)?, Level::enter());
    let (server, url) = start(program, dir.path(), &key, "127.0.0.1:0", pool).await?;
    let address = url.trim_start_matches("http://").parse().map_err(Error::internal)?;
    let running = Server {
        client: Client::remote(&url, Some(&key))?,
        address,
        pid: server.id().unwrap_or(0),
        key,
        dir: dir.path().into(),
        authority,
        process: server.into(),
    };
    let interruption = async {
        // One within has to clean up first, and then fails this work.
        while signals.next().await.is_some() && !level.is_innermost() {}
        // A restart is not cut short, which would leave a server that nothing ends.
        drop(running.process.lock().await);
    };
    let result = tokio::select! {
        result = work(&running) => result,
        () = interruption => Err(Error::invalid("interrupted", "run it again for a result")),
    };
    // Work that was cut short may have left a create under way, which no listing has yet.
    if result.is_err() {
        let _ = running.restart().await;
    }
    let cleaned = delete_all(&running.client).await.and(delete_templates(&running.client).await);
    let Server { client, process, .. } = running;
    drop(client);
    end(&mut process.into_inner()).await;
    if let Err(error) = cleaned {
        let hint = format!("with STOCKADE_DATA_DIR={}, `stockade ls` shows what is left", dir.keep().display());
        return Err(Error { hint, ..error });
    }
    result
}

/// Gives its URL too.
async fn start(program: &Path, dir: &Path, key: &str, address: &str, pool: usize) -> Result<(Child, String)> {
    let log = dir.join("server.log");
    let mut server = Command::new(program)
        .args(["serve", "--listen", address, "--pool", &pool.to_string(), "--data-dir"])
        .arg(dir)
        .args([PINNED_NAME].iter().chain(&MORE_PINNED_NAMES).map(|name| format!("--resolve={name}=127.0.0.1")))
        .arg("--upstream-ca")
        .arg(dir.join(TRUSTED))
        .env("STOCKADE_API_KEY", key)
        .envs(
            ["http_proxy", "https_proxy", "all_proxy"]
                .into_iter()
                .flat_map(|name| [(name.into(), ""), (name.to_uppercase(), "")]),
        )
        // Ctrl-C must not end it before its sandboxes are deleted.
        .process_group(0)
        .stdin(Stdio::null())
        .stderr(File::create(&log).map_err(|error| Error::data_io("write the server's log", &error))?)
        .spawn()
        .map_err(Error::internal)?;
    url(&mut server, &log).await.map(|url| (server, url))
}

async fn end(server: &mut Child) {
    let _ = server.id().and_then(|pid| Pid::from_raw(pid as i32)).map(|pid| kill_process(pid, Signal::TERM));
    let _ = server.wait().await;
}

impl Server {
    /// At the same address, as this build, and with no pool. Gives when the new one was started.
    pub async fn restart(&self) -> Result<Instant> {
        let mut process = self.process.lock().await;
        end(&mut process).await;
        let began = Instant::now();
        *process = start(&connect::this_program()?, &self.dir, &self.key, &self.address.to_string(), 0).await?.0;
        Ok(began)
    }

    /// This program as its client, in its folder.
    pub fn command(&self, arguments: &str) -> Result<std::process::Command> {
        let mut command = std::process::Command::new(crate::connect::this_program()?);
        command.args(arguments.split(' ')).current_dir(&self.dir).env("XDG_CACHE_HOME", self.dir.join("cache"));
        command.env("STOCKADE_URL", format!("http://{}", self.address)).env("STOCKADE_API_KEY", &self.key);
        Ok(command)
    }
}

pub async fn delete_all(client: &Client) -> Result<()> {
    for batch in client.list().await?.chunks(16) {
        futures_util::future::try_join_all(batch.iter().map(|sandbox| client.delete(sandbox.id.as_str()))).await?;
    }
    Ok(())
}

/// Their files may belong to ids that only the server can act for.
pub async fn delete_templates(client: &Client) -> Result<()> {
    let at = &InProject::default();
    for template in client.list_templates(at).await?.items {
        client.delete_template(at, &template.name).await?;
    }
    client.prune_templates(at).await.map(drop)
}

/// Waits for the log to give the server's address, or for the server to fail.
async fn url(server: &mut Child, log: &Path) -> Result<String> {
    loop {
        let has_ended = server.try_wait().map_err(Error::internal)?.is_some();
        let text = fs::read_to_string(log).unwrap_or_default();
        if has_ended {
            let error = text.rsplit_once("stockade: ").and_then(|(_, error)| error.trim_end().split_once("\n  hint: "));
            let (message, hint) = error.unwrap_or(("the server ended at once", "run `stockade serve` to see why"));
            return Err(Error::new(Code::HostUnsupported, message, hint));
        }
        let mut events = text.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        if let Some(url) = events.find_map(|event| event["url"].as_str().map(String::from)) {
            return Ok(url);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
