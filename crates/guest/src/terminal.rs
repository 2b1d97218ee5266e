//! Pseudo-terminals. The agent holds the master end.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, SpecialCodeIndex, Winsize};
use rustix::termios::{tcgetattr, tcgetpgrp, tcsetattr, tcsetwinsize};
use stockade_wire::Size;

const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// The master end and the process's.
pub fn open(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = openpt(FLAGS)?;
    unlockpt(&master)?;
    let theirs = peer(&master)?;
    // So that a backspace takes back a whole character.
    let mut modes = tcgetattr(&theirs)?;
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    resize(&master, size).map(|()| (master, theirs))
}

/// gVisor has only the older way, by name.
fn peer(master: &OwnedFd) -> io::Result<OwnedFd> {
    let by_name = |_| rustix::fs::open(rustix::pty::ptsname(master, [])?, FLAGS.into(), rustix::fs::Mode::empty());
    Ok(ioctl_tiocgptpeer(master, FLAGS).or_else(by_name)?)
}

pub fn resize(master: &OwnedFd, size: Size) -> io::Result<()> {
    Ok(tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// The process group that Ctrl-C would reach.
pub fn foreground(master: &OwnedFd) -> Option<i32> {
    tcgetpgrp(master).ok().map(|group| group.as_raw_nonzero().get())
}

/// Types Ctrl-D, if all that was typed before has been read.
///
/// Once is not enough to stand for a closed pipe: in the middle of a line it only sends that line, it ends only one
/// reader's input, and it is lost if a program changes the terminal's mode before it reads.
pub fn type_end_of_input(master: &OwnedFd) -> io::Result<()> {
    let theirs = peer(master)?;
    if poll(&mut [PollFd::new(&theirs, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
        rustix::io::write(master, &[tcgetattr(master)?.special_codes[SpecialCodeIndex::VEOF]])?;
    }
    Ok(())
}
