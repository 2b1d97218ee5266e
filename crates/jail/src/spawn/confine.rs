//! What a sandbox's first process gives up before it executes the agent.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CpuSet};

use super::{LISTENER_FD, Plan};
use crate::error::{Context, check};
use crate::users::IdMap;

/// What root in a sandbox can ever hold: enough to own files, switch users and install packages.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

/// Above every descriptor that the agent inherits.
const OUT_OF_THE_WAY: i32 = 64;

/// Becomes the agent's user but keeps the spawner's capabilities, so that what is made next belongs to the sandbox.
pub fn take_agent_ids(ids: IdMap) -> io::Result<()> {
    if matches!(ids, IdMap::Single(..)) {
        return Ok(());
    }
    let (uid, gid) = (Uid::from_raw(ids.agent()), Gid::from_raw(ids.agent()));
    let switch = || {
        // Entering the user namespace clears this again.
        rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)
    };
    switch().context("take the sandbox's ids")
}

pub fn limit_resources(plan: &Plan) -> io::Result<()> {
    let lower = |resource, wanted: u64| {
        let value = Some(getrlimit(resource).maximum.map_or(wanted, |hard| hard.min(wanted)));
        setrlimit(resource, Rlimit { current: value, maximum: value })
    };
    // At exactly 1 the kernel does not hand core dumps to the host's crash reporter either.
    lower(Resource::Core, 1)?;
    lower(Resource::Nofile, 65536)?;
    lower(Resource::Rtprio, 0)?;
    if plan.limit_processes {
        // The kernel counts each user apart. The agent and its keepers count as root, or as `user` where that is all there is.
        let pids = if matches!(plan.ids, IdMap::Single(..)) { plan.caps.pids + 2 } else { plan.caps.pids.max(3) };
        lower(Resource::Nproc, pids)?;
    }
    if !plan.processors.is_empty() {
        let mut set = CpuSet::new();
        plan.processors.iter().for_each(|&processor| set.set(processor));
        rustix::thread::sched_setaffinity(None, &set).context("choose processors")?;
    }
    Ok(())
}

/// Takes effect at the next exec, which leaves root with the bounding set and any other user with nothing.
pub fn drop_capabilities() -> io::Result<()> {
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|one| !KEPT.contains(*one)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            result => result.context("drop capabilities")?,
        }
    }
    Ok(())
}

pub fn lift(fd: BorrowedFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, OUT_OF_THE_WAY)?)
}

/// Executes `program` with `input` to read, `inherited` from [`LISTENER_FD`] up, and nothing else: no other
/// descriptor, no variable and no ignored signal.
pub fn execute(program: BorrowedFd, input: &str, inherited: impl Iterator<Item = OwnedFd>) -> io::Result<Infallible> {
    let (stdin, mut feed) = io::pipe()?;
    feed.write_all(input.as_bytes())?;
    drop(feed);
    let null = File::options().write(true).open("/dev/null")?;
    let program = lift(program)?;
    let standard: [_; LISTENER_FD as usize] = [stdin.as_fd(), null.as_fd(), null.as_fd()].map(lift);
    let sources = standard.into_iter().chain(inherited.map(|fd| lift(fd.as_fd()))).collect::<io::Result<Vec<_>>>()?;

    // SAFETY: from here on this process only executes or exits, and uses no descriptor below `OUT_OF_THE_WAY`, so
    // replacing them is sound. Default dispositions run no code of ours. Both arrays end in a null pointer.
    unsafe {
        for (target, source) in (0..).zip(&sources) {
            check(libc::dup2(source.as_raw_fd(), target))?;
        }
        check(libc::syscall(libc::SYS_close_range, sources.len(), u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        // The C library's wrapper skips the two signals that it uses itself, and its spawn leaves those ignored.
        let default_action = [0u64; 4];
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, 0usize, 8usize);
        }
        let (arguments, environment) = ([c"stockade-guest".as_ptr(), std::ptr::null()], [std::ptr::null::<u8>()]);
        let (fd, path) = (program.as_raw_fd(), c"".as_ptr());
        libc::syscall(libc::SYS_execveat, fd, path, arguments.as_ptr(), environment.as_ptr(), libc::AT_EMPTY_PATH);
    }
    Err(io::Error::last_os_error()).context("execute the agent")
}
