//! Turns a [`Spec`] into the jail's plan, and the matching instructions for the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{CpuSet, sched_getaffinity};
use stockade_jail::users::{IdMap, Range, USER};
use stockade_jail::{FIRST_HANDLE_FD, Handle, LISTENER_FD, Plan, RootPlan};
use stockade_wire::{Boot, CgroupEntry, Counter, SpoolFile};

use super::host::Host;
use crate::Spec;

pub fn draw(host: &Host, dir: &Path, scratch: &Path, spec: &Spec, range: Option<&Range>) -> io::Result<Plan> {
    // Not named after its folder, which a copy of the data directory has too.
    let cgroup = host.cgroup.child(&format!("stockade-{:016x}", getrandom::u64()?));
    let workload = cgroup.workload();

    let mut handles = Vec::new();
    let mut pass_on = |handle| {
        handles.push(handle);
        FIRST_HANDLE_FD + handles.len() as i32 - 1
    };
    let mut clone3_pass = None;
    let entry = match (workload.unified(), workload.tasks_files()) {
        (Some(folder), _) => {
            let pass = *clone3_pass.insert([getrandom::u64()?, getrandom::u64()?]);
            CgroupEntry::Clone { fd: pass_on(Handle::Cgroup(folder.into())), pass }
        }
        (None, files) if files.is_empty() => CgroupEntry::None,
        (None, files) => CgroupEntry::Tasks { fds: files.into_iter().map(Handle::Write).map(&mut pass_on).collect() },
    };
    let spool = SpoolFile {
        fd: pass_on(Handle::ReadWrite(dir.join(super::SPOOL))),
        process_bytes: spec.output.process_bytes,
        total_bytes: spec.output.sandbox_bytes,
        headroom_bytes: spec.output.headroom_bytes,
    };
    let mut counter =
        |file: Option<PathBuf>, key: &str| Some(Counter { fd: pass_on(Handle::Read(file?)), key: key.into() });
    let boot = Boot {
        listener_fd: LISTENER_FD,
        entry,
        oom_kills: counter(workload.oom_events(), "oom_kill"),
        refused_forks: counter(workload.pids_events(), "max"),
        pids: if host.capabilities().limits_pids { spec.caps.pids } else { u64::MAX },
        own_disk: host.is_root,
        is_on_gvisor: false,
        spool,
    };

    Ok(Plan {
        dir: dir.into(),
        scratch: scratch.into(),
        ids: match (range, &host.subordinate) {
            (Some(range), _) => IdMap::Range(range.base()),
            (None, Some(_)) => IdMap::Subordinate,
            (None, None) => spec.only_ids.map_or(IdMap::Single(USER, USER), |(uid, gid)| IdMap::Single(uid, gid)),
        },
        cgroup,
        caps: spec.caps,
        limit_processes: host.limits_processes_by_rlimit,
        processors: choose_processors(spec.caps.cpus)?,
        hostname: "sandbox".into(),
        // Shared memory outlives its writer, so a full /dev/shm must leave room for the next command.
        root: RootPlan {
            overlays: spec.overlays.clone(),
            volumes: spec.volumes.clone(),
            protected: spec.protected.clone(),
            additions: spec.additions.clone(),
            is_harvested: spec.is_harvested,
            nest: None,
            shared_memory_mib: (spec.caps.memory_bytes >> 21).max(1),
        },
        handles,
        clone3_pass,
        input: serde_json::to_string(&boot)?,
    })
}

/// As many processors as were granted, in rotation, so that `nproc` and thread pools match the grant.
fn choose_processors(cpus: f64) -> io::Result<Vec<usize>> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let allowed = sched_getaffinity(None)?;
    let count = cpus.ceil() as usize;
    if count >= allowed.count() as usize {
        return Ok(Vec::new());
    }
    let all: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).collect();
    let first = NEXT.fetch_add(count, Ordering::Relaxed) % all.len();
    Ok(all.into_iter().cycle().skip(first).take(count).collect())
}
