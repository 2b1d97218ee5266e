//! Another machine's local server, reached by running `stockade dial` there through `ssh`.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use stockade_api::{Code, Error, Result};
use tokio::process::Command;

/// `ssh://[USER@]HOST[:PORT]`, which `ssh` takes as it is. The user's SSH configuration does the rest.
pub struct Destination(pub String);

impl Destination {
    /// Gives `None` for another kind of URL.
    pub fn parse(url: &str) -> Option<Result<Self>> {
        let place = url.strip_prefix("ssh://")?.trim_end_matches('/');
        // An SSH configuration may put these in a shell command, as `%h` and `%r`.
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-._:[]".contains(it))
        };
        let bad = || Error::invalid("STOCKADE_URL does not name an SSH host", "write it like ssh://user@host:22");
        Some(place.split('@').all(is_plain).then(|| Self(format!("ssh://{place}"))).ok_or_else(bad))
    }

    /// `ssh` ends when the stream is closed. It asks its questions on the terminal, and complains on standard error.
    pub fn dial(&self) -> io::Result<tokio::net::UnixStream> {
        let (near, far) = UnixStream::pair()?;
        // The terminal's Ctrl-C is for the command in the sandbox, and `ssh` goes on ignoring what it finds ignored. In
        // a process group of its own, it could not ask for a password.
        Command::new("/bin/sh")
            .args(["-c", r#"trap '' INT QUIT; exec ssh "$@""#, "stockade"])
            .args(["-T", "-a", "-x", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"])
            .args(["--", &self.0, "stockade", "dial"])
            .stdin(OwnedFd::from(far.try_clone()?))
            .stdout(OwnedFd::from(far))
            .spawn()?;
        near.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(near)
    }

    pub fn unreachable(&self, why: &io::Error) -> Error {
        let hint = format!("check that `ssh {} stockade ls` works, and prints nothing else", self.0);
        Error::new(Code::Unreachable, format!("cannot reach {}: {why}", self.0), hint)
    }
}
