//! The agent: process 1 of every sandbox. Internal.
//!
//! It is static, so it runs in any image, and has one thread, so it may fork freely. The host does not trust it.
#![cfg_attr(not(test), no_main)]

mod agent;
mod call;
mod child;
mod descendants;
mod files;
mod fork;
mod history;
mod keeper;
mod limits;
mod link;
mod marks;
mod output;
mod pause;
mod pipe;
mod process;
mod program;
mod sftp;
mod shell;
mod standby;
mod stream;
mod table;
mod terminal;
mod user;

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use stockade_wire::Boot;

static IS_ON_GVISOR: AtomicBool = AtomicBool::new(false);

/// In place of Rust's own start, whose system calls would add to each sandbox's.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> libc::c_int {
    run().inspect_err(|error| eprintln!("{error}")).is_err().into()
}

fn run() -> io::Result<()> {
    // Nothing in the sandbox may trace the agent or open its descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let _ = rustix::thread::set_name(c"stockade-guest");
    marks::probe();
    let boot: Boot = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    IS_ON_GVISOR.store(boot.is_on_gvisor, Ordering::Relaxed);
    // SAFETY: the host passed these descriptors for these purposes, and nothing else here owns them.
    let (listener, spool) = unsafe { (UnixListener::from_raw_fd(boot.listener_fd), File::from_raw_fd(boot.spool.fd)) };
    let arena = output::Arena::new(spool, boot.spool);
    agent::Agent::new(listener, table::Table::new(boot, arena))?.run()
}

/// A descriptor named in [`Boot`].
fn inherited(fd: i32) -> BorrowedFd<'static> {
    // SAFETY: the agent never closes these. Its children do, but use none afterwards.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn is_on_gvisor() -> bool {
    IS_ON_GVISOR.load(Ordering::Relaxed)
}
