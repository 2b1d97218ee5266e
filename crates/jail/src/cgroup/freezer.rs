//! Holds a cgroup's processes still, without their knowing.

use std::time::{Duration, Instant};
use std::{fs, io};

use super::{Cgroup, Controller, write};

/// A process stops only once the call that it is in returns, and that may be a long flush.
const PATIENCE: Duration = Duration::from_secs(60);

impl Cgroup {
    pub fn can_freeze(&self) -> bool {
        self.unified().is_some() || self.has(Controller::Freezer)
    }

    /// Returns once no process runs. After a failure, thaw it.
    pub fn freeze(&self) -> io::Result<()> {
        let (folder, (switch, on), (report, done)) = match (self.unified(), self.folder(Controller::Freezer)) {
            (Some(folder), _) => (folder, ("cgroup.freeze", "1"), ("cgroup.events", "frozen 1")),
            (None, Some(folder)) => (folder, ("freezer.state", "FROZEN"), ("freezer.state", "FROZEN")),
            (None, None) => return Ok(()),
        };
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            // v1 gets to some sleepers only when it is asked again.
            write(folder, switch, on)?;
            if fs::read_to_string(folder.join(report))?.lines().any(|line| line == done) {
                return Ok(());
            }
            std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_micros(100), Duration::from_millis(20)));
        }
        Err(io::Error::other("its processes did not come to rest within a minute"))
    }

    /// One that is not there is no error. On v1, a frozen process does not even die until this is called.
    pub fn thaw(&self) -> io::Result<()> {
        let thawed = match (self.unified(), self.folder(Controller::Freezer)) {
            (Some(folder), _) => write(folder, "cgroup.freeze", 0),
            (None, Some(folder)) => write(folder, "freezer.state", "THAWED"),
            (None, None) => Ok(()),
        };
        thawed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}
