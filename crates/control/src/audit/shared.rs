//! A cluster's log. Any worker extends it in the store, and a file that has ended goes to the cluster's storage, as it is.
//! A worker that reads the log keeps copies of the files that it has lately needed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use stockade_api::{Error, Result};
use stockade_depot::Depot;
use stockade_evidence::{Chain, Files, Head, Signer, file_name};
use stockade_store::{ChainEnd, ChainPart, FileState, Store};
use tokio::runtime::Handle;

use super::{BATCH, unusable};
use crate::backup::content;
use crate::blocking;

const KEPT_FILES: usize = 16;

pub struct SharedLog {
    store: Store,
    depot: Depot,
    rotate_at: u64,
    /// Held while a copy changes.
    dir: Mutex<PathBuf>,
    tasks: Handle,
}

fn object(after: u64) -> String {
    format!("audit/{}", file_name(after))
}

/// Each part ends with a seal, so that what the store has is always signed.
fn link(end: ChainEnd, events: &[String], signer: &Signer, rotate_at: u64) -> Option<ChainPart> {
    let (start, length) = end.open.as_ref().map_or((end.seq, 0), |file| (file.after, file.length));
    if events.is_empty() && (end.open.is_none() || length < rotate_at) {
        return None;
    }
    let mut chain = Chain { head: Head { seq: end.seq, hash: end.hash }, signer, lines: Vec::new() };
    if end.open.is_none() {
        chain.start();
    }
    events.iter().for_each(|event| chain.record(event));
    let ends_file = length + chain.lines.len() as u64 >= rotate_at;
    if ends_file {
        chain.end(start)
    } else {
        chain.checkpoint()
    }
    Some(ChainPart {
        seq: chain.head.seq,
        hash: chain.head.hash,
        lines: String::from_utf8_lossy(&chain.lines).into(),
        ends_file,
    })
}

/// Gives its length.
pub async fn deposit(depot: &Depot, after: u64, file: File) -> Result<u64> {
    let length = file.metadata().map_err(unusable)?.len();
    depot.put(&object(after), content(file)?).await.map(|()| length)
}

impl SharedLog {
    pub fn open(store: Store, depot: Depot, dir: PathBuf, rotate_at: u64) -> io::Result<Self> {
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir).map(|()| Self { store, depot, rotate_at, dir: dir.into(), tasks: Handle::current() })
    }

    /// Puts all events so far in the log, and with `ends_file`, ends the open file.
    pub async fn extend(&self, signer: Arc<Signer>, ends_file: bool) -> Result<Head> {
        let (mut seq, mut hash, mut has_more) = self.store.chain_head().await?;
        has_more |= ends_file;
        while has_more {
            let (signer, rotate_at) = (signer.clone(), if ends_file { 0 } else { self.rotate_at });
            let count;
            (seq, hash, count) =
                self.store.extend_chain(BATCH, move |end, events| link(end, events, &signer, rotate_at)).await?;
            has_more = count == BATCH as usize;
        }
        Ok(Head { seq, hash })
    }

    pub async fn deposit_ended(self: &Arc<Self>) -> Result<()> {
        for after in
            self.store.audit_files().await?.into_iter().filter(|it| it.state == FileState::Ended).map(|it| it.after)
        {
            let log = self.clone();
            deposit(&self.depot, after, blocking(move || Files::open(&*log, after)).await?.map_err(unusable)?).await?;
            self.store.mark_audit_stored(after).await?;
        }
        Ok(())
    }

    /// Brings the copy up to what the file is now.
    fn update(&self, after: u64, copy: &mut File) -> Result<()> {
        let mut goal = None;
        loop {
            let have = copy.metadata().map_err(unusable)?.len();
            let found = self.tasks.block_on(self.store.audit_content(after, have))?;
            let (file, lines) = found.ok_or_else(|| Error::internal("a file of the audit log is gone"))?;
            if have >= *goal.get_or_insert(file.length) {
                return Ok(());
            } else if file.state == FileState::Stored {
                return self.download(after, copy);
            } else if lines.is_empty() {
                return Err(Error::internal("a part of the audit log is gone"));
            }
            copy.write_all(lines.as_bytes()).map_err(unusable)?;
            if Some(have + lines.len() as u64) >= goal {
                return Ok(());
            }
        }
    }

    /// Others may be reading what the copy has already, so only the rest is added. If the object is gone, readers find the gap.
    fn download(&self, after: u64, copy: &mut File) -> Result<()> {
        let Some(mut parts) = self.tasks.block_on(self.depot.get(&object(after)))? else { return Ok(()) };
        let mut known = copy.metadata().map_err(unusable)?.len() as usize;
        while let Some(part) = self.tasks.block_on(parts.try_next())? {
            copy.write_all(part.get(known..).unwrap_or_default()).map_err(unusable)?;
            known = known.saturating_sub(part.len());
        }
        Ok(())
    }
}

impl Files for SharedLog {
    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self
            .tasks
            .block_on(self.store.audit_files())
            .map_err(io::Error::other)?
            .into_iter()
            .map(|it| it.after)
            .collect())
    }

    fn open(&self, after: u64) -> io::Result<File> {
        let dir = self.dir.lock();
        let path = dir.join(file_name(after));
        let mut others: Vec<_> = fs::read_dir(&*dir)?.flatten().filter(|it| it.path() != path).collect();
        others.sort_by_key(|it| std::cmp::Reverse(it.metadata().and_then(|it| it.modified()).ok()));
        others.iter().skip(KEPT_FILES).try_for_each(|it| fs::remove_file(it.path()))?;
        let mut copy = File::options().create(true).append(true).open(&path)?;
        match self.update(after, &mut copy) {
            Ok(()) => File::open(path),
            Err(error) => fs::remove_file(path).and(Err(io::Error::other(error))),
        }
    }
}
