//! The event loop: takes requests from the link, and moves bytes between streams and processes.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stockade_wire::{Boot, Event, Failure, FailureKind, Frame, Kind, MAX_FROM_HOST, Offsets, Request, VERSION};

use crate::child::Task;
use crate::link::Link;
use crate::process::Pipe;
use crate::stream::Stream;
use crate::table::{Key, Table};

pub struct Agent {
    listener: UnixListener,
    child_signals: OwnedFd,
    link: Option<Link>,
    streams: BTreeMap<u32, Stream>,
    table: Table,
}

#[derive(Clone, Copy)]
enum Source {
    Listener,
    Children,
    Link,
    Process(Key, Pipe),
    /// Only wakes the loop, which then writes.
    Writable,
}

impl Agent {
    pub fn new(listener: UnixListener, boot: Boot) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (child_signals, table) = (child_signals()?, Table::new(boot));
        Ok(Self { listener, child_signals, link: None, streams: BTreeMap::new(), table })
    }

    pub fn run(mut self) -> io::Result<()> {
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
                    Source::Writable => {}
                }
            }
            self.table.keep_time();
            self.pump();
            self.table.tidy(|key| self.streams.values().filter(move |it| it.key == key).map(Stream::offsets).collect());
        }
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut watched = vec![(Source::Children, self.child_signals.as_fd(), PollFlags::IN)];
        for (key, process) in self.table.iter() {
            watched.extend(process.readable().map(|(pipe, fd)| (Source::Process(key, pipe), fd, PollFlags::IN)));
        }
        for stream in self.streams.values().filter(|stream| stream.has_input()) {
            let stdin = self.table.get(stream.key).and_then(|process| process.stdin.as_ref());
            watched.extend(stdin.map(|fd| (Source::Writable, fd.as_fd(), PollFlags::OUT)));
        }
        if let Some(link) = &self.link {
            let flags = if link.out.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            watched.push((Source::Link, link.as_fd(), flags));
        }
        watched.push((Source::Listener, self.listener.as_fd(), PollFlags::IN));

        let mut fds: Vec<PollFd> = watched.iter().map(|(_, fd, flags)| PollFd::new(fd, *flags)).collect();
        let timeout = self.table.next_wake().and_then(|wait| Timespec::try_from(wait).ok());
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
        for stream in std::mem::take(&mut self.streams).into_values() {
            self.leave(&stream);
        }
    }

    fn leave(&mut self, stream: &Stream) {
        if stream.is_starter {
            self.table.abandon(stream.key);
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
        match (frame.kind, self.streams.get_mut(&frame.stream)) {
            (Kind::Open, _) => {
                let request = serde_json::from_slice(frame.payload);
                let opened = request.map_err(|error| Failure::new(FailureKind::Unsupported, error));
                let event = opened.and_then(|request| self.open(frame.stream, request));
                if let Some(event) = event.unwrap_or_else(|failure| Some(Event::Failed(failure))) {
                    Frame::put_json(out, Kind::Event, frame.stream, &event);
                }
            }
            (Kind::Input, Some(stream)) => stream.push_input(frame.payload),
            (Kind::InputEnd, Some(stream)) => stream.end_input(),
            (Kind::Credit, Some(stream)) => stream.add_credit(frame.credit()),
            (Kind::Cancel, _) => {
                if let Some(stream) = self.streams.remove(&frame.stream) {
                    self.leave(&stream);
                }
            }
            // The stream has just ended.
            _ => {}
        }
    }

    /// Answers at once, or leaves a stream that will.
    fn open(&mut self, id: u32, request: Request) -> Result<Option<Event>, Failure> {
        let stream = match request {
            Request::Hello { oldest, newest } if (oldest..=newest).contains(&VERSION) => {
                return Ok(Some(Event::Welcome { version: VERSION }));
            }
            Request::Hello { .. } => {
                return Err(Failure::new(FailureKind::Unsupported, format_args!("the agent speaks version {VERSION}")));
            }
            Request::List => return Ok(Some(Event::Running { processes: self.table.running() })),
            Request::Signal { process, signal } => {
                return self.table.signal(self.table.find(&process)?, signal).map(|()| Some(Event::Done));
            }
            Request::Start(start) => Stream::starter(self.table.start(Task::Command(start))?),
            Request::Attach { process, from } => Stream::watcher(self.table.find(&process)?, from),
            Request::Input { process, close } => Stream::feeder(self.table.find(&process)?, close),
            Request::ReadFile { path, identity } => Stream::starter(self.table.start(Task::Read { path, identity })?),
            Request::WriteFile { path, identity } => {
                Stream::starter(self.table.start(Task::Write { path, identity })?).with_input()
            }
        };
        self.streams.insert(id, stream);
        Ok(None)
    }

    fn pump(&mut self) {
        let Some(link) = &mut self.link else { return };
        loop {
            let queued = link.out.len();
            self.streams.retain(|&id, stream| {
                self.table.get_mut(stream.key).is_some_and(|process| stream.pump(id, process, &mut link.out))
            });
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

/// The offsets of one process's streams; a stream that does not read output has none.
pub type Readers = Vec<Option<Offsets>>;

/// Also blocks every signal, so that keepers, which inherit that, outlast a stray `pkill`.
fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before each use, and the new descriptor has no other owner.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}
