//! The event loop: takes requests from the link, and moves bytes between streams and processes.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stockade_wire::{Event, Failure, FailureKind, Frame, Kind, MAX_FROM_HOST, Request, VERSION};

use crate::child::Task;
use crate::link::Link;
use crate::output::{Reader, position};
use crate::pause::Pause;
use crate::process::{Pipe, Process};
use crate::stream::{Stream, Tunnel};
use crate::table::{Key, Table};

/// With this many, their unwritten input still fits the memory that the agent is given.
const MAX_TUNNELS: usize = 1024;

pub struct Agent {
    listener: UnixListener,
    child_signals: OwnedFd,
    link: Option<Link>,
    streams: BTreeMap<u32, Stream>,
    table: Table,
    /// Streams take turns at being served first.
    turn: usize,
    pause: Option<Pause>,
}

#[derive(Clone, Copy)]
enum Source {
    Listener,
    Children,
    Link,
    Process(Key, Pipe),
    Stream(u32),
}

impl Agent {
    pub fn new(listener: UnixListener, table: Table) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            child_signals: child_signals()?,
            link: None,
            streams: BTreeMap::new(),
            table,
            turn: 0,
            pause: None,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        self.table.fork_ahead();
        loop {
            for source in self.wait()? {
                match source {
                    Source::Listener => self.accept(),
                    Source::Children => {
                        let _ = rustix::io::read(&self.child_signals, &mut [0; 1024]);
                        self.table.reap();
                    }
                    Source::Link => self.receive(),
                    Source::Process(key, pipe) => self.table.read(key, pipe),
                    Source::Stream(id) => self.streams.get_mut(&id).into_iter().for_each(Stream::set_ready),
                }
            }
            if self.pause.is_none() {
                self.table.keep_time();
            }
            self.pump();
            let mut streams: BTreeMap<Key, Vec<Reader>> = BTreeMap::new();
            for (key, stream) in self.streams.values().filter_map(|stream| Some((stream.process()?, stream))) {
                streams.entry(key).or_default().extend(stream.reader());
            }
            self.table.tidy(streams);
            self.table.plumb_ahead();
        }
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut watched = vec![(Source::Children, self.child_signals.as_fd(), PollFlags::IN)];
        for (key, process) in self.table.iter() {
            watched.extend(process.readable().map(|(pipe, fd)| (Source::Process(key, pipe), fd, PollFlags::IN)));
        }
        if let Some(link) = &self.link {
            for (id, stream) in &self.streams {
                let interest = stream.interest(&self.table, link.out.len());
                watched.extend(interest.map(|(fd, flags)| (Source::Stream(*id), fd, flags)));
            }
            let flags = if link.out.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            watched.push((Source::Link, link.as_fd(), flags));
        }
        watched.push((Source::Listener, self.listener.as_fd(), PollFlags::IN));

        let mut fds: Vec<PollFd> = watched.iter().map(|(_, fd, flags)| PollFd::new(fd, *flags)).collect();
        let timers = self.table.next_wake().filter(|_| self.pause.is_none());
        let wake = self.streams.values().filter_map(Stream::next_wake).chain(timers).min();
        let timeout = wake.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut fds, timeout.as_ref()) {
            // The agent must outlast a shortage of memory.
            Err(rustix::io::Errno::INTR | rustix::io::Errno::NOMEM) => return Ok(Vec::new()),
            result => result?,
        };
        Ok(watched.iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()).map(|(it, _)| it.0).collect())
    }

    fn accept(&mut self) {
        if let Ok(link) = self.listener.accept().and_then(|(socket, _)| Link::new(socket)) {
            self.drop_link();
            self.link = Some(link);
            self.receive();
        }
    }

    /// Commands go on without a link, and wait for the next.
    fn drop_link(&mut self) {
        self.link = None;
        self.pause.iter_mut().for_each(Pause::forget_streams);
        for stream in std::mem::take(&mut self.streams).into_values() {
            self.leave(&stream);
        }
    }

    fn leave(&mut self, stream: &Stream) {
        if let Some(key) = stream.started() {
            self.table.abandon(key);
        }
        // Half a call is none.
        if let Some(interpreter) = stream.calling().and_then(|key| self.table.get_mut(key)) {
            interpreter.call = None;
        }
    }

    fn receive(&mut self) {
        let Some(mut link) = self.link.take() else { return };
        let mut alive = link.fill().is_ok();
        let mut used = 0;
        loop {
            match Frame::parse(&link.received[used..], MAX_FROM_HOST) {
                Ok(Some(frame)) => {
                    used += frame.encoded_len();
                    self.dispatch(frame, &mut link.out);
                }
                result => {
                    alive &= result.is_ok();
                    break;
                }
            }
        }
        link.received.drain(..used);
        if alive { self.link = Some(link) } else { self.drop_link() }
    }

    fn dispatch(&mut self, frame: Frame, out: &mut Vec<u8>) {
        let starts_process = || {
            frame.kind == Kind::Open
                && matches!(serde_json::from_slice(frame.payload), Ok(Request::Start(_) | Request::File { .. }))
        };
        if self.pause.as_mut().is_some_and(|pause| pause.defers(&frame, starts_process)) {
            return;
        }
        match (frame.kind, self.streams.get_mut(&frame.stream)) {
            (Kind::Open, _) => {
                let request = serde_json::from_slice(frame.payload);
                let opened = request.map_err(|error| Failure::new(FailureKind::Unsupported, error));
                let event = opened.and_then(|request| self.open(frame.stream, request, out));
                if let Some(event) = event.unwrap_or_else(|failure| Some(Event::Failed(failure))) {
                    Frame::put_json(out, Kind::Event, frame.stream, &event);
                }
            }
            (Kind::Cancel, Some(stream)) if stream.outlasts_cancel() => {}
            (Kind::Cancel, _) => {
                if let Some(stream) = self.streams.remove(&frame.stream) {
                    self.leave(&stream);
                }
            }
            (_, Some(stream)) => stream.receive(frame, &self.table, out),
            // The stream has just ended.
            _ => {}
        }
    }

    /// Answers at once, or leaves a stream that will.
    fn open(&mut self, id: u32, request: Request, out: &mut Vec<u8>) -> Result<Option<Event>, Failure> {
        let done = |()| Some(Event::Done);
        let stream = match request {
            Request::Hello { oldest, newest } if (oldest..=newest).contains(&VERSION) => {
                return Ok(Some(Event::Welcome { version: VERSION }));
            }
            Request::Hello { .. } => {
                return Err(Failure::new(FailureKind::Unsupported, format_args!("the agent speaks version {VERSION}")));
            }
            Request::Activity => {
                return Ok(Some(Event::Activity { busy: self.table.iter().any(|(_, process)| process.is_at_work()) }));
            }
            Request::Usage => return Ok(Some(Event::Usage(self.table.usage()))),
            Request::Pause { by_signal } => {
                self.table.dismiss_standby();
                self.pause.get_or_insert_with(|| Pause::begin(by_signal));
                return Ok(done(()));
            }
            Request::Resume => {
                self.resume(out);
                return Ok(done(()));
            }
            Request::Expect => {
                if self.pause.is_none() {
                    self.table.expect_command();
                }
                return Ok(None);
            }
            Request::Save => return self.table.save().map(done),
            Request::Describe { process } => {
                let status = self.table.find(&process).map(|key| self.table.get(key).and_then(Process::status))?;
                let status =
                    status.ok_or_else(|| Failure::new(FailureKind::NoProcess, "the process has not started"))?;
                return Ok(Some(Event::Status(Box::new(status))));
            }
            Request::Signal { process, signal } => {
                let key = self.table.find(&process)?;
                return self.table.signal(key, signal).map(done);
            }
            Request::Resize { process, size } => {
                let key = self.table.find(&process)?;
                return self.table.get_mut(key).map_or(Ok(()), |process| process.resize(size)).map(done);
            }
            Request::List => {
                let lines =
                    self.table.all().filter_map(Process::status).filter_map(|it| serde_json::to_string(&it).ok());
                Stream::reply(lines.map(|line| line + "\n").collect::<String>().into())
            }
            Request::Start(start) => Stream::starter(self.table.start(Task::Command(start))?, false),
            Request::Attach { process, from, until } => {
                Stream::watcher(self.table.find(&process)?, position(from), until.map(position))
            }
            Request::Wait { process } => Stream::waiter(self.table.find(&process)?),
            Request::Input { process, close } => {
                let key = self.table.find(&process)?;
                self.table.get(key).map_or(Ok(()), Process::running)?;
                Stream::feeder(key, close)
            }
            Request::Call { process, mark, timeout_ms } => {
                let key = self.table.find(&process)?;
                self.table.begin_call(key, mark, timeout_ms)?;
                Stream::caller(key)
            }
            Request::Connect { .. } if self.streams.values().filter(|it| it.is_tunnel()).count() >= MAX_TUNNELS => {
                let why = format_args!("{MAX_TUNNELS} connections to ports are open, which is the limit");
                return Err(Failure::new(FailureKind::TooManyConnections, why));
            }
            Request::Connect { port, wait_ms } => Stream::tunnel(Tunnel::new(port, Duration::from_millis(wait_ms))),
            Request::File { identity, path, operation } => {
                let takes_input = operation.takes_input();
                Stream::starter(self.table.start(Task::File { identity, path, operation })?, takes_input)
            }
        };
        self.streams.insert(id, stream);
        Ok(None)
    }

    fn resume(&mut self, out: &mut Vec<u8>) {
        let Some(pause) = self.pause.take() else { return };
        self.table.postpone(pause.began.elapsed());
        self.table.distrust_spare();
        let (frames, mut used) = (pause.end(), 0);
        while let Ok(Some(frame)) = Frame::parse(&frames[used..], MAX_FROM_HOST) {
            used += frame.encoded_len();
            self.dispatch(frame, out);
        }
    }

    fn pump(&mut self) {
        let Some(link) = &mut self.link else { return };
        loop {
            let queued = link.out.len();
            self.turn = (self.turn + 1) % self.streams.len().max(1);
            let first = self.streams.keys().nth(self.turn).copied().unwrap_or(0);
            for is_early in [true, false] {
                self.streams.retain(|&id, it| (id >= first) != is_early || it.pump(id, &mut self.table, &mut link.out));
            }
            let was_idle = queued == 0 && link.out.is_empty();
            if link.flush().is_err() {
                return self.drop_link();
            }
            if was_idle || !link.out.is_empty() {
                return;
            }
        }
    }
}

/// Also blocks every signal, so that keepers, which inherit that, outlast a stray `pkill`. So `SIGPIPE` need not be
/// ignored, which commands would inherit.
fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before each use, and the new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}
