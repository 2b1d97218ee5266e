//! Counts a sandbox's bytes and requests, and holds them to its caps.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::connection::Connection;
use crate::{Egress, Traffic};

/// Under a cap on the rate, bytes move in steps of about this much time.
const STEP: Duration = Duration::from_millis(50);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Way {
    Sent,
    Received,
}

pub struct Meter {
    totals: [AtomicU64; 2],
    reported: Mutex<Traffic>,
    /// When the bytes so far will have been paid for at the capped rate; and the same for requests.
    bytes_paid: Mutex<Instant>,
    requests_paid: Mutex<Instant>,
}

impl Meter {
    pub fn new(traffic: Traffic) -> Self {
        let (totals, now) = ([traffic.sent_bytes, traffic.received_bytes].map(AtomicU64::new), Instant::now());
        Self { totals, reported: traffic.into(), bytes_paid: now.into(), requests_paid: now.into() }
    }

    fn total(&self, way: Way) -> u64 {
        self.totals[way as usize].load(Ordering::Relaxed)
    }
}

impl Egress {
    /// Tells the overseer of totals that have changed. `is_last` is for when the next call may not come.
    pub async fn report(&self, is_last: bool) {
        self.summarise(is_last).await;
        let traffic =
            Traffic { sent_bytes: self.meter.total(Way::Sent), received_bytes: self.meter.total(Way::Received) };
        if std::mem::replace(&mut *self.meter.reported.lock(), traffic) != traffic {
            self.around.overseer.meter(&self.owner, traffic).await;
        }
    }

    /// A minute's worth may come at once. The error is the reason.
    pub(crate) fn count_request(&self) -> Result<(), String> {
        let Some(most) = self.rules.borrow().caps.requests_per_minute else { return Ok(()) };
        let (mut paid, now) = (self.meter.requests_paid.lock(), Instant::now());
        let then = now.max(*paid) + MINUTE / u32::try_from(most).unwrap_or(u32::MAX).max(1);
        if then > now + MINUTE {
            return Err(format!("the sandbox is past its `requests_per_minute` of {most}"));
        }
        *paid = then;
        Ok(())
    }

    /// The error is the reason.
    pub(crate) fn allowance(&self, way: Way) -> Result<usize, String> {
        let caps = self.rules.borrow().caps;
        let (cap, key) = match way {
            Way::Sent => (caps.sent_bytes, "network_sent"),
            Way::Received => (caps.received_bytes, "network_received"),
        };
        let step = caps.bytes_per_s.map_or(u64::MAX, |rate| (rate as f64 * STEP.as_secs_f64()).ceil() as u64);
        match cap.map_or(u64::MAX, |cap| cap.saturating_sub(self.meter.total(way))) {
            0 => Err(format!("the sandbox has used up its `{key}` of {} bytes", cap.unwrap_or(0))),
            left => Ok(usize::try_from(left.min(step)).unwrap_or(usize::MAX)),
        }
    }
}

impl Connection {
    /// How many bytes may move now.
    pub fn allowance(&self, way: Way) -> io::Result<usize> {
        self.egress.allowance(way).map_err(|reason| self.refuse(reason))
    }

    /// Gives the time before which this connection may move no more, if there is one.
    pub fn charge(&self, way: Way, bytes: usize) -> Option<Instant> {
        self.egress.meter.totals[way as usize].fetch_add(bytes as u64, Ordering::Relaxed);
        let rate = self.egress.rules.borrow().caps.bytes_per_s?;
        let (mut paid, now) = (self.egress.meter.bytes_paid.lock(), Instant::now());
        *paid = now.max(*paid) + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        paid.checked_sub(STEP).filter(|until| *until > now)
    }
}

/// A connection to the outside whose bytes count.
pub struct Metered {
    stream: TcpStream,
    connection: Arc<Connection>,
    pauses: [Option<Pin<Box<Sleep>>>; 2],
}

impl Metered {
    pub fn new(stream: TcpStream, connection: Arc<Connection>) -> Self {
        // A new connection waits its turn too.
        let pauses = [Way::Sent, Way::Received].map(|way| connection.charge(way, 0).map(sleep_until).map(Box::pin));
        Self { stream, connection, pauses }
    }

    fn poll_move(
        &mut self,
        context: &mut Context,
        way: Way,
        step: impl FnOnce(Pin<&mut TcpStream>, &mut Context, usize) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let pause = &mut self.pauses[way as usize];
        if let Some(pause) = pause {
            ready!(pause.as_mut().poll(context));
        }
        let moved = ready!(step(Pin::new(&mut self.stream), context, self.connection.allowance(way)?))?;
        *pause = self.connection.charge(way, moved).map(sleep_until).map(Box::pin);
        Poll::Ready(Ok(moved))
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = |stream: Pin<&mut TcpStream>, context: &mut Context, most: usize| {
            if most >= buffer.remaining() {
                let before = buffer.filled().len();
                return stream.poll_read(context, buffer).map_ok(|()| buffer.filled().len() - before);
            }
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(most.min(buffer.remaining())));
            let count = ready!(stream.poll_read(context, &mut part)).map(|()| part.filled().len())?;
            buffer.advance(count);
            Poll::Ready(Ok(count))
        };
        self.poll_move(context, Way::Received, read).map_ok(drop)
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_move(context, Way::Sent, |stream, context, most| {
            stream.poll_write(context, &bytes[..most.min(bytes.len())])
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        crate::connection::end_cleanly(&self.stream)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
