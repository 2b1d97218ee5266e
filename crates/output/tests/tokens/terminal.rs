use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

/// All that the command writes to a terminal of 80 by 24.
pub fn in_terminal(mut command: Command, exit_code: i32) -> Vec<u8> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let end = || Stdio::from(ioctl_tiocgptpeer(&master, flags).unwrap());
    command.env("TERM", "xterm-256color").env("LANG", "C.UTF-8").stdin(end()).stdout(end()).stderr(end());
    let mut child = command.spawn().unwrap();
    drop(command);

    // A terminal has no end of file: reading fails once its other side is closed.
    let mut output = Vec::new();
    let end = File::from(master).read_to_end(&mut output).unwrap_err();
    assert_eq!(end.raw_os_error(), Some(rustix::io::Errno::IO.raw_os_error()));
    assert_eq!(child.wait().unwrap().code(), Some(exit_code), "{}", String::from_utf8_lossy(&output));
    output
}
