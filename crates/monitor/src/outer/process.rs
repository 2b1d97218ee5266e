//! The process that runs the kernel. The jail ends with it, and leaves its last words for the server.

use std::fmt::Display;
use std::io::{self, Read};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use stockade_wire::nest::{FAILURE, OUTPUT};

use crate::Context;

const KEPT: usize = 1500;
static SAID: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub struct Watched {
    pub pid: u32,
    may_end: Arc<AtomicBool>,
    ended: mpsc::Receiver<()>,
}

pub fn give_up(why: &dyn Display) -> ! {
    // For what is still in the pipe.
    std::thread::sleep(Duration::from_millis(20));
    let said = SAID.lock();
    let _ = std::fs::write(format!("{OUTPUT}/{FAILURE}"), format!("{why}\n{}", String::from_utf8_lossy(&said)));
    std::process::exit(1)
}

/// Keeps the start of what it says, where a crash is explained, and the end.
fn listen(mut to: impl Read + Send + 'static) -> io::Result<()> {
    crate::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = to.read(&mut buffer) {
            let mut said = SAID.lock();
            said.extend(&buffer[..count]);
            if let Some(end) = said.len().checked_sub(KEPT).filter(|end| *end > KEPT) {
                said.drain(KEPT..end);
            }
        }
    })
}

impl Watched {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let ((said, says), (end, ended), may_end) =
            (io::pipe()?, mpsc::channel::<()>(), Arc::new(AtomicBool::new(false)));
        let name = command.get_program().display().to_string();
        // QEMU opens it again, for its console.
        rustix::fs::fchmod(&says, rustix::fs::Mode::from_raw_mode(0o622))?;
        let (mut child, is_excused) = (command.stderr(says).spawn().context(&format!("run {name}"))?, may_end.clone());
        listen(said)?;
        let pid = child.id();
        crate::spawn(move || match child.wait() {
            _ if is_excused.load(Ordering::SeqCst) => drop(end),
            status => give_up(&format_args!(
                "{name} ended ({})",
                status.map_or_else(|it| it.to_string(), |it| it.to_string())
            )),
        })?;
        Ok(Self { pid, may_end, ended })
    }

    /// Says whether it has ended within so long after `cause`.
    pub fn ends_by<T>(&self, cause: impl FnOnce() -> T, patience: Duration) -> (T, bool) {
        self.may_end.store(true, Ordering::SeqCst);
        (cause(), self.ended.recv_timeout(patience) != Err(mpsc::RecvTimeoutError::Timeout))
    }
}
