//! The streams of the link.

mod feed;
mod tunnel;
mod watch;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use feed::{Fed, Feed};
use rustix::event::PollFlags;
use stockade_wire::{Event, Failure, FailureKind, Frame, Kind, MAX_DATA, WINDOW, cost};
pub use tunnel::Tunnel;
use watch::Watch;

use crate::output::{Position, Reader};
use crate::table::{Key, Table};

/// No bulk is queued while this much waits to be sent.
const LINK_BACKLOG: usize = 4 * MAX_DATA;

pub struct Stream {
    job: Job,
    credit: usize,
    feed: Option<Feed>,
}

enum Job {
    Watch {
        key: Key,
        watch: Watch,
        is_starter: bool,
    },
    Wait(Key),
    Feed {
        key: Key,
        then_close: bool,
        is_call: bool,
    },
    /// Bytes that are known already, and how many of them are sent.
    Reply(Vec<u8>, usize),
    Tunnel(Tunnel),
}

/// One stream's way to the host.
pub struct Outlet<'a> {
    id: u32,
    credit: &'a mut usize,
    out: &'a mut Vec<u8>,
}

impl Outlet<'_> {
    /// How many bytes the next frame may have. A few always pass a backlog, so that a flood delays no keystroke.
    fn room(&self) -> usize {
        room(*self.credit, self.out.len())
    }

    fn send(&mut self, kind: Kind, bytes: &[u8]) {
        *self.credit -= cost(bytes.len());
        Frame::put(self.out, kind, self.id, bytes);
    }

    fn announce(&mut self, event: &Event) {
        Frame::put_json(self.out, Kind::Event, self.id, event);
    }
}

fn room(credit: usize, backlog: usize) -> usize {
    match backlog {
        _ if credit < cost(MAX_DATA) => 0,
        ..LINK_BACKLOG => MAX_DATA,
        _ if backlog < 2 * LINK_BACKLOG => 512,
        _ => 0,
    }
}

impl Stream {
    fn new(job: Job, takes_input: bool) -> Self {
        Self { job, credit: WINDOW, feed: takes_input.then(Feed::default) }
    }

    pub fn starter(key: Key, takes_input: bool) -> Self {
        Self::new(Job::Watch { key, watch: Watch::new([0; 2], None), is_starter: true }, takes_input)
    }

    pub fn watcher(key: Key, from: Position, until: Option<Position>) -> Self {
        Self::new(Job::Watch { key, watch: Watch::new(from, until), is_starter: false }, false)
    }

    pub fn waiter(key: Key) -> Self {
        Self::new(Job::Wait(key), false)
    }

    pub fn feeder(key: Key, then_close: bool) -> Self {
        Self::new(Job::Feed { key, then_close, is_call: false }, true)
    }

    pub fn caller(key: Key) -> Self {
        Self::new(Job::Feed { key, then_close: false, is_call: true }, true)
    }

    /// The interpreter whose call it has yet to deliver.
    pub fn calling(&self) -> Option<Key> {
        self.process().filter(|_| matches!(self.job, Job::Feed { is_call: true, .. }))
    }

    pub fn reply(bytes: Vec<u8>) -> Self {
        Self::new(Job::Reply(bytes, 0), false)
    }

    pub fn tunnel(tunnel: Tunnel) -> Self {
        Self::new(Job::Tunnel(tunnel), true)
    }

    pub fn process(&self) -> Option<Key> {
        match self.job {
            Job::Watch { key, .. } | Job::Wait(key) | Job::Feed { key, .. } => Some(key),
            Job::Reply(..) | Job::Tunnel(_) => None,
        }
    }

    pub fn started(&self) -> Option<Key> {
        self.process().filter(|_| matches!(self.job, Job::Watch { is_starter: true, .. }))
    }

    pub fn reader(&self) -> Option<Reader> {
        let Job::Watch { watch, is_starter, .. } = &self.job else { return None };
        Some(Reader { at: watch.at, paces: *is_starter, moved: watch.moved })
    }

    pub fn is_tunnel(&self) -> bool {
        matches!(self.job, Job::Tunnel(_))
    }

    /// Whether the host may leave a connection's last bytes for the agent to deliver.
    pub fn outlasts_cancel(&self) -> bool {
        matches!(&self.job, Job::Tunnel(tunnel) if tunnel.is_read()) && self.feed.as_ref().is_some_and(Feed::has_ended)
    }

    /// The descriptor that it waits on, beyond a process's outputs.
    pub fn interest<'a>(&'a self, table: &'a Table, backlog: usize) -> Option<(BorrowedFd<'a>, PollFlags)> {
        let has_input = self.feed.as_ref().is_some_and(Feed::has_input);
        match &self.job {
            Job::Tunnel(tunnel) => tunnel.interest(room(self.credit, backlog) > 0, has_input),
            _ if has_input => Some((table.get(self.process()?)?.stdin.as_ref()?.as_fd(), PollFlags::OUT)),
            _ => None,
        }
    }

    pub fn set_ready(&mut self) {
        if let Job::Tunnel(tunnel) = &mut self.job {
            tunnel.is_ready = true;
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        if let Job::Tunnel(tunnel) = &self.job { tunnel.next_wake() } else { None }
    }

    pub fn receive(&mut self, frame: Frame, table: &Table, out: &mut Vec<u8>) {
        let sink = self.process().and_then(|key| table.get(key)?.stdin.as_ref()).map(AsFd::as_fd);
        match (frame.kind, &mut self.feed) {
            (Kind::Input, Some(feed)) => feed.push(frame, sink, out),
            (Kind::InputEnd, Some(feed)) => feed.end(),
            (Kind::Credit, _) => self.credit += frame.credit(),
            _ => {}
        }
    }

    /// Moves what can move without waiting. Returns whether the stream is still open.
    pub fn pump(&mut self, id: u32, table: &mut Table, out: &mut Vec<u8>) -> bool {
        let mut outlet = Outlet { id, credit: &mut self.credit, out };
        let last = match &mut self.job {
            Job::Watch { key, watch, .. } => {
                if self.feed.as_mut().is_some_and(|feed| feed_process(feed, table, *key, true, &mut outlet).is_some()) {
                    self.feed = None;
                }
                table.with_arena(*key).and_then(|(process, arena)| watch.pump(process, arena, &mut outlet))
            }
            Job::Wait(key) => table.get(*key).and_then(|process| process.end.clone()),
            // All that came has been written, and the input's end may be on its way. Only more input is a failure.
            Job::Feed { is_call: false, .. }
                if self.feed.as_ref().is_some_and(|it| !it.has_input() && !it.has_ended()) =>
            {
                None
            }
            Job::Feed { key, then_close, .. } => {
                self.feed.as_mut().and_then(|feed| feed_process(feed, table, *key, *then_close, &mut outlet))
            }
            Job::Reply(bytes, sent) => {
                let part = &bytes[*sent..bytes.len().min(*sent + outlet.room())];
                if !part.is_empty() {
                    outlet.send(Kind::Stdout, part);
                }
                *sent += part.len();
                (*sent == bytes.len()).then_some(Event::Done)
            }
            Job::Tunnel(tunnel) => tunnel.pump(&mut self.feed, table.buffer(), &mut outlet),
        };
        last.map(|event| outlet.announce(&event)).is_none()
    }
}

fn feed_process(feed: &mut Feed, table: &mut Table, key: Key, then_close: bool, outlet: &mut Outlet) -> Option<Event> {
    let process = table.get_mut(key)?;
    match feed.pump(process.stdin.as_ref().map(AsFd::as_fd), outlet) {
        Fed::Pending if process.end.is_none() => None,
        Fed::Ended => {
            if then_close {
                process.close_input();
            }
            Some(Event::Done)
        }
        Fed::Broken if process.end.is_none() => {
            Some(Event::Failed(Failure::new(FailureKind::InputClosed, "the process's standard input is closed")))
        }
        Fed::Pending | Fed::Broken => process.running().err().map(Event::Failed),
    }
}
