//! All the sandbox's commands and file operations: starting, timing, ending and forgetting them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, wait};
use stockade_wire::{Boot, Event, Exit, Failure, FailureKind, MAX_DATA};

use crate::agent::Readers;
use crate::child::{Report, Task, start_failure};
use crate::descendants::{self, Census};
use crate::keeper::Keeper;
use crate::limits::Reading;
use crate::process::{Pipe, Process};

pub type Key = u64;

/// With this many the agent's buffers still fit the memory that it is given.
const MAX_ALIVE: usize = 256;
/// How many finished commands can still be attached to.
const KEPT_FINISHED: usize = 16;
/// How often to look for a fork bomb among the children that finished commands left behind.
const PATROL: Duration = Duration::from_secs(1);

pub struct Table {
    boot: Boot,
    processes: BTreeMap<Key, Process>,
    spare_keeper: Option<Keeper>,
    next_key: Key,
    buffer: Vec<u8>,
    last_patrol: Instant,
    refused_forks_seen: u64,
}

impl Table {
    pub fn new(boot: Boot) -> Self {
        let (processes, buffer) = (BTreeMap::new(), vec![0; MAX_DATA]);
        Self {
            boot,
            processes,
            spare_keeper: None,
            next_key: 0,
            buffer,
            last_patrol: Instant::now(),
            refused_forks_seen: 0,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Process)> {
        self.processes.iter().map(|(key, process)| (*key, process))
    }

    pub fn get(&self, key: Key) -> Option<&Process> {
        self.processes.get(&key)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Process> {
        self.processes.get_mut(&key)
    }

    pub fn find(&self, name: &str) -> Result<Key, Failure> {
        let found = self.iter().find(|(_, process)| process.name.as_deref() == Some(name));
        found
            .map(|(key, _)| key)
            .ok_or_else(|| Failure::new(FailureKind::NoProcess, format_args!("there is no process `{name}`")))
    }

    pub fn running(&self) -> Vec<String> {
        self.processes.values().filter(|it| it.is_running_command()).filter_map(|it| it.name.clone()).collect()
    }

    pub fn start(&mut self, task: Task) -> Result<Key, Failure> {
        self.patrol();
        if self.processes.values().filter(|process| !process.is_gone()).count() >= MAX_ALIVE {
            let why = format_args!("{MAX_ALIVE} commands still have processes, which is the limit");
            return Err(Failure::new(FailureKind::ProcessLimit, why));
        }
        let start = |keeper| Process::start(&task, keeper, Reading::take(&self.boot));
        // The spare may have been killed.
        let process = match self.spare_keeper.take().map(start) {
            Some(Ok(process)) => process,
            _ => Keeper::start(&self.boot.entry).and_then(start).map_err(start_failure)?,
        };
        self.next_key += 1;
        self.processes.insert(self.next_key, process);
        Ok(self.next_key)
    }

    pub fn signal(&mut self, key: Key, signal: i32) -> Result<(), Failure> {
        let running = self.get(key).filter(|process| process.end.is_none()).and_then(|process| process.pid);
        if signal == libc::SIGKILL {
            self.kill(key);
            return Ok(());
        }
        let group = running.ok_or_else(|| Failure::new(FailureKind::NoProcess, "the process has ended"))?;
        descendants::signal(-group, signal).map_err(|error| Failure::new(FailureKind::Invalid, error))
    }

    /// The stream that started the process is gone, so no more input will come. A file operation is given up too.
    pub fn abandon(&mut self, key: Key) {
        let Some(process) = self.get_mut(key) else { return };
        // A write sees its input cut off, and removes what it wrote.
        if process.stdin.take().is_none() && process.name.is_none() {
            self.kill(key);
        }
    }

    /// Collects ended children: keepers, and any orphan whose keeper was killed.
    pub fn reap(&mut self) {
        while let Ok(Some((pid, _))) = wait(WaitOptions::NOHANG) {
            if let Some(process) = self.processes.values_mut().find(|process| process.keeper == Some(pid)) {
                process.keeper = None;
            }
        }
    }

    pub fn read(&mut self, key: Key, pipe: Pipe) {
        let Some(process) = self.processes.get_mut(&key) else { return };
        for report in process.read(pipe, &mut self.buffer) {
            let Some(process) = self.processes.get_mut(&key).filter(|process| process.end.is_none()) else { return };
            let exit = match report {
                Report::Started(pid) => {
                    process.pid = Some(pid);
                    continue;
                }
                Report::Failed(failure) => return process.finish(Event::Failed(failure), &mut self.buffer),
                Report::Ended { exit, is_free } => {
                    if let Some(keeper) = process.reusable.take().filter(|_| is_free) {
                        (process.keeper, self.spare_keeper) = (None, Some(keeper));
                    }
                    exit
                }
                Report::KeeperLost => {
                    let _ = process.pid.map(|group| descendants::signal(-group, libc::SIGKILL));
                    Exit { signal: Some(libc::SIGKILL as u8), ..Exit::default() }
                }
            };
            self.end(key, exit);
        }
    }

    pub fn next_wake(&self) -> Option<Duration> {
        let patrol = self.left_behind().next().map(|_| self.last_patrol + PATROL);
        let soonest = self.processes.values().filter_map(|process| process.deadline).chain(patrol).min()?;
        Some(soonest.saturating_duration_since(Instant::now()))
    }

    pub fn keep_time(&mut self) {
        let now = Instant::now();
        let due = self.iter().filter(|(_, process)| process.deadline.is_some_and(|deadline| deadline <= now));
        for key in due.map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(process) = self.get_mut(key) {
                (process.deadline, process.timed_out) = (None, true);
            }
            self.kill(key);
        }
        if now >= self.last_patrol + PATROL {
            self.patrol();
        }
    }

    /// Trims output that has been read, and forgets what is over and has no stream.
    pub fn tidy(&mut self, readers: impl Fn(Key) -> Readers) {
        let (mut finished, mut forgotten) = (0, Vec::new());
        for (&key, process) in self.processes.iter_mut().rev() {
            let readers = readers(key);
            process.stdout.spool.trim(readers.iter().flatten().map(|at| at.stdout).min());
            process.stderr.spool.trim(readers.iter().flatten().map(|at| at.stderr).min());
            if process.is_gone() && readers.is_empty() {
                finished += usize::from(process.name.is_some());
                if process.name.is_none() || finished > KEPT_FINISHED {
                    forgotten.push(key);
                }
            }
        }
        self.processes.retain(|key, _| !forgotten.contains(key));
    }

    fn end(&mut self, key: Key, mut exit: Exit) {
        let Some(process) = self.get(key) else { return };
        let failed = exit.code != 0 || exit.signal.is_some();
        let event = if process.name.is_none() {
            let why = "the file operation was killed; the sandbox may be out of memory";
            if failed { Event::Failed(Failure::new(FailureKind::Other, why)) } else { Event::Done }
        } else {
            let (before, now) = (process.before, Reading::take(&self.boot));
            // The counters are the sandbox's. A command that succeeded is named only if no other could be the cause.
            let suspect = failed || !self.iter().any(|(other, it)| other != key && it.is_running_command());
            // Counting processes is slow, and pointless after a success that left none.
            let may_be_crowded = failed || process.keeper.is_some();
            exit.timed_out = process.timed_out;
            exit.oom_killed = suspect && now.oom_kills > before.oom_kills;
            exit.pids_exhausted = suspect
                && (now.refused_forks > before.refused_forks
                    || process.was_crowding
                    || (may_be_crowded && self.is_crowded()));
            exit.disk_full = now.disk_full && (failed || (suspect && !before.disk_full));
            if suspect {
                for other in self.processes.values_mut() {
                    other.before = now;
                }
            }
            Event::Exited(exit)
        };
        if let Some(process) = self.processes.get_mut(&key) {
            process.finish(event, &mut self.buffer);
        }
        if exit.pids_exhausted {
            self.patrol();
        }
    }

    /// Without a counter of refused forks, the limit is taken as hit when the sandbox is seen at it.
    fn is_crowded(&self) -> bool {
        self.boot.refused_forks.is_none() && Census::take().threads() >= self.boot.pids
    }

    fn left_behind(&self) -> impl Iterator<Item = (Key, Pid)> {
        self.iter().filter(|(_, process)| process.end.is_some()).filter_map(|(key, it)| Some((key, it.keeper?)))
    }

    /// If the process limit has been hit and a finished command's children hold half of it, ends them.
    fn patrol(&mut self) {
        self.last_patrol = Instant::now();
        if self.left_behind().next().is_none() {
            return;
        }
        let refused = Reading::take(&self.boot).refused_forks;
        if std::mem::replace(&mut self.refused_forks_seen, refused) < refused || self.is_crowded() {
            let census = Census::take();
            let worst = self.left_behind().map(|(key, keeper)| (census.threads_below(keeper), key)).max();
            if let Some((_, key)) = worst.filter(|(threads, _)| *threads >= self.boot.pids / 2) {
                self.kill(key);
            }
        }
    }

    fn kill(&mut self, key: Key) {
        let crowded = self.is_crowded();
        let Some(process) = self.get_mut(key) else { return };
        (process.was_crowding, process.reusable) = (crowded, None);
        if process.keeper.is_some_and(descendants::kill_all) {
            process.keeper = None;
        }
    }
}
