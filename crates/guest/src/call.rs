//! An interpreter's current call. The agent follows it, so that it is work and has its timeout while no server runs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::descendants::{self, Census};

/// How long code may ignore the interrupts after its timeout.
const GRACE: Duration = Duration::from_secs(3);
const REPEAT: Duration = Duration::from_millis(750);

pub struct Call {
    /// The call is over when these bytes come on standard error.
    mark: Vec<u8>,
    /// The last bytes there, in which the mark may have begun.
    seen: Vec<u8>,
    /// What earlier calls left running.
    spared: BTreeSet<i32>,
    deadline: Option<Instant>,
    pub next_interrupt: Option<Instant>,
}

impl Call {
    pub fn begin(mark: String, timeout_ms: Option<u64>, keeper: Pid, interpreter: i32) -> Self {
        let deadline = timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let mut spared = Census::take().below(keeper, &BTreeSet::new());
        spared.remove(&interpreter);
        Self { mark: mark.into(), seen: Vec::new(), spared, deadline, next_interrupt: deadline }
    }

    pub fn postpone(&mut self, by: Duration) {
        self.deadline.iter_mut().chain(&mut self.next_interrupt).for_each(|at| *at += by);
    }

    pub fn ends_with(&mut self, stderr: &[u8]) -> bool {
        self.seen.drain(..self.seen.len().saturating_sub(self.mark.len()));
        self.seen.extend_from_slice(stderr);
        memchr::memmem::find(&self.seen, &self.mark).is_some()
    }

    /// Interrupts the interpreter, and sends `signal` to the processes that this call has started.
    pub fn interrupt(&self, keeper: Pid, interpreter: i32, signal: i32) {
        let started = Census::take().below(keeper, &self.spared);
        let _ = descendants::signal(interpreter, libc::SIGINT);
        for pid in started.into_iter().filter(|pid| *pid != interpreter) {
            let _ = descendants::signal(pid, signal);
        }
    }

    /// Says whether the interpreter should be killed instead. Code may catch one interrupt, so they are repeated.
    pub fn time_out(&mut self, keeper: Pid, interpreter: i32) -> bool {
        self.interrupt(keeper, interpreter, libc::SIGKILL);
        self.next_interrupt = Some(Instant::now() + REPEAT);
        self.deadline.is_some_and(|deadline| deadline.elapsed() >= GRACE)
    }
}
