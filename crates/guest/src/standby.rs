//! A child that is made while the server records a command, and waits to be told what that is.
//!
//! It has its pipes and is in the workload's cgroup, which is a third of what starting a command takes. There is one
//! only while nothing else runs, so no workload meets it.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use rustix::process::{Pid, WaitOptions, waitpid};
use stockade_wire::CgroupEntry;

use crate::child::{self, ChildPipes, Plain, Task};
use crate::fork::Lender;
use crate::keeper::{Keeper, LONGEST_IN_MESSAGE, exit};
use crate::limits::Reading;
use crate::pipe::{Ends, Plumbing};
use crate::process::Process;
use crate::user::Tables;

/// The command may be refused, or wait for an approval. On gVisor the hint comes long before, in the warm pool.
const PATIENCE: Duration = Duration::from_millis(100);

/// The agent's side. Once this is dropped, the child and its keeper end.
pub struct Standby {
    keeper: Keeper,
    ends: Ends,
    before: Reading,
    pub until: Option<Instant>,
}

impl Standby {
    pub fn order(keeper: Keeper, read_limits: impl FnOnce() -> Reading) -> Option<Self> {
        let Plumbing { ends, theirs } = Plumbing::new(None).ok()?;
        keeper.stand_by(&theirs).ok()?;
        let until = (!crate::is_on_gvisor()).then(|| Instant::now() + PATIENCE);
        Some(Self { keeper, ends, before: read_limits(), until })
    }

    pub fn keeper(&self) -> Pid {
        self.keeper.pid
    }

    /// Returns when both are gone. A keeper that lends its memory cannot be stopped, or saved.
    pub fn dismiss(self) {
        let keeper = self.keeper.pid;
        drop(self);
        crate::descendants::kill_all(keeper);
    }

    /// Gives nothing, and has begun nothing, if the task does not fit or the keeper has gone.
    pub fn release(self, task: &Task) -> Option<Process> {
        let fits = !matches!(task, Task::Command(start) if start.terminal.is_some());
        (fits && self.keeper.release(task).is_ok()).then(|| Process::new(task, self.keeper, self.before, self.ends))
    }
}

pub enum Released {
    Running(Pid),
    /// It is for the keeper to start, as any other.
    Declined(Task),
}

/// The keeper's side. Gives nothing if no task comes.
pub fn wait(jobs: &OwnedFd, pipes: &ChildPipes, entry: &CgroupEntry, lender: Option<&mut Lender>) -> Option<Released> {
    let mut text = [0; LONGEST_IN_MESSAGE];
    let mut receive = || {
        let (length, _) = rustix::io::retry_on_intr(|| rustix::net::recv(jobs, &mut text, RecvFlags::empty())).ok()?;
        serde_json::from_slice::<Task>(text.get(..length)?).ok()
    };
    let (mut task, mut plain, may_be_torn) = (None, None, AtomicBool::new(false));
    let body = &mut || {
        if child::detach(false, pipes, entry, Some(jobs.as_raw_fd())).is_err() {
            return 1;
        }
        may_be_torn.swap(true, Ordering::SeqCst);
        let tables = Tables::read_at_once();
        task = receive();
        plain = task.as_ref().and_then(|task| Plain::prepare(task, || tables));
        may_be_torn.store(false, Ordering::SeqCst);
        plain.as_mut().map_or(1, |it| it.execute(pipes))
    };
    // SAFETY: it uses the heap only while `may_be_torn` is set, and if it ends so, this process ends at once.
    let spawned = lender.and_then(|lender| unsafe { lender.spawn(entry, body) }.ok());
    if may_be_torn.load(Ordering::SeqCst) {
        exit(1);
    }
    match (spawned, plain) {
        (Some(pid), Some(plain)) => {
            plain.explain(pipes);
            Some(Released::Running(pid))
        }
        _ => {
            let _ = spawned.map(|pid| rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())));
            task.or_else(receive).map(Released::Declined)
        }
    }
}
