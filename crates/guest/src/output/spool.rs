//! One output, addressed by offset from its start: blocks on disk, with gaps between them, then the latest bytes in memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::arena::{Arena, BLOCK};

#[derive(Default, Serialize, Deserialize)]
pub struct Spool {
    blocks: VecDeque<Block>,
    latest_start: u64,
    latest: Vec<u8>,
    /// Nothing from here on may be forgotten.
    #[serde(skip)]
    pub needed_from: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Block {
    start: u64,
    end: u64,
    slot: u32,
}

impl Spool {
    pub fn end(&self) -> u64 {
        self.latest_start + self.latest.len() as u64
    }

    pub fn in_memory(&self) -> usize {
        self.latest.len()
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.blocks.iter().map(|block| block.slot)
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.latest.extend_from_slice(bytes);
    }

    pub fn kept_from(&self, offset: u64) -> u64 {
        offset.max(self.blocks.get(self.first_ending_after(offset)).map_or(self.latest_start, |block| block.start))
    }

    /// Up to `most` bytes from `offset`, which must be kept.
    pub fn read<'a>(&'a self, offset: u64, most: usize, arena: &'a mut Arena) -> &'a [u8] {
        match self.blocks.get(self.first_ending_after(offset)) {
            Some(block) => arena.get(block.slot, offset - block.start, most.min((block.end - offset) as usize)),
            None => &self.latest[(offset - self.latest_start) as usize..][..most],
        }
    }

    pub fn store_block(&mut self, arena: &mut Arena) -> bool {
        let (start, length) = (self.latest_start, self.latest.len().min(BLOCK));
        let Some(slot) = arena.put(&self.latest[..length]) else { return false };
        self.drain(length);
        self.blocks.push_back(Block { start, end: self.latest_start, slot });
        true
    }

    /// Of the bytes in memory, keeps the last `kept` and those that are needed.
    pub fn forget_all_but(&mut self, kept: usize) {
        let unneeded = self.needed_from.unwrap_or(u64::MAX).saturating_sub(self.latest_start);
        self.drain(unneeded.min(self.latest.len().saturating_sub(kept) as u64) as usize);
    }

    pub fn shrink_to(&mut self, kept: usize) {
        self.forget_all_but(kept);
        self.latest.shrink_to_fit();
    }

    pub fn shed_after(&mut self, head: u64, arena: &mut Arena) -> bool {
        self.shed(self.first_ending_after(head), arena)
    }

    pub fn shed_last(&mut self, arena: &mut Arena) -> bool {
        self.shed(self.blocks.len().saturating_sub(1), arena)
    }

    fn shed(&mut self, index: usize, arena: &mut Arena) -> bool {
        let is_spare =
            self.blocks.get(index).is_some_and(|block| self.needed_from.is_none_or(|from| block.end <= from));
        is_spare.then(|| self.blocks.remove(index)).flatten().map(|block| arena.release(block.slot)).is_some()
    }

    fn first_ending_after(&self, offset: u64) -> usize {
        self.blocks.partition_point(|block| block.end <= offset)
    }

    fn drain(&mut self, count: usize) {
        self.latest.drain(..count);
        self.latest_start += count as u64;
    }
}
