//! The data directory: private to the server's user, and used by one server at a time.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stockade_api::{Code, Error, LOCAL_SOCKET, Result};
use tokio::net::UnixListener;

/// Holds the pid of the server that has it locked.
const LOCK: &str = "run/server.lock";
const DATABASE: &str = "stockade.db";
/// The server removes from these whatever its database does not list.
const SWEPT: [&str; 3] = ["sandboxes", "templates", "workspaces"];

pub struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub fn claim(path: &Path) -> Result<Self> {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        let elsewhere = "set STOCKADE_DATA_DIR or --data-dir to a new folder that you may write to";
        let refuse = |why: String| Error::invalid(format!("cannot use {} for data: {why}", path.display()), elsewhere);
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::StorageFull => Error::data_io("prepare the data directory", &error),
            _ => refuse(error.to_string()),
        };
        if let Some(name) = SWEPT.iter().find(|name| path.join(name).exists() && !path.join(DATABASE).exists()) {
            return Err(refuse(format!("it has a folder `{name}` but no {DATABASE}, so it is not Stockade's")));
        }
        fs::create_dir_all(path.join("run")).map_err(failed)?;
        let path = fs::canonicalize(path).map_err(failed)?;

        let (me, top) = (rustix::process::geteuid().as_raw(), fs::metadata(&path).map_err(failed)?);
        if top.uid() == me {
            fs::set_permissions(&path, Permissions::from_mode(top.mode() & 0o7755)).map_err(failed)?;
        }
        let is_foreign = |name: &str| fs::symlink_metadata(path.join(name)).is_ok_and(|entry| entry.uid() != me);
        if ![me, 0].contains(&top.uid()) || SWEPT.into_iter().chain(["run", DATABASE]).any(is_foreign) {
            return Err(refuse("it belongs to another user".into()));
        }
        fs::set_permissions(path.join("run"), Permissions::from_mode(0o700)).map_err(failed)?;

        let mut lock = File::options().create(true).append(true).open(path.join(LOCK)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => drop(lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id()))),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(path.join(LOCK)).unwrap_or_default();
                let message = format!("another server (process {pid}) is using {}", path.display());
                let hint =
                    format!("end it with `kill {pid}`, which leaves its sandboxes running, or use another folder");
                return Err(Error::new(Code::DataDirInUse, message, hint));
            }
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
