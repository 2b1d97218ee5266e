//! A process's pipes. They can be given to a user, who can then open `/dev/stdout`.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Result;
use rustix::pipe::{PipeFlags, pipe_with};
use stockade_wire::Size;

use crate::child::ChildPipes;

const NAMED: &str = "/dev/.pipe";

/// gVisor's cannot, unless they have had a name.
static NEEDS_NAME: LazyLock<bool> = LazyLock::new(|| {
    pipe_with(PipeFlags::CLOEXEC)
        .is_ok_and(|(end, _)| rustix::fs::fchown(end, Some(rustix::process::geteuid()), None).is_err())
});

pub struct Plumbing {
    pub ends: Ends,
    pub theirs: ChildPipes,
}

/// The agent's, which never block.
pub struct Ends {
    pub stdin: OwnedFd,
    pub outputs: [Option<OwnedFd>; 2],
    pub reports: OwnedFd,
}

impl Plumbing {
    pub fn new(terminal: Option<Size>) -> io::Result<Self> {
        let (stdin, outputs, stdio) = match terminal.map(crate::terminal::open).transpose()? {
            Some((master, theirs)) => {
                (master.try_clone()?, [Some(master), None], [theirs.try_clone()?, theirs.try_clone()?, theirs])
            }
            None => {
                let ((its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr)) = (pipe()?, pipe()?, pipe()?);
                (stdin, [Some(stdout), Some(stderr)], [its_stdin, its_stdout, its_stderr])
            }
        };
        let (reports, its_reports) = pipe_with(PipeFlags::CLOEXEC)?;
        for ours in outputs.iter().flatten().chain([&stdin, &reports]) {
            rustix::fs::fcntl_setfl(ours, OFlags::NONBLOCK)?;
        }
        Ok(Self { ends: Ends { stdin, outputs, reports }, theirs: ChildPipes { stdio, reports: its_reports } })
    }
}

/// The end to read, and the end to write.
fn pipe() -> Result<(OwnedFd, OwnedFd)> {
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
