//! The spool file, as blocks that processes take and give back. While the sandbox is stopped, an index follows them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use stockade_wire::SpoolFile;

pub const BLOCK: usize = stockade_wire::MAX_DATA;

const INDEX_VERSION: u32 = 1;
/// Holds the index's version, the block that it starts at and its length, as little-endian `u32`; or zeros.
const HEADER: u64 = 4096;

pub struct Arena {
    file: File,
    limits: SpoolFile,
    /// The blocks from here on have never been used.
    fresh: u32,
    free: Vec<u32>,
    buffer: Vec<u8>,
    is_saved: bool,
}

impl Arena {
    pub fn new(file: File, limits: SpoolFile) -> Self {
        Self { file, limits, fresh: 0, free: Vec::new(), buffer: Vec::new(), is_saved: false }
    }

    /// How many blocks one process may have.
    pub fn process_blocks(&self) -> usize {
        (self.limits.process_bytes / BLOCK as u64) as usize
    }

    pub fn has_room(&self) -> bool {
        let host_has_room = |disk: rustix::fs::StatVfs| {
            let size = disk.f_blocks * disk.f_frsize;
            disk.f_bavail * disk.f_frsize > self.limits.headroom_bytes.min(size / 10)
        };
        !self.free.is_empty()
            || (offset(self.fresh) - HEADER < self.limits.total_bytes
                && rustix::fs::fstatvfs(&self.file).is_ok_and(host_has_room))
    }

    /// There must be room.
    pub fn put(&mut self, bytes: &[u8]) -> Option<u32> {
        if self.is_saved {
            return None;
        }
        let slot = self.free.last().copied().unwrap_or(self.fresh);
        self.file.write_all_at(bytes, offset(slot)).ok()?;
        self.fresh += u32::from(self.free.pop().is_none());
        Some(slot)
    }

    /// Nothing if the disk fails.
    pub fn get(&mut self, slot: u32, skip: u64, length: usize) -> &[u8] {
        self.buffer.resize(BLOCK, 0);
        let is_read = self.file.read_exact_at(&mut self.buffer[..length], offset(slot) + skip).is_ok();
        if is_read { &self.buffer[..length] } else { &[] }
    }

    pub fn release(&mut self, slot: u32) {
        self.free.push(slot);
    }

    /// The index holds only while no block changes, so the file is closed to output from here on.
    pub fn save(&mut self, index: &[u8]) -> io::Result<()> {
        self.is_saved = true;
        self.file.write_all_at(index, offset(self.fresh))?;
        self.file.write_all_at([INDEX_VERSION, self.fresh, index.len() as u32].map(u32::to_le_bytes).as_flattened(), 0)
    }

    /// What the last agent saved, once. Call [`Self::occupy`] next.
    pub fn take_index(&mut self) -> Option<Vec<u8>> {
        let mut header = [[0; 4]; 3];
        self.file.read_exact_at(header.as_flattened_mut(), 0).ok()?;
        // After a crash the blocks may have changed, so the index must be gone for good before any does.
        self.file.write_all_at(&[0; 12], 0).and_then(|()| self.file.sync_data()).ok()?;
        let [INDEX_VERSION, start, length] = header.map(u32::from_le_bytes) else { return None };
        let mut index = vec![0; length as usize];
        self.file.read_exact_at(&mut index, offset(start)).ok().map(|()| index)
    }

    /// Takes these blocks as in use, and cuts off all after them.
    pub fn occupy(&mut self, used: &BTreeSet<u32>) {
        self.fresh = used.last().map_or(0, |last| last.saturating_add(1));
        self.free = (0..self.fresh).filter(|slot| !used.contains(slot)).collect();
        if self.file.metadata().is_ok_and(|file| file.len() > 0) {
            let _ = self.file.set_len(offset(self.fresh));
        }
    }

    #[cfg(test)]
    pub fn temporary(process_blocks: usize, total_blocks: usize) -> Self {
        let [process_bytes, total_bytes] = [process_blocks, total_blocks].map(|blocks| (blocks * BLOCK) as u64);
        Self::new(tempfile::tempfile().unwrap(), SpoolFile { process_bytes, total_bytes, ..SpoolFile::default() })
    }
}

fn offset(slot: u32) -> u64 {
    HEADER + u64::from(slot) * BLOCK as u64
}
