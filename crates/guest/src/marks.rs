//! Stands in for a subreaper on gVisor, which before July 2023 had none.
//!
//! A keeper marks itself by a limit that no kernel enforces, and its descendants inherit the mark. An orphan that has
//! it counts as that keeper's child.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getpid, set_child_subreaper, setrlimit};

use crate::descendants::Census;

const FIRST: u64 = 1 << 60;
const LOOK_EVERY: libc::timespec = libc::timespec { tv_sec: 2, tv_nsec: 0 };

static IS_NEEDED: OnceLock<bool> = OnceLock::new();

/// For process 1, before it forks. Those releases let it set the flag, and never let it read that.
pub fn probe() {
    IS_NEEDED.get_or_init(|| rustix::process::child_subreaper().is_err());
}

fn is_needed() -> bool {
    IS_NEEDED.get() == Some(&true)
}

/// Has every descendant of this process stay below it.
pub fn adopt_descendants() -> io::Result<()> {
    let mark = Some(FIRST + u64::from(std::process::id()));
    Ok(if is_needed() {
        setrlimit(Resource::Rss, Rlimit { current: mark, maximum: mark })
    } else {
        set_child_subreaper(Some(getpid()))
    }?)
}

/// For a child of process 1.
pub fn keeper_of(pid: i32) -> Option<i32> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes one `rlimit` through the pointer.
    let is_read = is_needed() && unsafe { libc::prlimit(pid, libc::RLIMIT_RSS, std::ptr::null(), &mut limit) } == 0;
    i32::try_from(limit.rlim_max.checked_sub(FIRST)?).ok().filter(|keeper| is_read && *keeper != pid)
}

/// For a keeper that has no child.
pub fn has_orphans() -> bool {
    is_needed() && Census::take().threads_below(getpid()) > 0
}

/// Whoever kills them says so with `SIGCONT`, which is blocked like every signal.
pub fn wait_for_orphans() {
    while has_orphans() {
        // SAFETY: the set is initialised before it is used.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGCONT);
            libc::sigtimedwait(&set, std::ptr::null_mut(), &LOOK_EVERY);
        }
    }
}
