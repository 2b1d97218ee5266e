//! Pipes that can be given to a user, who can then open `/dev/stdout`.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Result;
use rustix::pipe::{PipeFlags, pipe_with};

const NAMED: &str = "/dev/.pipe";

/// gVisor's cannot, unless they have had a name.
static NEEDS_NAME: LazyLock<bool> = LazyLock::new(|| {
    pipe_with(PipeFlags::CLOEXEC)
        .is_ok_and(|(end, _)| rustix::fs::fchown(end, Some(rustix::process::geteuid()), None).is_err())
});

/// The end to read, and the end to write.
pub fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    NEEDS_NAME.then(named).and_then(Result::ok).map_or_else(|| pipe_with(PipeFlags::CLOEXEC), Ok)
}

fn named() -> Result<(OwnedFd, OwnedFd)> {
    rustix::fs::mknodat(CWD, NAMED, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    let open =
        |way| rustix::fs::open(NAMED, way | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let ends = [OFlags::RDONLY, OFlags::WRONLY]
        .map(|way| open(way).and_then(|end| rustix::fs::fcntl_setfl(&end, OFlags::empty()).map(|()| end)));
    let [read, write] = rustix::fs::unlink(NAMED).map(|()| ends)?;
    Ok((read?, write?))
}
