//! A cluster's audit log, which is one chain for all of its workers.
//!
//! Whichever worker has the turn moves events from the queue to the open file, in one transaction. A file's content stays
//! here until the file has ended and is in the cluster's storage.

use stockade_api::Result;

use crate::Store;
use crate::connection::Mode;
use crate::rows::{count, signed};
use crate::sql::{NONE, Row, Transaction, all, changed, execute, first, lock, one, params};

pub(crate) const TURN: &str = "the audit log";

#[derive(Clone, Debug, PartialEq)]
pub struct AuditFile {
    /// The `seq` before its first record.
    pub after: u64,
    pub length: u64,
    pub state: FileState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileState {
    Open,
    Ended,
    Stored,
}

/// Where the log ends.
pub struct ChainEnd {
    pub seq: u64,
    pub hash: String,
    pub open: Option<AuditFile>,
}

/// What is added to it, and its head after that.
pub struct ChainPart {
    pub seq: u64,
    pub hash: String,
    pub lines: String,
    pub ends_file: bool,
}

fn read(row: &Row) -> Result<AuditFile> {
    let state = match row.get::<_, String>("state")?.as_str() {
        "open" => FileState::Open,
        "ended" => FileState::Ended,
        _ => FileState::Stored,
    };
    Ok(AuditFile { after: count(row, "file")?, length: count(row, "length")?, state })
}

fn head(transaction: &Transaction) -> Result<(u64, String)> {
    one(transaction, "SELECT seq, hash FROM audit_head", NONE, |row| Ok((count(row, "seq")?, row.get("hash")?)))
}

impl Store {
    /// The log's head, and whether events wait to be added.
    pub async fn chain_head(&self) -> Result<(u64, String, bool)> {
        let sql = "SELECT seq, hash, EXISTS (SELECT 1 FROM audit_queue) FROM audit_head";
        self.read(move |transaction| {
            one(transaction, sql, NONE, |row| Ok((count(row, "seq")?, row.get(1)?, row.get(2)?)))
        })
        .await
    }

    /// Takes up to `limit` of the oldest events, and adds what `link` makes of them. Gives the head, and how many it took.
    pub async fn extend_chain(
        &self,
        limit: u32,
        link: impl Fn(ChainEnd, &[String]) -> Option<ChainPart> + Send + 'static,
    ) -> Result<(u64, String, usize)> {
        self.write(move |transaction| {
lock(transaction, TURN)?;
// One with a lower id may yet be committed, so exactly those that are read are removed.
let sql = "DELETE FROM audit_queue WHERE id IN (SELECT id FROM audit_queue ORDER BY id LIMIT $1) RETURNING id, event";
let mut queued: Vec<(i64, String)> = all(transaction, sql, [limit], |row| Ok((row.get(0)?, row.get(1)?)))?;
queued.sort_unstable();
let events: Vec<String> = queued.into_iter().map(|(_, event)| event).collect();
let (seq, hash) = head(transaction)?;
let last = first(transaction, "SELECT * FROM audit_files ORDER BY file DESC LIMIT 1", NONE, read)?;
let open = last.filter(|it| it.state == FileState::Open);
let (file, start) = open.as_ref().map_or((seq, 0), |it| (it.after, it.length));
let Some(part) = link(ChainEnd { seq, hash: hash.clone(), open }, &events) else { return Ok((seq, hash, 0)) };
let (file, length) = (signed(file), signed(start + part.lines.len() as u64));
let sql = "INSERT INTO audit_files VALUES ($1, $2, $3) ON CONFLICT (file) DO UPDATE SET length = $2, state = $3";
execute(transaction, sql, params![file, length, if part.ends_file { "ended" } else { "open" }])?;
execute(transaction, "INSERT INTO audit_parts VALUES ($1, $2, $3)", params![file, signed(start), part.lines])?;
execute(transaction, "UPDATE audit_head SET seq = $1, hash = $2", params![signed(part.seq), part.hash])?;
Ok((part.seq, part.hash, events.len()))
}).await
    }

    /// In order.
    pub async fn audit_files(&self) -> Result<Vec<AuditFile>> {
        self.read(|transaction| all(transaction, "SELECT * FROM audit_files ORDER BY file", NONE, read)).await
    }

    /// A file, and unless it is stored, some of its content from the start of a part on.
    pub async fn audit_content(&self, file: u64, start: u64) -> Result<Option<(AuditFile, String)>> {
        let (file, start) = (signed(file), signed(start));
        self.transact(Mode::Snapshot, move |transaction| {
            let sql =
                "SELECT lines FROM audit_parts WHERE file = $1 AND start >= $2 AND start < $2 + 4000000 ORDER BY start";
            let parts: Vec<String> = all(transaction, sql, [file, start], |row| row.get(0))?;
            Ok(first(transaction, "SELECT * FROM audit_files WHERE file = $1", [file], read)?
                .map(|it| (it, parts.concat())))
        })
        .await
    }

    pub async fn mark_audit_stored(&self, file: u64) -> Result<()> {
        self.write(move |transaction| {
            if changed(
                transaction,
                "UPDATE audit_files SET state = 'stored' WHERE file = $1 AND state = 'ended'",
                [signed(file)],
            )? > 0
            {
                execute(transaction, "DELETE FROM audit_parts WHERE file = $1", [signed(file)])?;
            }
            Ok(())
        })
        .await
    }
}
