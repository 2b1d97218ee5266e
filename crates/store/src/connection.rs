//! The embedded SQLite database.
//!
//! A commit only writes to the page cache, and takes less time than waking another thread. So a call that finds the
//! database free runs on the spot; the rest queue for one thread. Flushes and checkpoints have threads too.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use stockade_api::{Code, Error, Result};

pub const DATABASE: &str = "stockade.db";
/// Space that is given up when the disk fills, so that deleting sandboxes can still be recorded.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 2 << 20;
const WRITES_BETWEEN_CHECKPOINTS: u64 = 1000;

/// In order. A released one never changes; the schema's version is how many have run.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_initial.sql"),
    include_str!("../migrations/0002_policy.sql"),
    include_str!("../migrations/0003_templates.sql"),
    include_str!("../migrations/0004_lifecycle.sql"),
    include_str!("../migrations/0005_secret_notes.sql"),
    include_str!("../migrations/0006_evidence.sql"),
    include_str!("../migrations/0007_rotation_and_idling.sql"),
];

type Job = Box<dyn FnOnce(&mut Database) + Send>;

#[derive(Clone)]
pub struct Store {
    database: Arc<Mutex<Database>>,
    queue: mpsc::Sender<Job>,
    path: Arc<PathBuf>,
}

struct Database {
    connection: Connection,
    reserve: PathBuf,
    checkpoint: mpsc::SyncSender<()>,
    /// The count of changes when a checkpoint was last asked for.
    checkpointed_at: u64,
}

/// Why a transaction was rolled back.
pub(crate) enum Fault {
    Sql(rusqlite::Error),
    Refused(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(error) => error,
            Fault::Sql(rusqlite::Error::ToSqlConversionFailure(ref why))
                if let Some(error) = why.downcast_ref::<Error>() =>
            {
                error.clone()
            }
            Fault::Sql(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                Error::data_disk_full("the database cannot grow")
            }
            Fault::Sql(error) => Error::internal(format_args!("the database failed: {error}")),
        }
    }
}

pub(crate) type Attempt<T> = std::result::Result<T, Fault>;

impl Store {
    /// Opens the database in `data_dir`, and brings it to the current schema.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(DATABASE);
        // SQLite gives its other files this one's mode.
        let created = fs::File::options().create(true).append(true).mode(0o600).open(&path);
        drop(created.map_err(|error| Error::data_io("open the database", &error))?);
        let (checkpoint, checkpoints) = mpsc::sync_channel(1);
        let mut database =
            Database { connection: connect(&path)?, reserve: data_dir.join(RESERVE), checkpoint, checkpointed_at: 0 };
        database.transact(TransactionBehavior::Immediate, &migrate)?;
        if !database.reserve.exists() {
            let _ = fs::write(&database.reserve, vec![0; RESERVE_BYTES]);
        }

        let (checkpointer, database) = (connect(&path)?, Arc::new(Mutex::new(database)));
        let ((queue, jobs), served) = (mpsc::channel::<Job>(), database.clone());
        let serve = move || jobs.iter().for_each(|job| job(&mut served.lock()));
        let keep_short = move || {
            for error in checkpoints.iter().filter_map(|()| checkpointer.execute_batch("PRAGMA wal_checkpoint").err()) {
                tracing::warn!(%error, "cannot checkpoint the database");
            }
        };
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        thread("store").spawn(serve).and(thread("checkpoint").spawn(keep_short)).map_err(Error::internal)?;
        Ok(Self { database, queue, path: path.into() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Commits survive the server's death as they are. This makes those so far survive the host's too.
    pub async fn flush(&self) -> Result<()> {
        let checkpoint = |database: &mut Database| {
            let busy = database.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |row| row.get::<_, bool>(0));
            Ok(busy.map_err(Fault::Sql)?)
        };
        // It is busy while the other connection has a checkpoint under way.
        while self.enqueue(checkpoint).await? {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl Fn(&Transaction) -> Attempt<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(move |database| database.transact(TransactionBehavior::Deferred, &work)).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Transaction) -> Attempt<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(move |database| database.transact(TransactionBehavior::Immediate, &work)).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(mut database) = self.database.try_lock() {
            return work(&mut database);
        }
        self.enqueue(work).await
    }

    async fn enqueue<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = tokio::sync::oneshot::channel();
        let _ = self.queue.send(Box::new(move |database| drop(reply.send(work(database)))));
        result.await.map_err(|_| Error::internal("the database's thread has ended"))?
    }
}

impl Database {
    fn transact<T>(&mut self, behavior: TransactionBehavior, work: &impl Fn(&Transaction) -> Attempt<T>) -> Result<T> {
        let attempt = |connection: &mut Connection| -> Result<T> {
            let transaction = connection.transaction_with_behavior(behavior).map_err(Fault::Sql)?;
            let value = work(&transaction)?;
            transaction.commit().map_err(Fault::Sql)?;
            Ok(value)
        };
        if self.connection.total_changes() >= self.checkpointed_at + WRITES_BETWEEN_CHECKPOINTS {
            self.checkpointed_at = self.connection.total_changes();
            let _ = self.checkpoint.try_send(());
        }
        match attempt(&mut self.connection) {
            Err(error) if error.code == Code::DataDiskFull => {
                // After a checkpoint the log starts again in space that it already has.
                let _ = fs::remove_file(&self.reserve);
                let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(RESTART)");
                attempt(&mut self.connection)
            }
            result => result,
        }
    }
}

pub(crate) fn connect(path: &Path) -> Attempt<Connection> {
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.execute_batch(
        // A commit copies and sums every page that it touches, and rows are small.
        "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA wal_autocheckpoint = 32000; PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -16000;",
    )?;
    Ok(connection)
}

fn migrate(transaction: &Transaction) -> Attempt<()> {
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(pending) = MIGRATIONS.get(version as usize..) else {
        let message =
            format!("the data directory has format {version}; this Stockade reads up to {}", MIGRATIONS.len());
        return Err(Error::new(Code::Unsupported, message, "upgrade Stockade, or use another data directory").into());
    };
    for (migration, version) in pending.iter().zip(version + 1..) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_from_a_newer_release_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        Store::open(dir.path()).unwrap();
        Store::open(dir.path()).unwrap();
        Connection::open(dir.path().join(DATABASE)).unwrap().pragma_update(None, "user_version", 999).unwrap();
        assert!(Store::open(dir.path()).err().unwrap().message.contains("format 999"));
    }
}
