//! Process 1 of the jail. It holds the sockets of the way out, as an agent does, and answers the server.

mod gvisor;
mod process;
mod qemu;
mod relay;
mod shortcuts;

use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::UNIX_EPOCH;

use process::give_up;
use relay::Relay;
use stockade_wire::nest::{self, MEMORY, Nest, OUTPUT, ROOT, YES};

use crate::files::Files;
use crate::trunk::Signal;

/// What runs the sandbox's kernel.
trait Machine {
    fn start(&mut self, memory: Option<&Path>) -> io::Result<()>;

    /// Into an empty folder. It stands still from then on.
    fn save(&mut self, memory: &Path) -> io::Result<()>;

    /// After [`Self::save`], whether or not that worked.
    fn go_on(&mut self, memory: &Path) -> io::Result<()>;
}

struct Monitor {
    machine: Box<dyn Machine>,
    relay: Relay,
}

pub fn run() -> ! {
    let Err(error) = serve();
    give_up(&error)
}

fn serve() -> io::Result<std::convert::Infallible> {
    let _ = rustix::thread::set_name(c"stockade-nest");
    rustix::process::umask(rustix::fs::Mode::empty());
    let nest: Nest = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    // SAFETY: marking descriptors changes no memory. The server passed the listener for this, and nothing else owns it.
    let listener = unsafe {
        crate::check(libc::syscall(libc::SYS_close_range, nest.listener_fd, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        UnixListener::from_raw_fd(nest.listener_fd)
    };
    let memory = nest.has_memory.then_some(Path::new(MEMORY));
    let mut monitor = match nest.kernel {
        nest::Kernel::Gvisor { memory_stat_fd } => {
            let (machine, from, to) = gvisor::Runsc::new(&nest)?;
            let relay = Relay::start(from, to, None)?;
            gvisor::watch_memory(memory_stat_fd, nest.workload.memory_bytes, relay.outbox.clone())?;
            Monitor { machine: Box::new(machine), relay }
        }
        nest::Kernel::Qemu { cpus, is_emulated, tsc_khz } => {
            let (machine, trunk) = qemu::Qemu::new(&nest, cpus, is_emulated, tsc_khz)?;
            let files = Files::open(Path::new(ROOT), nest.volumes.clone(), memory)?;
            Monitor { machine: Box::new(machine), relay: Relay::start(trunk.try_clone()?, trunk, Some(files))? }
        }
    };
    monitor.start(&nest, memory)?;
    loop {
        if let Ok((connection, _)) = listener.accept() {
            monitor.answer(connection)?;
        }
    }
}

impl Monitor {
    fn start(&mut self, nest: &Nest, memory: Option<&Path>) -> io::Result<()> {
        self.machine.start(memory)?;
        let has_begun = match memory {
            Some(_) => self.resume(true)?,
            None => self.relay.expect(|it| matches!(it, Signal::Booted).then_some(false))?,
        };
        if nest.saves_boot {
            self.while_saved(drop)?;
        }
        if !has_begun {
            self.relay.outbox.send(Signal::Begin(nest.workload).frame());
        }
        Ok(())
    }

    /// Fails only if the sandbox is lost.
    fn answer(&mut self, mut connection: UnixStream) -> io::Result<()> {
        let mut asked = [0];
        match connection.read_exact(&mut asked).map(|()| asked[0]) {
            Ok(nest::LINK) => self.relay.channels.open(connection.into(), Vec::new()),
            Ok(nest::READY) => drop(connection.write_all(&[YES])),
            Ok(nest::SAVE) => {
                self.while_saved(|saved| {
                    let _ = match saved {
                        Ok(()) => connection.write_all(&[YES]).and_then(|()| connection.read(&mut [0]).map(drop)),
                        Err(error) => write!(connection, "{error}"),
                    };
                })?;
                let _ = connection.write_all(&[YES]);
            }
            _ => {}
        }
        Ok(())
    }

    fn while_saved(&mut self, then: impl FnOnce(io::Result<()>)) -> io::Result<()> {
        self.relay.outbox.send(Signal::Hold.frame());
        self.relay.expect(|it| matches!(it, Signal::Holding).then_some(()))?;
        self.relay.outbox.send_and_hold(Signal::Drained.frame());
        let output = Path::new(OUTPUT);
        match self.relay.expect(|it| if let Signal::Still(obstacle) = it { Some(obstacle) } else { None })? {
            Some(obstacle) => then(Err(io::Error::other(obstacle))),
            None => {
                then(
                    self.machine
                        .save(output)
                        .and_then(|()| self.relay.files.lock().iter().try_for_each(|it| it.save(output))),
                );
                self.machine.go_on(output)?;
            }
        }
        self.resume(false).map(drop)
    }

    /// Says whether the agent has been started.
    fn resume(&self, is_new_jail: bool) -> io::Result<bool> {
        let resume =
            Signal::Resume { is_new_jail, time: UNIX_EPOCH.elapsed().unwrap_or_default(), seed: crate::random()? };
        self.relay.outbox.send_first(resume.frame(), false);
        self.relay.expect(|it| if let Signal::Resumed { has_begun } = it { Some(has_begun) } else { None })
    }
}
