//! The server's side: keeps a few unused isolates of each language that has been asked for.

use std::io;
use std::path::{Path, PathBuf};

use stockade_api::Language;
use stockade_jail::copies::{Copy, Original};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::frame::{self, MAX_REPORT, PREFIX};
use crate::{ENGINE_ARGUMENT, Order, Report};

const SPARES: usize = 3;

pub struct Engines {
    folder: PathBuf,
    supplies: [Mutex<Option<Supply>>; 2],
}

struct Supply {
    original: AsyncFd<Original>,
    /// They wait in its socket.
    ordered: usize,
}

/// To one isolate.
pub struct Line(BufReader<UnixStream>);

impl Engines {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: crate::folder(data_dir), supplies: Default::default() }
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
        let taken = supply.insert(Supply { original, ordered: 0 }).take().await;
        // The next call tries again, perhaps after a new installation.
        taken.inspect_err(|_| *supply = None)
    }

    /// For when a call has ended, so that making the next does not slow it.
    pub fn restock(&self, language: Language) {
        if let Ok(Some(supply)) = self.supply(language).try_lock().as_deref_mut() {
            let _ = supply.order(SPARES);
        }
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

    async fn take(&mut self) -> io::Result<(Copy, Line)> {
        // The kernel may have killed a spare for its memory.
        for _ in 0..=SPARES {
            self.order(1)?;
            let collected = self.original.async_io(Interest::READABLE, Original::collect).await;
            self.ordered -= 1;
            let (copy, socket) = collected?;
            if !copy.has_ended() {
                socket.set_nonblocking(true)?;
                return Ok((copy, Line(BufReader::new(UnixStream::from_std(socket)?))));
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
        Ok((serde_json::from_slice(&head)?, body, head.len()))
    }
}
