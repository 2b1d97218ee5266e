//! The server's side: keeps a few unused isolates of each language that has been asked for.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stockade_api::Language;
use stockade_jail::copies::{Copy, Original};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::frame::{self, MAX_REPORT, PREFIX};
use crate::{ENGINE_ARGUMENT, Order, Report};

const SPARES: usize = 3;
/// Making the next waits this long, so that it does not compete with the reply to the last.
const COURTESY: Duration = Duration::from_millis(1);
const BUFFER: usize = 32 << 10;

pub struct Engines {
    folder: PathBuf,
    supplies: [Mutex<Option<Supply>>; 2],
}

struct Supply {
    original: AsyncFd<Original>,
    /// They wait in its socket.
    ordered: usize,
    ready: VecDeque<(Copy, Line)>,
    /// The first of those has been told that its call is near.
    is_alerted: bool,
}

/// To one isolate.
pub struct Line(BufReader<UnixStream>);

impl Engines {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: crate::folder(data_dir), supplies: Default::default() }
    }

    /// Has the next spare get ready while the caller records its call. It never waits, and the call need not follow.
    pub fn alert(&self, language: Language) {
        let _ = self.supply(language).try_lock().map(|mut supply| supply.as_mut().map(Supply::alert));
    }

    /// Starts the engine if it is the first time, or if it has ended.
    pub async fn take(&self, language: Language) -> io::Result<(Copy, Line)> {
        let mut supply = self.supply(language).lock().await;
        if let Some(running) = supply.as_mut() {
            match running.take().await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                taken => return taken,
            }
        }
        let original = Original::start(&[ENGINE_ARGUMENT, language.as_str()], &self.folder)?;
        // SAFETY: it owns its descriptor, and never replaces it.
        let original = unsafe { AsyncFd::register_with_interest(original, Interest::READABLE) }?;
        let taken =
            supply.insert(Supply { original, ordered: 0, ready: VecDeque::new(), is_alerted: false }).take().await;
        // The next call tries again, perhaps after a new installation.
        taken.inspect_err(|_| *supply = None)
    }

    /// For when a call has ended.
    pub fn restock(self: &Arc<Self>, language: Language) {
        let engines = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(COURTESY).await;
            engines.supply(language).lock().await.as_mut().map(Supply::restock)
        });
    }

    fn supply(&self, language: Language) -> &Mutex<Option<Supply>> {
        &self.supplies[usize::from(language == Language::Python)]
    }
}

impl Supply {
    fn order(&mut self, in_all: usize) -> io::Result<()> {
        while self.ordered < in_all {
            self.original.get_ref().order()?;
            self.ordered += 1;
        }
        Ok(())
    }

    /// Those that have arrived are taken in now, so that a call has only to write to one.
    fn restock(&mut self) -> io::Result<()> {
        while self.ordered > 0 {
            match self.original.try_io(Interest::READABLE, Original::collect) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                collected => self.take_in(collected).map(|spare| self.ready.push_back(spare))?,
            }
        }
        self.order(SPARES.saturating_sub(self.ready.len()))
    }

    fn alert(&mut self) -> io::Result<()> {
        let Some((_, line)) = self.ready.front().filter(|_| !self.is_alerted) else { return Ok(()) };
        let frame = frame::encode(&serde_json::to_vec(&Order::GetReady)?, &[]);
        // Its socket is empty, so these few bytes go whole or not at all.
        line.0.get_ref().try_write(&frame).map(|_| self.is_alerted = true)
    }

    fn take_in(&mut self, collected: io::Result<(Copy, net::UnixStream)>) -> io::Result<(Copy, Line)> {
        self.ordered -= 1;
        let (copy, socket) = collected?;
        socket.set_nonblocking(true)?;
        Ok((copy, Line(BufReader::with_capacity(BUFFER, UnixStream::from_std(socket)?))))
    }

    async fn take(&mut self) -> io::Result<(Copy, Line)> {
        self.is_alerted = false;
        // The kernel may have killed a spare for its memory.
        for _ in 0..=SPARES {
            let (copy, line) = match self.ready.pop_front() {
                Some(spare) => spare,
                None => {
                    self.order(1)?;
                    let collected = self.original.async_io(Interest::READABLE, Original::collect).await;
                    self.take_in(collected)?
                }
            };
            if !copy.has_ended() {
                return Ok((copy, line));
            }
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

impl Line {
    pub async fn send(&mut self, order: &Order, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&frame::encode(&serde_json::to_vec(order)?, bytes)).await
    }

    /// Also gives the size of its JSON. If it is not polled to the end, the line is of no more use.
    pub async fn receive(&mut self) -> io::Result<(Report, Vec<u8>, usize)> {
        let mut prefix = [0; PREFIX];
        self.0.read_exact(&mut prefix).await?;
        let [mut head, mut body] = frame::lengths(prefix, MAX_REPORT)?.map(|length| vec![0; length]);
        self.0.read_exact(&mut head).await?;
        self.0.read_exact(&mut body).await?;
        let report = serde_json::from_slice(&head)?;
        while matches!(report, Report::Stdout | Report::Stderr) && self.join_next(&head, &mut body).is_some() {}
        Ok((report, body, head.len()))
    }

    /// Adds the bytes of the next frame, if it has arrived and has the same head.
    fn join_next(&mut self, head: &[u8], body: &mut Vec<u8>) -> Option<()> {
        let (prefix, rest) = self.0.buffer().split_first_chunk()?;
        let [_, length] = frame::lengths(*prefix, MAX_REPORT).ok().filter(|[it, _]| *it == head.len())?;
        body.extend(rest.strip_prefix(head)?.get(..length)?);
        self.0.consume(PREFIX + head.len() + length);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn output_arrives_whole_and_in_order_and_damage_is_an_error() {
        let mut random = fastrand::Rng::with_seed(9);
        for round in 0..200 {
            let (mut sent, mut expected, mut found) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..random.usize(1..50) {
                let (is_error, body) =
                    (random.u8(..4) == 0, Vec::from_iter((0..random.usize(..99)).map(|_| random.u8(..))));
                sent.extend(frame::encode(if is_error { b"\"stderr\"" } else { b"\"stdout\"" }, &body));
                expected.extend(body.into_iter().map(|byte| (is_error, byte)));
            }
            let is_damaged = round % 2 == 1;
            if is_damaged {
                sent.extend((0..random.usize(1..40)).map(|_| random.u8(..)));
            }
            let (mut theirs, ours) = UnixStream::pair().unwrap();
            theirs.write_all(&sent).await.map(|()| drop(theirs)).unwrap();
            let mut line = Line(BufReader::with_capacity(random.usize(1..500), ours));
            while let Ok((report, body, _)) = line.receive().await {
                found.extend(body.into_iter().map(|byte| (matches!(report, Report::Stderr), byte)));
            }
            assert_eq!(found, expected);
        }
    }
}
