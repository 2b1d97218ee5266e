use std::collections::VecDeque;

/// How much of one output is kept, and how far ahead of its slowest reader a process may get.
const CAPACITY: u64 = 128 * 1024;

/// The latest bytes of one output, addressed by their offset from its start.
#[derive(Default)]
pub struct Spool {
    bytes: VecDeque<u8>,
    start: u64,
    is_held_back: bool,
}

impl Spool {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Whether a reader is so far behind that the process should wait.
    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Some of the bytes from `offset` on: none only if there are none.
    pub fn from(&self, offset: u64) -> &[u8] {
        let (front, back) = self.bytes.as_slices();
        let skip = offset.saturating_sub(self.start) as usize;
        if skip < front.len() { &front[skip..] } else { back.get(skip - front.len()..).unwrap_or_default() }
    }

    /// Forgets the oldest bytes past the capacity, but none that the slowest reader still needs.
    pub fn trim(&mut self, slowest: Option<u64>) {
        let slowest = slowest.unwrap_or(u64::MAX);
        let keep_from = self.end().saturating_sub(CAPACITY).min(slowest).max(self.start);
        self.bytes.drain(..(keep_from - self.start) as usize);
        self.start = keep_from;
        self.is_held_back = self.end().saturating_sub(slowest) >= CAPACITY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_holds_the_writer_back_and_misses_nothing() {
        let (mut spool, mut read) = (Spool::default(), Vec::<u8>::new());
        let written: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
        let mut pieces = written.chunks(40_000);
        while read.len() < written.len() {
            if !spool.is_held_back() {
                spool.push(pieces.next().unwrap_or_default());
            }
            read.extend(spool.from(read.len() as u64).iter().take(7000));
            spool.trim(Some(read.len() as u64));
            assert!(spool.end() - spool.start() <= CAPACITY + 40_000);
        }
        assert!(read == written);
    }

    #[test]
    fn without_a_reader_the_tail_is_kept() {
        let mut spool = Spool::default();
        spool.push(&vec![0; 3 * CAPACITY as usize]);
        spool.trim(None);
        assert_eq!((spool.start(), spool.end(), spool.is_held_back()), (2 * CAPACITY, 3 * CAPACITY, false));
    }
}
