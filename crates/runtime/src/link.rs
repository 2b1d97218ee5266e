//! The host's end of the link to an agent. The agent is untrusted: a frame out of bounds closes the link.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use stockade_wire::{
    Event, Frame, Kind, MAX_DATA, MAX_FROM_GUEST, OLDEST_VERSION, Offsets, Request, VERSION, WINDOW, cost,
};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// An agent that reads nothing, or does not answer a simple question, for this long is taken as lost.
const PATIENCE: Duration = Duration::from_secs(60);
/// How many requests and input frames may wait to be written.
const QUEUED: usize = 32;
/// A stream that is never open, so the refusal of an older agent is dropped.
const FOR_HINTS: u32 = 0;

/// How many links are closed, and not yet dropped.
static CLOSED: AtomicUsize = AtomicUsize::new(0);

/// A frame, or its header and its payload.
type Outgoing = (Vec<u8>, Bytes, Option<OwnedSemaphorePermit>);

#[derive(Debug, PartialEq)]
pub enum Item {
    Event(Event),
    Stdout(Bytes),
    Stderr(Bytes),
    /// Output goes on from here.
    Skip(Offsets),
}

/// The link or the stream has ended.
#[derive(Debug)]
pub struct Closed;

pub struct Link {
    shared: Arc<Shared>,
    task: tokio::task::AbortHandle,
}

struct Shared {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    /// How many of those have yet to be written whole.
    unwritten: Mutex<usize>,
    socket: Weak<OwnedWriteHalf>,
    queue: Arc<Semaphore>,
    streams: Mutex<Streams>,
    counted_as_closed: Once,
}

#[derive(Default)]
struct Streams {
    open: HashMap<u32, Slot>,
    last_id: u32,
}

struct Slot {
    /// Each with the credit that it used, so `guest_credit` bounds them.
    items: mpsc::UnboundedSender<(Item, usize)>,
    guest_credit: usize,
    host_credit: Arc<Semaphore>,
    started: bool,
    /// Nobody is using the sandbox by it.
    is_aside: bool,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.host_credit.close();
    }
}

impl Link {
    /// Agrees on a version with the agent at the other end of `socket`.
    pub async fn establish(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, WINDOW);
        let (reader, writer) = UnixStream::from_std(socket)?.into_split();
        let ((outgoing, pending), writer, (unwritten, streams)) =
            (mpsc::unbounded_channel(), Arc::new(writer), Default::default());
        let (socket, queue) = (Arc::downgrade(&writer), Arc::new(Semaphore::new(QUEUED)));
        let shared = Arc::new(Shared { outgoing, unwritten, socket, queue, streams, counted_as_closed: Once::new() });
        let link = Self { task: tokio::spawn(serve(shared.clone(), reader, writer, pending)).abort_handle(), shared };
        match link.ask(&Request::Hello { oldest: OLDEST_VERSION, newest: VERSION }).await {
            Ok(Event::Welcome { version }) if (OLDEST_VERSION..=VERSION).contains(&version) => Ok(link),
            Ok(other) => Err(io::Error::other(format!("no common protocol version with the agent: {other:?}"))),
            Err(Closed) => Err(io::Error::other("the sandbox's agent does not answer")),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.shared.queue.is_closed()
    }

    /// Whether any in this process may be, which is quicker to know than to ask thousands.
    pub fn any_is_closed() -> bool {
        CLOSED.load(Ordering::SeqCst) > 0
    }

    pub fn has_streams(&self) -> bool {
        self.shared.streams.lock().open.values().any(|slot| !slot.is_aside)
    }

    pub async fn open(&self, request: &Request) -> Result<Stream, Closed> {
        self.open_as(request, false).await
    }

    /// One that [`Self::has_streams`] passes over.
    pub async fn open_aside(&self, request: &Request) -> Result<Stream, Closed> {
        self.open_as(request, true).await
    }

    async fn open_as(&self, request: &Request, is_aside: bool) -> Result<Stream, Closed> {
        let place = self.shared.queue.clone().acquire_owned().await.map_err(|_| Closed)?;
        let (sender, items) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(WINDOW));
        let id = {
            let mut streams = self.shared.streams.lock();
            if self.is_closed() {
                return Err(Closed);
            }
            let is_free = |id: &u32| *id != FOR_HINTS && !streams.open.contains_key(id);
            let id = (1..).map(|step| streams.last_id.wrapping_add(step)).find(is_free);
            let id = id.ok_or(Closed)?;
            streams.last_id = id;
            streams.open.insert(
                id,
                Slot { items: sender, guest_credit: WINDOW, host_credit: credit.clone(), started: false, is_aside },
            );
            id
        };
        self.shared.send(Some(place), |out| Frame::put_json(out, Kind::Open, id, request));
        Ok(Stream { input: Input { id, shared: self.shared.clone(), credit }, items, used: 0 })
    }

    /// For a request that has no answer, and may be left out.
    pub fn hint(&self, request: &Request) {
        if let Ok(place) = self.shared.queue.clone().try_acquire_owned() {
            self.shared.send(Some(place), |out| Frame::put_json(out, Kind::Open, FOR_HINTS, request));
        }
    }

    /// For a request that the agent answers at once, with one event.
    pub async fn ask(&self, request: &Request) -> Result<Event, Closed> {
        let answer = async { self.open(request).await?.event().await };
        tokio::time::timeout(PATIENCE, answer).await.unwrap_or_else(|_| {
            self.close();
            Err(Closed)
        })
    }

    pub fn close(&self) {
        self.task.abort();
        self.shared.close();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        CLOSED.fetch_sub(self.counted_as_closed.is_completed().into(), Ordering::SeqCst);
    }
}

impl Shared {
    fn send(&self, place: Option<OwnedSemaphorePermit>, put: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        put(&mut bytes);
        let mut unwritten = self.unwritten.lock();
        // This saves waking the link's task, which meets any failure again.
        if let Some(socket) = self.socket.upgrade().filter(|_| *unwritten == 0) {
            bytes.drain(..socket.try_write(&bytes).unwrap_or(0));
        }
        if !bytes.is_empty() {
            self.enqueue(&mut unwritten, (bytes, Bytes::new(), place));
        }
    }

    fn enqueue(&self, unwritten: &mut usize, frame: Outgoing) {
        *unwritten += 1;
        let _ = self.outgoing.send(frame);
    }

    fn close(&self) {
        self.counted_as_closed.call_once(|| _ = CLOSED.fetch_add(1, Ordering::SeqCst));
        self.queue.close();
        self.streams.lock().open.clear();
    }

    fn deliver(&self, frame: Frame) -> io::Result<()> {
        let violation = |what: &str| io::Error::new(io::ErrorKind::InvalidData, what);
        let mut streams = self.streams.lock();
        // Frames may cross a cancellation.
        let Some(slot) = streams.open.get_mut(&frame.stream) else { return Ok(()) };
        match frame.kind {
            Kind::Stdout | Kind::Stderr | Kind::Skip => {
                let used = cost(frame.payload.len());
                slot.guest_credit =
                    slot.guest_credit.checked_sub(used).ok_or_else(|| violation("output beyond its credit"))?;
                let item = match frame.kind {
                    Kind::Stdout => Item::Stdout(Bytes::copy_from_slice(frame.payload)),
                    Kind::Stderr => Item::Stderr(Bytes::copy_from_slice(frame.payload)),
                    _ => {
                        Item::Skip(serde_json::from_slice(frame.payload).map_err(|_| violation("an unreadable skip"))?)
                    }
                };
                let _ = slot.items.send((item, used));
            }
            Kind::Credit if slot.host_credit.available_permits() + frame.credit() <= WINDOW => {
                slot.host_credit.add_permits(frame.credit());
            }
            Kind::Event => {
                let event: Event =
                    serde_json::from_slice(frame.payload).map_err(|_| violation("an unreadable event"))?;
                let is_last = event.is_last();
                if !is_last && std::mem::replace(&mut slot.started, true) {
                    return Err(violation("a second start"));
                }
                let _ = slot.items.send((Item::Event(event), 0));
                if is_last {
                    streams.open.remove(&frame.stream);
                }
            }
            _ => return Err(violation("a frame that it may not send")),
        }
        Ok(())
    }
}

async fn serve(
    shared: Arc<Shared>,
    reader: OwnedReadHalf,
    writer: Arc<OwnedWriteHalf>,
    pending: mpsc::UnboundedReceiver<Outgoing>,
) {
    let ended = tokio::select! {
        ended = read_frames(&shared, reader) => ended,
        ended = write_frames(&shared, &writer, pending) => ended,
    };
    if let Some(error) = ended.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
        tracing::warn!(%error, "a sandbox's agent broke the protocol");
    }
    shared.close();
}

async fn read_frames(shared: &Shared, mut reader: OwnedReadHalf) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(1024);
    while reader.read_buf(&mut buffer).await? > 0 {
        let (was_full, mut used) = (buffer.len() == buffer.capacity(), 0);
        let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        while let Some(frame) = Frame::parse(&buffer[used..], MAX_FROM_GUEST).map_err(invalid)? {
            used += frame.encoded_len();
            shared.deliver(frame)?;
        }
        buffer.drain(..used);
        // Only a busy link pays for a large buffer.
        if was_full {
            buffer.reserve_exact(4 * MAX_FROM_GUEST - buffer.len());
        }
    }
    Ok(())
}

async fn write_frames(
    shared: &Shared,
    writer: &OwnedWriteHalf,
    mut pending: mpsc::UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    while let Some((bytes, payload, _place)) = pending.recv().await {
        tokio::time::timeout(PATIENCE, write_all(writer, Buf::chain(bytes.as_slice(), payload))).await??;
        *shared.unwritten.lock() -= 1;
    }
    Ok(())
}

async fn write_all(writer: &OwnedWriteHalf, mut rest: impl Buf) -> io::Result<()> {
    while rest.has_remaining() {
        writer.writable().await?;
        let mut parts = [IoSlice::new(&[]); 2];
        let count = rest.chunks_vectored(&mut parts);
        match writer.try_write_vectored(&parts[..count]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => rest.advance(written?),
        }
    }
    Ok(())
}

/// One request and what comes back. Dropping it cancels the request.
pub struct Stream {
    input: Input,
    items: mpsc::UnboundedReceiver<(Item, usize)>,
    /// Credit that has not been returned yet.
    used: usize,
}

impl Stream {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Item, Closed> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    pub(crate) fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Item, Closed>> {
        let (item, used) = ready!(self.items.poll_recv(context)).ok_or(Closed)?;
        self.used += used;
        if self.used >= WINDOW / 4 {
            let (Input { id, shared, .. }, used) = (&self.input, std::mem::take(&mut self.used));
            if let Some(slot) = shared.streams.lock().open.get_mut(id) {
                slot.guest_credit += used;
                shared.send(None, |out| Frame::put_credit(out, *id, used));
            }
        }
        Poll::Ready(Ok(item))
    }

    /// The next event, where no output is expected.
    pub async fn event(&mut self) -> Result<Event, Closed> {
        match self.next().await? {
            Item::Event(event) => Ok(event),
            _ => Err(Closed),
        }
    }

    pub fn input(&self) -> Input {
        self.input.clone()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Input { id, shared, .. } = &self.input;
        if shared.streams.lock().open.remove(id).is_some() {
            shared.send(None, |out| Frame::put(out, Kind::Cancel, *id, &[]));
        }
    }
}

/// The sending half of a [`Stream`].
#[derive(Clone)]
pub struct Input {
    id: u32,
    shared: Arc<Shared>,
    credit: Arc<Semaphore>,
}

impl Input {
    /// Waits while the process is not reading.
    pub async fn write(&self, mut bytes: Bytes) -> Result<(), Closed> {
        while !bytes.is_empty() {
            let part = bytes.split_to(bytes.len().min(MAX_DATA));
            self.credit.acquire_many(cost(part.len()) as u32).await.map_err(|_| Closed)?.forget();
            let place = self.shared.queue.clone().acquire_owned().await.map_err(|_| Closed)?;
            let frame = (Frame::header(Kind::Input, self.id, part.len()).into(), part, Some(place));
            self.shared.enqueue(&mut self.shared.unwritten.lock(), frame);
        }
        Ok(())
    }

    /// Gives up all but `bytes` of the window, so that the agent holds less for a reader that stalls.
    pub(crate) fn narrow(&self, bytes: usize) {
        self.credit.forget_permits(WINDOW.saturating_sub(bytes));
    }

    pub fn end(self) {
        self.shared.send(None, |out| Frame::put(out, Kind::InputEnd, self.id, &[]));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    /// A link to a mock agent that says hello, and then answers the next request with `frames`.
    async fn link_to_agent_that_sends(version: u32, frames: Vec<u8>) -> io::Result<Link> {
        let (host, mut agent) = std::os::unix::net::UnixStream::pair()?;
        let mut welcome = Vec::new();
        Frame::put_json(&mut welcome, Kind::Event, 1, &Event::Welcome { version });
        std::thread::spawn(move || {
            for reply in [welcome, frames] {
                let _ = agent.read(&mut [0; 4096]).and_then(|_| agent.write_all(&reply));
            }
            io::copy(&mut agent, &mut io::sink())
        });
        Link::establish(host).await
    }

    #[tokio::test]
    async fn an_agent_that_oversteps_loses_its_link() {
        let repeat = |count: usize, kind, payload: &[u8]| {
            let mut out = Vec::new();
            (0..count).for_each(|_| Frame::put(&mut out, kind, 2, payload));
            out
        };
        let started = serde_json::to_vec(&Event::Started { pid: 1, size: None }).unwrap();
        for frames in [
            repeat(1, Kind::Stdout, &[0; MAX_FROM_GUEST + 1]),
            repeat(WINDOW / MAX_DATA + 1, Kind::Stdout, &[0; MAX_DATA]),
            repeat(WINDOW, Kind::Stderr, &[]),
            repeat(WINDOW, Kind::Skip, br#"{"stdout":0,"stderr":0}"#),
            repeat(2, Kind::Event, &started),
            repeat(1, Kind::Event, b"{"),
            repeat(1, Kind::Credit, &u32::MAX.to_le_bytes()),
            repeat(1, Kind::Open, b"{}"),
            vec![0xff; 9],
        ] {
            let link = link_to_agent_that_sends(VERSION, frames).await.unwrap();
            let stream = link.open(&Request::List).await.unwrap();
            tokio::time::timeout(PATIENCE, link.shared.outgoing.closed()).await.unwrap();
            assert!(stream.items.len() <= WINDOW / cost(0));
        }
    }

    #[tokio::test]
    async fn an_unknown_version_is_refused() {
        assert!(link_to_agent_that_sends(VERSION + 1, Vec::new()).await.is_err());
    }
}
