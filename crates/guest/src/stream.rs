//! One stream of the link. It may read a process's output, feed its input, or both.

use std::collections::VecDeque;

use rustix::io::Errno;
use stockade_wire::{Event, Failure, FailureKind, Frame, Kind, MAX_DATA, Offsets, WINDOW, cost};

use crate::process::Process;
use crate::table::Key;

/// No output is queued while this much waits to be sent.
const LINK_BACKLOG: usize = 4 * MAX_DATA;

pub struct Stream {
    pub key: Key,
    /// Whether this stream started the process.
    pub is_starter: bool,
    watch: Option<Watch>,
    feed: Option<Feed>,
}

struct Watch {
    at: Offsets,
    credit: usize,
    announced: bool,
}

#[derive(Default)]
struct Feed {
    /// The host's window bounds this.
    frames: VecDeque<Vec<u8>>,
    written: usize,
    ended: bool,
    then_close: bool,
}

impl Stream {
    pub fn starter(key: Key) -> Self {
        Self { is_starter: true, ..Self::watcher(key, Offsets::default()) }
    }

    pub fn watcher(key: Key, at: Offsets) -> Self {
        Self { key, is_starter: false, watch: Some(Watch { at, credit: WINDOW, announced: false }), feed: None }
    }

    pub fn feeder(key: Key, then_close: bool) -> Self {
        Self { key, is_starter: false, watch: None, feed: Some(Feed { then_close, ..Feed::default() }) }
    }

    pub fn with_input(self) -> Self {
        Self { feed: Some(Feed { then_close: true, ..Feed::default() }), ..self }
    }

    pub fn offsets(&self) -> Option<Offsets> {
        self.watch.as_ref().map(|watch| watch.at)
    }

    pub fn has_input(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| !feed.frames.is_empty())
    }

    pub fn push_input(&mut self, bytes: &[u8]) {
        if let Some(feed) = &mut self.feed {
            feed.frames.push_back(bytes.to_vec());
        }
    }

    pub fn end_input(&mut self) {
        if let Some(feed) = &mut self.feed {
            feed.ended = true;
        }
    }

    pub fn add_credit(&mut self, amount: usize) {
        if let Some(watch) = &mut self.watch {
            watch.credit += amount;
        }
    }

    /// Moves what can move without waiting. Returns whether the stream is still open.
    pub fn pump(&mut self, id: u32, process: &mut Process, out: &mut Vec<u8>) -> bool {
        let fed = self.feed.as_mut().and_then(|feed| feed.pump(id, process, out));
        if fed.is_some() {
            self.feed = None;
        }
        let last = match &mut self.watch {
            Some(watch) => watch.pump(id, process, out),
            None => fed,
        };
        last.map(|event| Frame::put_json(out, Kind::Event, id, &event)).is_none()
    }
}

impl Watch {
    fn pump(&mut self, id: u32, process: &Process, out: &mut Vec<u8>) -> Option<Event> {
        let (stdout, stderr) = (&process.stdout.spool, &process.stderr.spool);
        if !self.announced {
            let Some(pid) = process.pid else { return process.end.clone() };
            self.at.stdout = self.at.stdout.clamp(stdout.start(), stdout.end());
            self.at.stderr = self.at.stderr.clamp(stderr.start(), stderr.end());
            Frame::put_json(out, Kind::Event, id, &Event::Started { pid, from: self.at });
            self.announced = true;
        }
        if out.len() < LINK_BACKLOG {
            for (kind, spool, at) in
                [(Kind::Stdout, stdout, &mut self.at.stdout), (Kind::Stderr, stderr, &mut self.at.stderr)]
            {
                let bytes = spool.from(*at);
                let bytes = &bytes[..bytes.len().min(MAX_DATA)];
                if let Some(left) = self.credit.checked_sub(cost(bytes.len())).filter(|_| !bytes.is_empty()) {
                    Frame::put(out, kind, id, bytes);
                    (*at, self.credit) = (*at + bytes.len() as u64, left);
                }
            }
        }
        process.end.clone().filter(|_| self.at == Offsets { stdout: stdout.end(), stderr: stderr.end() })
    }
}

impl Feed {
    fn pump(&mut self, id: u32, process: &mut Process, out: &mut Vec<u8>) -> Option<Event> {
        while let Some(frame) = self.frames.front() {
            let written = process.stdin.as_ref().map(|stdin| rustix::io::write(stdin, &frame[self.written..]));
            match written {
                Some(Ok(count)) => self.written += count,
                Some(Err(Errno::AGAIN | Errno::INTR)) => return None,
                Some(Err(_)) | None => {
                    let why = "the process's standard input is closed";
                    return Some(Event::Failed(Failure::new(FailureKind::NoProcess, why)));
                }
            }
            if self.written == frame.len() {
                Frame::put_credit(out, id, cost(frame.len()));
                self.frames.pop_front();
                self.written = 0;
            }
        }
        if self.ended && self.then_close {
            process.stdin = None;
        }
        self.ended.then_some(Event::Done)
    }
}
