//! Writes frames on a thread of its own, so that whoever reads the stream never waits to write.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Default)]
pub struct Outbox(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    /// Each with whether the rest are held after it.
    frames: VecDeque<(Vec<u8>, bool)>,
    is_held: bool,
}

impl Outbox {
    pub fn start(mut stream: impl Write + Send + 'static) -> io::Result<Self> {
        let outbox = Self::default();
        let own = outbox.clone();
        crate::spawn(move || while stream.write_all(&own.next()).is_ok() {}).map(|()| outbox)
    }

    fn next(&self) -> Vec<u8> {
        let (mut state, mut bytes) = (self.0.0.lock(), Vec::new());
        self.0.1.wait_while(&mut state, |it| it.is_held || it.frames.is_empty());
        while !state.is_held
            && bytes.len() < super::MAX_PAYLOAD
            && let Some((frame, holds)) = state.frames.pop_front()
        {
            bytes.extend(frame);
            state.is_held = holds;
        }
        bytes
    }

    pub fn send(&self, frame: Vec<u8>) {
        self.change(|it| it.frames.push_back((frame, false)));
    }

    /// Nothing that is sent later goes until [`Self::send_first`].
    pub fn send_and_hold(&self, frame: Vec<u8>) {
        self.change(|it| it.frames.push_back((frame, true)));
    }

    /// Goes before those that are held, which then follow unless `holds`.
    pub fn send_first(&self, frame: Vec<u8>, holds: bool) {
        self.change(|it| {
            it.frames.push_front((frame, holds));
            it.is_held = false;
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.0.lock());
        self.0.1.notify_one();
    }
}
