//! A process's two outputs: what is kept of them, in which order they came, and when the process must wait.

mod arena;
mod spool;

use std::time::{Duration, Instant};

pub use arena::{Arena, BLOCK};
use serde::{Deserialize, Serialize};
use spool::Spool;
use stockade_wire::Offsets;

/// A reader this far behind is busy, not waiting for more.
const BEHIND: u64 = 4 * BLOCK as u64;
/// A reader that has taken nothing for this long no longer holds the process back for one that waits.
pub const STALL: Duration = Duration::from_secs(2);
/// Past this many changes between the outputs, their order is remembered more coarsely.
const MAX_TURNS: usize = 256;
/// The end of a finished process's output stays in memory if it is this short.
const SMALL: usize = 4096;

/// For standard output, then standard error.
pub type Position = [u64; 2];

pub fn position(offsets: Offsets) -> Position {
    [offsets.stdout, offsets.stderr]
}

pub fn offsets([stdout, stderr]: Position) -> Offsets {
    Offsets { stdout, stderr }
}

#[derive(Clone, Copy)]
pub struct Reader {
    pub at: Position,
    /// Whether the process should keep to its speed even while there is room on disk.
    pub paces: bool,
    pub moved: Instant,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    spools: [Spool; 2],
    /// Where both stood each time that the other one was written to.
    turns: Vec<Position>,
    last: usize,
    #[serde(skip)]
    is_ahead: bool,
}

impl Output {
    pub fn end(&self) -> Position {
        self.spools.each_ref().map(Spool::end)
    }

    pub fn push(&mut self, which: usize, bytes: &[u8]) {
        if !bytes.is_empty() && std::mem::replace(&mut self.last, which) != which {
            if self.turns.len() == MAX_TURNS {
                self.turns = self.turns.iter().step_by(3).copied().collect();
            }
            self.turns.push(self.end());
        }
        self.spools[which].push(bytes);
    }

    /// The first place from `at` on that is kept.
    pub fn kept_from(&self, at: Position) -> Position {
        [0, 1].map(|which| self.spools[which].kept_from(at[which]))
    }

    /// Which output comes next after `at`, and some of its bytes. `at` must be kept.
    pub fn read<'a>(&'a self, at: Position, until: Position, arena: &'a mut Arena) -> Option<(usize, &'a [u8])> {
        let next_before = |turn: &Position| {
            let left = |which: usize| turn[which].min(until[which]).saturating_sub(at[which]);
            (0..2).map(|which| (which, left(which))).find(|(_, left)| *left > 0)
        };
        let (which, left) = self.turns.iter().chain([&self.end()]).find_map(next_before)?;
        Some((which, self.spools[which].read(at[which], left.min(BLOCK as u64) as usize, arena)))
    }

    /// Notes what the readers still need. One that has stalled may lose its place while another waits for more, or if
    /// the process is meant to run without any.
    pub fn heed(&mut self, readers: &[Reader], is_unattended: bool) {
        let end = self.end();
        let waits = |reader: &Reader| (0..2).all(|which| end[which].saturating_sub(reader.at[which]) < BEHIND);
        let someone_waits = readers.iter().any(waits);
        for (which, spool) in self.spools.iter_mut().enumerate() {
            let served = readers
                .iter()
                .filter(|it| !(someone_waits || is_unattended) || waits(it) || it.moved.elapsed() < STALL);
            spool.needed_from = served.map(|reader| reader.at[which]).min();
        }
        self.is_ahead = !someone_waits && readers.iter().any(|reader| reader.paces);
    }

    pub fn is_held_back(&self) -> bool {
        self.is_ahead || self.is_clogged()
    }

    /// Whether memory is full of bytes that a reader needs and the disk has no place for.
    pub fn is_clogged(&self) -> bool {
        self.spools.iter().any(|spool| spool.in_memory() >= 3 * BLOCK)
    }

    pub fn has_whole_block(&self) -> bool {
        self.spools.iter().any(|spool| spool.in_memory() >= BLOCK)
    }

    pub fn blocks(&self) -> usize {
        self.spools.iter().map(Spool::blocks).sum()
    }

    /// Moves whole blocks to disk while `budget` and the arena have room, and forgets what neither has room for.
    /// `make_room` frees a block of another process's.
    pub fn store(&mut self, arena: &mut Arena, budget: usize, make_room: &mut dyn FnMut(&mut Arena) -> bool) {
        self.store_from(BLOCK, arena, budget, make_room);
        let tail = if budget > 0 { 2 * BLOCK } else { 0 };
        self.spools.iter_mut().for_each(|spool| spool.forget_all_but(tail));
    }

    /// For output that is complete and has no reader.
    pub fn seal(&mut self, arena: &mut Arena, make_room: &mut dyn FnMut(&mut Arena) -> bool) {
        self.heed(&[], false);
        self.store_from(SMALL + 1, arena, usize::MAX, make_room);
        self.spools.iter_mut().for_each(|spool| spool.shrink_to(SMALL));
    }

    /// Frees one block that no reader needs: the oldest after the head, or failing that the last of the head.
    pub fn shed(&mut self, arena: &mut Arena) -> bool {
        self.shed_after_head(arena) || self.spools.iter_mut().any(|spool| spool.shed_last(arena))
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.spools.iter().flat_map(Spool::slots)
    }

    fn shed_after_head(&mut self, arena: &mut Arena) -> bool {
        // A quarter of the budget for the head of each output. The longer one gives way, so a flood spares the other.
        let head = (arena.process_blocks() / 4 * BLOCK) as u64;
        let longer = usize::from(self.spools[1].blocks() > self.spools[0].blocks());
        self.spools[longer].shed_after(head, arena)
    }

    fn store_from(
        &mut self,
        least: usize,
        arena: &mut Arena,
        budget: usize,
        make_room: &mut dyn FnMut(&mut Arena) -> bool,
    ) {
        for which in 0..2 {
            while budget > 0
                && self.spools[which].in_memory() >= least
                && (self.blocks() < budget || self.shed_after_head(arena))
                && (arena.has_room() || make_room(arena) || self.shed_after_head(arena))
                && self.spools[which].store_block(arena)
            {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 16;

    fn byte_at(which: usize, offset: u64) -> u8 {
        (offset % 251) as u8 ^ which as u8
    }

    fn write(output: &mut Output, which: usize, length: u64) {
        let end = output.end()[which];
        output.push(which, &(end..end + length).map(|offset| byte_at(which, offset)).collect::<Vec<_>>());
    }

    /// Checks what it reads, and gives the number of bytes that it had to skip.
    fn step(output: &Output, at: &mut Position, arena: &mut Arena) -> u64 {
        let before = std::mem::replace(at, output.kept_from(*at));
        let skipped = at[0] + at[1] - before[0] - before[1];
        if let Some((which, bytes)) = output.read(*at, [u64::MAX; 2], arena) {
            assert!(!bytes.is_empty() && bytes.iter().zip(at[which]..).all(|(byte, at)| *byte == byte_at(which, at)));
            at[which] += bytes.len() as u64;
        }
        skipped
    }

    #[test]
    fn a_slow_reader_misses_nothing_with_any_room_on_disk() {
        let mut rng = fastrand::Rng::with_seed(1);
        for total in [0, 1, 5, 100] {
            let (mut arena, mut output, mut at) = (Arena::temporary(BUDGET, total), Output::default(), [0; 2]);
            for _ in 0..1500 {
                if !output.is_held_back() {
                    write(&mut output, usize::from(rng.u8(..4) == 0), rng.u64(..BLOCK as u64));
                }
                if rng.bool() {
                    assert_eq!(step(&output, &mut at, &mut arena), 0);
                }
                output.heed(&[Reader { at, paces: false, moved: Instant::now() }], false);
                output.store(&mut arena, BUDGET, &mut |_| false);
                assert!(output.blocks() <= BUDGET && output.spools.iter().all(|it| it.in_memory() < 4 * BLOCK));
            }
            assert!(at[0] > 3 * (BUDGET * BLOCK) as u64);
        }
    }

    #[test]
    fn a_stalled_reader_loses_the_middle_while_another_waits() {
        let (mut arena, mut output) = (Arena::temporary(BUDGET, 100), Output::default());
        let mut stalled = Reader { at: [0; 2], paces: true, moved: Instant::now() - STALL };
        for _ in 0..100 {
            assert!(!output.is_held_back());
            write(&mut output, 0, BLOCK as u64);
            output.heed(&[stalled, Reader { at: output.end(), ..stalled }], false);
            output.store(&mut arena, BUDGET, &mut |_| false);
        }
        let skips: Vec<u64> = (0..BUDGET).map(|_| step(&output, &mut stalled.at, &mut arena) / BLOCK as u64).collect();
        assert_eq!((skips, stalled.at), ([vec![0; 4], vec![84], vec![0; 11]].concat(), output.end()));
    }

    #[test]
    fn the_outputs_are_read_in_the_order_that_they_came() {
        let (mut arena, mut output, mut at) = (Arena::temporary(BUDGET, 100), Output::default(), [0; 2]);
        [1, 0, 0, 1, 0].into_iter().for_each(|which| write(&mut output, which, 1));
        let steps: Vec<Position> = (0..4).map(|_| (step(&output, &mut at, &mut arena), at).1).collect();
        assert_eq!(steps, [[0, 1], [2, 1], [2, 2], [3, 2]]);
    }
}
