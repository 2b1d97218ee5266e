//! The data directory: private to the server's user, and used by one server at a time.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use stockade_api::{Code, Error, LOCAL_SOCKET, ON_DEMAND_MARK, Result, SERVER_LOCK};
use stockade_store::DATABASE;
use tokio::net::UnixListener;

/// The server removes from these whatever its database does not list.
const SWEPT: [&str; 4] = ["images", "sandboxes", "templates", "workspaces"];

/// In a worker's data directory, which has no database.
const WORKER_MARK: &str = "worker";

#[derive(Clone, Copy, PartialEq)]
pub enum Tenant {
    Server,
    OnDemand,
    Worker,
}

pub struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub fn claim(path: &Path, tenant: Tenant) -> Result<Self> {
        let on_demand = tenant == Tenant::OnDemand;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        let elsewhere = "set STOCKADE_DATA_DIR or --data-dir to a new folder that you may write to";
        let refuse = |why: String| Error::invalid(format!("cannot use {} for data: {why}", path.display()), elsewhere);
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::StorageFull => Error::data_io("prepare the data directory", &error),
            _ => refuse(error.to_string()),
        };
        if path.join(stockade_worker::RESTORING).exists() {
            return Err(Error::invalid(
                format!("a restore into {} has not finished", path.display()),
                "wait for it; if it was cut off, remove the folder and restore again",
            ));
        }
        let (own, other, whose) = match tenant {
            Tenant::Worker => {
                (WORKER_MARK, DATABASE, "a single server's, which `stockade migrate` moves into a cluster")
            }
            _ => (DATABASE, WORKER_MARK, "that of a cluster's worker"),
        };
        if path.join(other).exists() && !path.join(own).exists() {
            return Err(refuse(format!("it is {whose}")));
        }
        if let Some(name) = SWEPT.iter().find(|name| path.join(name).exists() && !path.join(own).exists()) {
            return Err(refuse(format!("it has a folder `{name}` but no {own}, so it is not Stockade's")));
        }
        fs::create_dir_all(path).map_err(failed)?;
        let path = fs::canonicalize(path).map_err(failed)?;

        let (me, top) = (rustix::process::geteuid().as_raw(), fs::metadata(&path).map_err(failed)?);
        // Without the sticky bit, anyone could put folders of their own in the place of ours.
        match top.mode() & 0o1002 {
            0o0002 if me == 0 => return Err(refuse("every user may write to it".into())),
            0o0002 => tracing::warn!("every user may write to the data directory; run `chmod o-w` on it"),
            _ => {}
        }
        let is_foreign = |name: &str| fs::symlink_metadata(path.join(name)).is_ok_and(|entry| entry.uid() != me);
        if ![me, 0].contains(&top.uid()) || SWEPT.into_iter().chain(["run", DATABASE]).any(is_foreign) {
            return Err(refuse("it belongs to another user".into()));
        }
        fs::create_dir_all(path.join("run")).map_err(failed)?;
        fs::set_permissions(path.join("run"), Permissions::from_mode(0o700)).map_err(failed)?;

        let mut lock = File::options().create(true).append(true).open(path.join(SERVER_LOCK)).map_err(failed)?;
        if !on_demand {
            ask_to_give_way(&path, &lock);
        }
        match lock.try_lock() {
            Ok(()) => {
                let pid = std::process::id().to_string();
                let _ = fs::write(path.join(ON_DEMAND_MARK), if on_demand { &pid } else { "" });
                let _ = lock.set_len(0).and_then(|()| lock.write_all(pid.as_bytes()));
            }
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(path.join(SERVER_LOCK)).unwrap_or_default();
                let message = format!("another server (process {pid}) is using {}", path.display());
                let hint =
                    format!("end it with `kill {pid}`, which leaves its sandboxes running, or use another folder");
                return Err(Error::new(Code::DataDirInUse, message, hint));
            }
        }
        if tenant == Tenant::Worker {
            fs::write(path.join(WORKER_MARK), "").map_err(failed)?;
        }
        Ok(Self { path, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once it has been removed, even if another has been made in its place.
    pub fn exists(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() > 0)
    }

    pub fn bind(&self) -> Result<UnixListener> {
        self.unbind();
        // Named through a descriptor, since a socket's path may have only 107 bytes.
        let bind = |dir: File| UnixListener::bind(format!("/proc/self/fd/{}/{LOCAL_SOCKET}", dir.as_raw_fd()));
        File::open(&self.path).and_then(bind).map_err(|error| Error::data_io("open the local socket", &error))
    }

    pub fn unbind(&self) {
        if self.exists() {
            let _ = fs::remove_file(self.path.join(LOCAL_SOCKET));
        }
    }
}

/// A server that was started on demand ends on `SIGUSR1`, once it has no client. This waits a little for that.
fn ask_to_give_way(path: &Path, lock: &File) {
    let read = |name| fs::read_to_string(path.join(name)).ok()?.parse().ok().and_then(Pid::from_raw);
    let began = Instant::now();
    while lock.try_lock().is_err() && began.elapsed() < Duration::from_secs(5) {
        let Some(pid) = read(SERVER_LOCK).filter(|pid| Some(*pid) == read(ON_DEMAND_MARK)) else { return };
        let _ = kill_process(pid, Signal::USR1);
        std::thread::sleep(Duration::from_millis(20));
    }
}
