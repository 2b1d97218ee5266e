//! The spawner process.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use rustix::process::Uid;
use rustix::thread::{CapabilitiesSecureBits, UnshareFlags, set_capabilities_secure_bits, set_thread_res_uid};

use super::channel::Channel;
use super::clone::clone_process;
use super::init::{Init, Namespaces};
use super::{Job, Plan, Proceed, Report, Visitor};
use crate::users::IdMap;
use crate::{Context, Process, folder_disk};

/// Serves jobs from standard input until the server closes it. Call it before any thread starts.
pub fn spawner_main(visitor: Visitor) -> ExitCode {
    let Ok(jobs) = io::stdin().as_fd().try_clone_to_owned().map(Channel) else { return ExitCode::FAILURE };
    match serve(&jobs, visitor) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = jobs.send(&Report::from(&error), &[]);
            ExitCode::FAILURE
        }
    }
}

fn serve(jobs: &Channel, visitor: Visitor) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the spawner has more than one thread"));
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let _ = rustix::thread::set_name(c"stockade-spawn");
    // SAFETY: ignoring a signal installs no handler. For this one it makes the kernel reap our children.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let is_host_root = crate::users::is_host_root()?;
    if !is_host_root {
        // SAFETY: the descriptor table stays as it is.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }.context("create a user namespace")?;
    }
    jobs.send(&Report::Done, &[])?;
    jobs.receive::<Proceed>()?;

    while let Some((job, fds)) = jobs.receive::<Job>()? {
        let mut fds = fds.into_iter();
        let Some(reports) = fds.next().map(Channel) else { continue };
        let result = match (job, fds.next(), fds.next()) {
            (Job::Start(plan), Some(program), Some(listener)) => start(&plan, &reports, program, listener),
            (Job::RemoveTree(path), ..) => apart(0, &reports, || crate::remove_tree(&path).map(|()| Report::Done)),
            (Job::CopyTree(from, to), ..) => {
                apart(0, &reports, || folder_disk::copy(&from, &to).map(|()| Report::Done))
            }
            (Job::MeasureTree(path), ..) => {
                apart(0, &reports, || folder_disk::measure(&path).map(|bytes| Report::Replied(bytes.to_string())))
            }
            (Job::Visit { place, task }, Some(pipe), folder) => apart(libc::CLONE_NEWNS, &reports, || {
                place.visit(folder, is_host_root, || visitor(&task, pipe.into())).map(Report::Replied)
            }),
            _ => Err(io::Error::other("a job lacks its descriptors")),
        };
        if let Err(error) = result {
            let _ = reports.send(&Report::from(&error), &[]);
        }
    }
    Ok(())
}

/// Does `work` in a child, which reports for itself.
fn apart(flags: libc::c_int, reports: &Channel, work: impl FnOnce() -> io::Result<Report>) -> io::Result<()> {
    let run = || drop(reports.send(&work().unwrap_or_else(|error| Report::from(&error)), &[]));
    // SAFETY: the spawner has one thread.
    unsafe { clone_process(flags, None, run) }.map(drop)
}

fn start(plan: &Plan, reports: &Channel, program: OwnedFd, listener: OwnedFd) -> io::Result<()> {
    plan.cgroup.create()?;
    let namespaces = make_namespaces(plan)?;
    plan.cgroup.divide(plan.caps)?;
    let init = Init { plan, namespaces, reports, program, listener };
    let agent_cgroup = plan.cgroup.agent();
    // SAFETY: the spawner has one thread.
    let cloned =
        unsafe { clone_process(libc::CLONE_NEWNS | libc::CLONE_NEWPID, agent_cgroup.unified(), || init.run()) };
    let (pid, process) = cloned.context("create mount and PID namespaces")?;
    // The process goes no further than its mounts until the server has heard of it, so none runs unrecorded.
    Process::record(&plan.dir, pid)?;
    reports.send(&Report::Cloned, &[process.as_fd()])
}

/// Makes the namespaces that must exist before the sandbox's process does, through a child that only waits.
///
/// Id-mapped mounts need the user namespace while their maker is still outside it. And on v2, a cgroup namespace that
/// spans both agent and workload can only be made from their parent cgroup, before that is divided.
fn make_namespaces(plan: &Plan) -> io::Result<Namespaces> {
    let unified = plan.cgroup.unified();
    let flags = libc::CLONE_NEWUSER | if unified.is_some() { libc::CLONE_NEWCGROUP } else { 0 };
    let (ours, theirs) = io::pipe()?;
    let mut ours = Some(ours);
    let mut theirs = Some(theirs);
    let wait = || {
        drop(theirs.take());
        let _ = ours.take().map(|pipe| rustix::io::read(pipe, &mut [0]));
    };
    // SAFETY: the spawner has one thread.
    let cloned = as_owner(plan.ids, || unsafe { clone_process(flags, unified, wait) })?;
    let (pid, child) = cloned.context("create a user namespace")?;
    let proc = format!("/proc/{}", pid.as_raw_nonzero());
    for table in ["uid_map", "gid_map"] {
        fs::write(format!("{proc}/{table}"), plan.ids.table(table == "gid_map")).context("map a user namespace")?;
    }
    let open = |name| File::open(format!("{proc}/ns/{name}"));
    let namespaces = Namespaces { users: open("user")?, cgroup: unified.map(|_| open("cgroup")).transpose()? };
    drop(theirs);
    if unified.is_some() && !child.ends_within(10) {
        return Err(io::Error::other("the namespace helper did not end"));
    }
    Ok(namespaces)
}

/// Runs `create` with the effective uid of the sandbox's root, and all of the spawner's capabilities.
///
/// The kernel charges a namespace's inotify instances, queued signals and the like to whoever made it. Were that the
/// host's root, one sandbox could use up what all others, and the host's own daemons, need.
fn as_owner<T>(ids: IdMap, create: impl FnOnce() -> T) -> io::Result<T> {
    let IdMap::Range(base) = ids else { return Ok(create()) };
    set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    set_thread_res_uid(Uid::ROOT, Uid::from_raw(base), Uid::ROOT)?;
    let created = create();
    if set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).is_err() {
        // The server starts another spawner.
        std::process::exit(1);
    }
    Ok(created)
}
