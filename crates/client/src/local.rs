//! The local server: found by its socket in the data directory, and started if it is not there.

use std::fs::{self, DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::process::geteuid;
use stockade_api::{Code, Error, LOCAL_SOCKET, ON_DEMAND_MARK, Result, SERVER_LOCK};
use tokio::net::UnixStream;

const LOG: &str = "server.log";
/// A longer log is put aside when a server starts.
const MAX_LOG_BYTES: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(120);
/// How long the place of a server that was run by hand is kept for its successor.
const RESTART: Duration = Duration::from_secs(3);

pub struct LocalServer {
    pub data_dir: PathBuf,
    /// The program that can serve, if there is one.
    pub program: Option<PathBuf>,
    /// Whether that needs a variable for reaching the network.
    pub needs_variable: fn(&str) -> bool,
}

/// `/var/lib/stockade` for root, and the XDG data folder for others.
pub fn default_data_dir() -> Result<PathBuf> {
    if geteuid().is_root() {
        return Ok("/var/lib/stockade".into());
    }
    xdg_folder("XDG_DATA_HOME", ".local/share")
        .ok_or_else(|| Error::invalid("there is no home folder to keep data in", "set STOCKADE_DATA_DIR"))
}

pub fn xdg_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(set.or_else(|| Some(env::home_dir()?.join(below_home)))?.join("stockade"))
}

impl LocalServer {
    /// A connection on which nothing has been said yet.
    pub async fn open(&self) -> Result<UnixStream> {
        // The server stays for the first while the second is made.
        let _first = self.connect(false, crate::transport::greet).await?;
        let stream = self.dial().await.map_err(|_| self.no_server("has ended"))?;
        self.check_peer(&stream).map(|()| stream)
    }

    /// Connects, and has `greet` make sure that the server answers.
    ///
    /// Any number of clients may do this at once. A server takes the data directory's lock before anything else, so
    /// all but one of those that they start end at once.
    pub(crate) async fn connect<T, F>(&self, is_again: bool, greet: impl Fn(UnixStream) -> F) -> Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let (began, mut starting) = (Instant::now(), None::<Child>);
        // Such a server that has the lock and does not answer, and when it was last seen.
        let mut in_the_way = None::<(PathBuf, Instant)>;
        while began.elapsed() < PATIENCE {
            if let Ok(stream) = self.dial().await {
                self.check_peer(&stream)?;
                if let Ok(connection) = greet(stream).await {
                    return Ok(connection);
                }
            }
            if let Some((process, seen)) = in_the_way.as_mut().filter(|(_, seen)| seen.elapsed() < RESTART) {
                *seen = if process.read_link().is_ok() { Instant::now() } else { *seen };
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            }
            match starting.as_mut().map(Child::try_wait).transpose().map_err(Error::internal)? {
                // Someone is restarting the server that they ran by hand, and another must not take its place.
                None if is_again && !self.is_on_demand() => {
                    return Err(self.no_server("has ended"));
                }
                None => starting = Some(self.start()?),
                Some(None) => {}
                // It has given way to one that is run by hand.
                Some(Some(status)) if status.success() => starting = None,
                Some(Some(_)) => match self.why_it_ended(starting.take()) {
                    error if error.code == Code::DataDirInUse => {
                        tokio::time::sleep(Duration::from_millis(50)).await;
                        let pid =
                            fs::read_to_string(self.data_dir.join(SERVER_LOCK)).ok().filter(|_| !self.is_on_demand());
                        in_the_way = pid.map(|pid| (format!("/proc/{pid}/exe").into(), Instant::now()));
                    }
                    error => return Err(error),
                },
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Err(self.no_server("does not answer"))
    }

    fn is_on_demand(&self) -> bool {
        fs::read(self.data_dir.join(ON_DEMAND_MARK)).is_ok_and(|pid| !pid.is_empty())
    }

    async fn dial(&self) -> io::Result<UnixStream> {
        match UnixStream::connect(self.data_dir.join(LOCAL_SOCKET)).await {
            // The path is too long for a socket's address.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                let dir = File::open(&self.data_dir)?;
                UnixStream::connect(format!("/proc/self/fd/{}/{LOCAL_SOCKET}", dir.as_raw_fd())).await
            }
            result => result,
        }
    }

    /// Workspaces and variables go only to a server of this user's, or of root's.
    fn check_peer(&self, stream: &UnixStream) -> Result<()> {
        if stream.peer_cred().is_ok_and(|peer| [geteuid().as_raw(), 0].contains(&peer.uid())) {
            return Ok(());
        }
        let message = format!("the server for {} belongs to another user", self.data_dir.display());
        Err(Error::new(Code::Forbidden, message, "set STOCKADE_DATA_DIR to a folder of your own"))
    }

    fn start(&self) -> Result<Child> {
        let no_program = || Error::new(Code::Unsupported, "this build of Stockade has no server", "set STOCKADE_URL");
        let program = self.program.as_ref().ok_or_else(no_program)?;
        // If there can be no log, the server will say what is wrong with the folder.
        let log = open_log(&self.data_dir).map_or_else(|_| Stdio::null(), Stdio::from);
        // The server outlives this client, so it takes no part of its surroundings but the way to systemd and out.
        let kept = ["PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
        let is_kept = |name: &str| kept.contains(&name) || (self.needs_variable)(name);
        Command::new(program)
            .args(["serve", "--on-demand", "--data-dir"])
            .arg(std::path::absolute(&self.data_dir).map_err(Error::internal)?)
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_kept)))
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .map_err(|error| self.no_server(&format!("cannot be started: {error}")))
    }

    /// A server started on demand prints the error that ends it.
    fn why_it_ended(&self, server: Option<Child>) -> Error {
        let printed = server.and_then(|server| server.wait_with_output().ok()).map(|output| output.stdout);
        printed.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_else(|| self.no_server("ended at once"))
    }

    fn no_server(&self, what: &str) -> Error {
        let hint = format!("see {}, and run `stockade doctor`", self.data_dir.join(LOG).display());
        Error::new(Code::Unreachable, format!("the local server {what}"), hint)
    }
}

fn open_log(data_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let path = data_dir.join(LOG);
    if fs::metadata(&path).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        let _ = fs::rename(&path, path.with_extension("log.1"));
    }
    let no_follow = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
    File::options().create(true).append(true).mode(0o600).custom_flags(no_follow).open(path)
}
