//! All the sandbox's commands and file operations: starting, timing, ending and forgetting them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, wait};
use stockade_wire::{Boot, Event, Exit, Failure, FailureKind, MAX_DATA, Status};

use crate::call::Call;
use crate::child::{Report, Task, start_failure};
use crate::descendants::{self, Census};
use crate::history::{self, History};
use crate::keeper::Keeper;
use crate::limits::{Reading, is_disk_full};
use crate::output::{Arena, Reader, STALL};
use crate::pipe::Plumbing;
use crate::process::{Pipe, Process};
use crate::standby::Standby;
use crate::terminal;

pub type Key = u64;

/// With this many the agent's buffers still fit the memory that it is given.
const MAX_ALIVE: usize = 256;
/// How often to look for a fork bomb among the children that finished commands left behind.
const PATROL: Duration = Duration::from_secs(1);
/// How long a command's leftover processes get to close its output, as a `tee` that it wrote through is about to.
const LAST_WORDS: Duration = Duration::from_millis(40);
/// How long a named shell gets to write down its state at a timeout.
const SAVING: Duration = Duration::from_millis(250);
/// Under a lower limit of processes, a standby that is just ending might be in the next command's way.
const ROOM_FOR_STANDBY: u64 = 16;

pub struct Table {
    boot: Boot,
    /// Those that have a process or a stream.
    processes: BTreeMap<Key, Process>,
    history: History,
    arena: Arena,
    spare_keeper: Option<Keeper>,
    spare_plumbing: Option<Plumbing>,
    standby: Option<Standby>,
    /// A keeper has been killed, and what was below it may live on.
    may_have_strays: bool,
    next_key: Key,
    buffer: Vec<u8>,
    last_patrol: Instant,
    refused_forks_seen: u64,
}

impl Table {
    pub fn new(boot: Boot, mut arena: Arena) -> Self {
        let history = History::load(&mut arena);
        Self {
            boot,
            processes: BTreeMap::new(),
            next_key: history.iter().count() as Key,
            history,
            arena,
            spare_keeper: None,
            spare_plumbing: None,
            standby: None,
            may_have_strays: false,
            buffer: vec![0; MAX_DATA],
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

    pub fn with_arena(&mut self, key: Key) -> Option<(&Process, &mut Arena)> {
        Some((self.processes.get(&key)?, &mut self.arena))
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    /// By name, by the context that it was the last to serve, or by a prefix of its name. One that is over comes
    /// back from the history until the next [`Self::tidy`] that finds it without a stream.
    pub fn find(&mut self, wanted: &str) -> Result<Key, Failure> {
        let matching = |matches: &dyn Fn(&Status) -> bool| {
            let all = self.iter().chain(self.history.iter());
            all.filter(|(_, it)| it.command.as_ref().is_some_and(matches)).map(|(key, _)| key).collect::<Vec<_>>()
        };
        let exact = matching(&|it| it.process == wanted || it.context.as_deref() == Some(wanted)).into_iter().max();
        let key = match exact.map_or_else(|| matching(&|it| it.process.starts_with(wanted)), |key| vec![key])[..] {
            [key] => key,
            [] => return Err(Failure::new(FailureKind::NoProcess, format_args!("there is no process `{wanted}`"))),
            _ => {
                return Err(Failure::new(
                    FailureKind::AmbiguousProcess,
                    format_args!("several processes start with `{wanted}`"),
                ));
            }
        };
        self.processes.extend(self.history.take(key).map(|process| (key, process)));
        Ok(key)
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.iter().chain(self.history.iter()).collect::<BTreeMap<_, _>>().into_values()
    }

    pub fn usage(&self) -> stockade_wire::Usage {
        let disk = self.boot.own_disk.then(|| rustix::fs::statvfs("/").ok()).flatten();
        let disk_bytes = disk.map_or(0, |disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize);
        stockade_wire::Usage { disk_bytes, ..Census::take().usage() }
    }

    pub fn save(&mut self) -> Result<(), Failure> {
        let index = history::index(self.all());
        self.arena.save(&index).map_err(|error| Failure::new(FailureKind::Other, error))
    }

    pub fn start(&mut self, task: Task) -> Result<Key, Failure> {
        self.patrol();
        if self.processes.values().filter(|process| !process.is_gone()).count() >= MAX_ALIVE {
            let why = format_args!("{MAX_ALIVE} commands still have processes, which is the limit");
            return Err(Failure::new(FailureKind::ProcessLimit, why));
        }
        let released = self.standby.take().and_then(|standby| standby.release(&task));
        let process = released.map_or_else(|| self.start_anew(&task), Ok)?;
        self.next_key += 1;
        self.processes.insert(self.next_key, process);
        Ok(self.next_key)
    }

    fn start_anew(&mut self, task: &Task) -> Result<Process, Failure> {
        // On gVisor the disk is slow to ask, and a command far slower to start, so it need not wait.
        let is_late = crate::is_on_gvisor();
        let before = if is_late { Reading::of_counters(&self.boot) } else { Reading::take(&self.boot) };
        let mut start = |keeper| Process::start(task, keeper, before, &mut self.spare_plumbing);
        // The spare may have been killed.
        let mut process = match self.spare_keeper.take().map(&mut start) {
            Some(Ok(process)) => process,
            _ => Keeper::start(&self.boot.entry).and_then(start).map_err(start_failure)?,
        };
        process.before.disk_full |= is_late && is_disk_full(&self.boot);
        Ok(process)
    }

    pub fn expect_command(&mut self) {
        let is_quiet = !self.may_have_strays && self.processes.values().all(Process::is_gone);
        if is_quiet && self.standby.is_none() && self.boot.pids >= ROOM_FOR_STANDBY {
            let keeper = self.spare_keeper.take().or_else(|| Keeper::start(&self.boot.entry).ok());
            self.standby = keeper.and_then(|keeper| Standby::order(keeper, || Reading::take(&self.boot)));
        }
    }

    pub fn dismiss_standby(&mut self) {
        self.standby.take().into_iter().for_each(Standby::dismiss);
    }

    /// On gVisor a fork takes ten milliseconds, so the first is made while no command waits for it.
    pub fn fork_ahead(&mut self) {
        self.spare_keeper = crate::is_on_gvisor().then(|| Keeper::start(&self.boot.entry).ok()).flatten();
    }

    /// The same for pipes, whenever nothing runs. In a container they would count against a limit of the host's.
    pub fn plumb_ahead(&mut self) {
        if crate::is_on_gvisor() && self.spare_plumbing.is_none() && self.processes.is_empty() {
            self.spare_plumbing = Plumbing::new(None).ok();
        }
    }

    /// On gVisor a keeper that waits for a job may not outlast a checkpoint.
    pub fn distrust_spare(&mut self) {
        self.spare_keeper.take_if(|_| crate::is_on_gvisor());
    }

    pub fn begin_call(&mut self, key: Key, mark: String, timeout_ms: Option<u64>) -> Result<(), Failure> {
        let Some(process) = self.get_mut(key) else { return Ok(()) };
        process.running()?;
        process.call =
            process.keeper.zip(process.pid()).map(|(keeper, pid)| Call::begin(mark, timeout_ms, keeper, pid));
        Ok(())
    }

    pub fn signal(&mut self, key: Key, signal: i32) -> Result<(), Failure> {
        let Some(process) = self.get(key) else { return Ok(()) };
        if signal == libc::SIGKILL && process.keeper.is_some() {
            self.kill(key);
            return Ok(());
        }
        process.running()?;
        if let (libc::SIGINT, Some(call), Some(keeper), Some(pid)) =
            (signal, &process.call, process.keeper, process.pid())
        {
            call.interrupt(keeper, pid, signal);
            return Ok(());
        }
        // On a terminal, these go where their keys would send them.
        let is_typed = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&signal);
        let group = process.terminal().filter(|_| is_typed).and_then(terminal::foreground).or(process.pid());
        let sent = group.map(|group| descendants::signal(-group, signal));
        match sent {
            Some(Ok(())) => Ok(()),
            _ => Err(Failure::new(FailureKind::ProcessEnded, "the process has ended")),
        }
    }

    /// The stream that started the process is gone, so no more input will come. A file operation that only reads is
    /// killed. A write sees its input cut off, and removes what it wrote; other changes run to their end.
    pub fn abandon(&mut self, key: Key) {
        let Some(process) = self.get_mut(key) else { return };
        process.lose_starter();
        if process.only_reads {
            self.kill(key);
        }
    }

    /// Collects ended children: keepers, and any orphan whose keeper was killed.
    pub fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.standby.take_if(|standby| standby.keeper() == pid);
            if let Some(process) = self.processes.values_mut().find(|process| process.keeper == Some(pid)) {
                self.may_have_strays |= status.signaled();
                process.keeper = None;
            }
        }
    }

    pub fn read(&mut self, key: Key, pipe: Pipe) {
        let Some(process) = self.processes.get_mut(&key) else { return };
        for report in process.read(pipe, &mut self.buffer) {
            let Some(process) = self.processes.get_mut(&key).filter(|process| process.end.is_none()) else { return };
            let exit = match report {
                Report::Started { pid, size } => {
                    process.started = Some(Event::Started { pid, size });
                    continue;
                }
                Report::Failed(failure) => return process.finish(Event::Failed(failure), &mut self.buffer),
                Report::Ended { exit, is_free } => {
                    if let Some(keeper) = process.reusable.take().filter(|_| is_free) {
                        (process.keeper, self.spare_keeper) = (None, Some(keeper));
                    }
                    if !is_free && process.timed_out {
                        self.kill(key);
                    } else if !is_free && exit.signal.is_none() && process.has_open_output() {
                        (process.ending, process.deadline) = (Some((exit, Instant::now() + LAST_WORDS)), None);
                        continue;
                    }
                    exit
                }
                Report::KeeperLost if process.ending.is_some() => continue,
                Report::KeeperLost => {
                    let _ = process.pid().map(|group| descendants::signal(-group, libc::SIGKILL));
                    Exit { signal: Some(libc::SIGKILL as u8), ..Exit::default() }
                }
            };
            self.end(key, exit);
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let patrol = self.left_behind().next().map(|_| self.last_patrol + PATROL);
        // A reader may turn out to have stalled.
        let is_clogged = self.processes.values().any(|it| it.is_running_command() && it.output.is_clogged());
        let recheck = is_clogged.then(|| Instant::now() + STALL / 4);
        let dismissal = self.standby.as_ref().and_then(|standby| standby.until);
        self.processes.values().filter_map(Process::next_wake).chain(patrol).chain(recheck).chain(dismissal).min()
    }

    /// The time that the sandbox was paused counts against no timeout.
    pub fn postpone(&mut self, by: Duration) {
        for process in self.processes.values_mut() {
            process.deadline.iter_mut().chain(process.ending.as_mut().map(|(_, at)| at)).for_each(|at| *at += by);
            process.call.iter_mut().for_each(|call| call.postpone(by));
        }
    }

    pub fn keep_time(&mut self) {
        let now = Instant::now();
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        self.standby.take_if(|standby| is_due(standby.until));
        let (mut doomed, mut ended) = (Vec::new(), Vec::new());
        for (&key, process) in &mut self.processes {
            if is_due(process.deadline) {
                let may_save = process.has_state && !process.timed_out;
                let is_saving =
                    may_save && process.pid().is_some_and(|pid| descendants::signal(pid, libc::SIGTERM).is_ok());
                (process.deadline, process.timed_out) = (is_saving.then(|| now + SAVING), true);
                doomed.extend((!is_saving).then_some(key));
            }
            if let (Some(keeper), Some(pid)) = (process.keeper, process.pid())
                && let Some(call) = process.call.as_mut().filter(|call| is_due(call.next_interrupt))
                && call.time_out(keeper, pid)
            {
                doomed.push(key);
            }
            if is_due(process.close_again_at) {
                process.close_input();
            }
            ended.extend(
                process.ending.filter(|(_, at)| *at <= now || !process.has_open_output()).map(|(exit, _)| (key, exit)),
            );
        }
        doomed.into_iter().for_each(|key| self.kill(key));
        ended.into_iter().for_each(|(key, exit)| self.end(key, exit));
        if now >= self.last_patrol + PATROL {
            self.patrol();
        }
    }

    /// Stores new output, and moves what is over and has no stream to the history. `streams` has an entry for each
    /// process that has any, with those that read its output.
    pub fn tidy(&mut self, mut streams: BTreeMap<Key, Vec<Reader>>) {
        let mut pending = Vec::new();
        for (&key, process) in &mut self.processes {
            let readers = streams.get_mut(&key).map(Vec::as_mut_slice);
            let is_over = readers.is_none() && process.is_gone();
            let readers = readers.unwrap_or_default();
            // Someone at a terminal must not have to wait for a backlog after Ctrl-C.
            readers.iter_mut().for_each(|reader| reader.paces |= process.has_terminal());
            process.output.heed(readers, process.is_unattended);
            if is_over || process.output.has_whole_block() {
                pending.push((key, is_over));
            }
        }
        for (key, is_over) in pending {
            let Some(mut process) = self.processes.remove(&key) else { continue };
            let budget = if process.command.is_some() { self.arena.process_blocks() } else { 0 };
            let own_blocks = process.output.blocks();
            let make_room = &mut |arena: &mut Arena| {
                let larger = self.processes.values_mut().filter(|it| it.output.blocks() > own_blocks);
                self.history.shed(arena)
                    || larger.max_by_key(|it| it.output.blocks()).is_some_and(|it| it.output.shed(arena))
            };
            process.output.store(&mut self.arena, budget, make_room);
            if !is_over {
                self.processes.insert(key, process);
            } else if process.is_worth_a_record() && matches!(process.end, Some(Event::Exited(_))) {
                process.output.seal(&mut self.arena, make_room);
                process.close_pipes();
                self.history.add(key, process, &mut self.arena);
            }
        }
    }

    fn end(&mut self, key: Key, mut exit: Exit) {
        let Some(process) = self.get(key) else { return };
        let failed = exit.code != 0 || exit.signal.is_some();
        let event = if process.command.is_none() {
            let why = "the file operation was killed; the sandbox may be out of memory";
            if failed { Event::Failed(Failure::new(FailureKind::Other, why)) } else { Event::Done }
        } else {
            let (before, now) = (process.before, Reading::take(&self.boot));
            // The counters are the sandbox's. A command that succeeded is named only if no other could be the cause.
            let suspect = failed || !self.iter().any(|(other, it)| other != key && it.is_at_work());
            // Counting processes is slow, and pointless after a success that left none.
            let may_be_crowded = failed || process.keeper.is_some();
            exit.timed_out = process.timed_out;
            exit.duration_ms = process.began.map_or(0, |began| began.elapsed().as_millis() as u64);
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
        let refused = Reading::of_counters(&self.boot).refused_forks;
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
        (process.was_crowding, process.reusable) = (process.was_crowding || crowded, None);
        if process.keeper.is_some_and(descendants::kill_all) {
            process.keeper = None;
        }
    }
}
