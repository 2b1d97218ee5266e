//! The time between `pause` and `resume`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use stockade_wire::Frame;

use crate::descendants::{self, Census};

/// A process that waits for the disk stops only afterwards, before it does anything more.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Pause {
    pub began: Instant,
    /// Parents first. A job that had been stopped already is not among them, and stays so.
    stopped: Vec<i32>,
    /// The streams that would start a process, and all their frames so far.
    waiting: BTreeSet<u32>,
    frames: Vec<u8>,
}

impl Pause {
    /// A shell must not see its child stop, so parents stop first and go on last.
    pub fn begin(by_signal: bool) -> Self {
        let (began, mut stopped) = (Instant::now(), Vec::new());
        let mut active = if by_signal { Census::take().active() } else { Vec::new() };
        while !active.is_empty() {
            let known: BTreeSet<i32> = stopped.iter().copied().collect();
            active.iter().for_each(|pid| drop(descendants::signal(*pid, libc::SIGSTOP)));
            stopped.extend(active.iter().filter(|pid| !known.contains(pid)));
            std::thread::sleep(Duration::from_micros(200));
            active = if began.elapsed() < PATIENCE { Census::take().active() } else { Vec::new() };
        }
        Self { began, stopped, waiting: BTreeSet::new(), frames: Vec::new() }
    }

    /// Keeps the frame for later if its stream has to wait, and says whether it has.
    pub fn defers(&mut self, frame: &Frame, starts_process: impl FnOnce() -> bool) -> bool {
        if !self.waiting.contains(&frame.stream) && !starts_process() {
            return false;
        }
        self.waiting.insert(frame.stream);
        Frame::put(&mut self.frames, frame.kind, frame.stream, frame.payload);
        true
    }

    pub fn forget_streams(&mut self) {
        (self.waiting, self.frames) = Default::default();
    }

    /// Gives the frames that have waited.
    pub fn end(self) -> Vec<u8> {
        self.stopped.iter().rev().for_each(|pid| drop(descendants::signal(*pid, libc::SIGCONT)));
        self.frames
    }
}
