//! Commands that are over: which are remembered, whose output gives way first, and what the next agent gets.

use std::collections::BTreeMap;

use stockade_wire::{Exit, Status};

use crate::output::{Arena, Output};
use crate::process::Process;
use crate::table::Key;

/// How many are remembered of those whose client saw their end, and of those that were detached.
const KEPT: [usize; 2] = [256, 1024];

#[derive(Default)]
pub struct History([BTreeMap<Key, Process>; 2]);

impl History {
    /// What the last agent saved. Its keys are the first ones.
    pub fn load(arena: &mut Arena) -> Self {
        let saved: Option<Vec<(Status, Output)>> =
            arena.take_index().and_then(|index| serde_json::from_slice(&index).ok());
        let mut history = Self::default();
        for (key, (status, output)) in (0..).zip(saved.unwrap_or_default()) {
            history.0[usize::from(status.detached)].insert(key, Process::restore(status, output));
        }
        arena.occupy(&history.iter().flat_map(|(_, process)| process.output.slots()).collect());
        history
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Process)> {
        self.0.iter().flatten().map(|(key, process)| (*key, process))
    }

    pub fn add(&mut self, key: Key, process: Process, arena: &mut Arena) {
        let class = usize::from(process.is_detached());
        while self.0[class].len() >= KEPT[class]
            && let Some((_, oldest)) = self.0[class].pop_first()
        {
            oldest.output.slots().for_each(|slot| arena.release(slot));
        }
        self.0[class].insert(key, process);
    }

    pub fn take(&mut self, key: Key) -> Option<Process> {
        self.0.iter_mut().find_map(|class| class.remove(&key))
    }

    /// Frees one block, from the oldest command that was not detached if there is one.
    pub fn shed(&mut self, arena: &mut Arena) -> bool {
        self.0.iter_mut().flat_map(BTreeMap::values_mut).any(|process| process.output.shed(arena))
    }
}

/// The sandbox is about to be stopped, which kills those that still run.
pub fn index<'a>(processes: impl Iterator<Item = &'a Process>) -> Vec<u8> {
    let record = |process: &'a Process| {
        let mut status = process.status()?;
        let duration_ms = process.began.map_or(0, |began| began.elapsed().as_millis() as u64);
        status.exit.get_or_insert(Exit { signal: Some(libc::SIGKILL as u8), duration_ms, ..Exit::default() });
        Some((status, &process.output))
    };
    serde_json::to_vec(&processes.filter_map(record).collect::<Vec<_>>()).unwrap_or_default()
}
