//! The embedded SQLite database.
//!
//! A commit only writes to the page cache, and takes less time than waking another thread. So a call that finds the
//! database free runs on the spot; the rest queue for one thread. Flushes and checkpoints have threads too.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use stockade_api::{Code, Error, Result};

use crate::connection::{LOCAL_WORKER, Mode};
use crate::migrations::migrate;
use crate::sql::{Backend, Transaction};

pub const DATABASE: &str = "stockade.db";
/// Space that is given up when the disk fills, so that deleting sandboxes can still be recorded.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 2 << 20;
const WRITES_BETWEEN_CHECKPOINTS: u64 = 1000;

type Job = Box<dyn FnOnce(&mut Database) + Send>;

pub struct File {
    database: Arc<Mutex<Database>>,
    queue: mpsc::Sender<Job>,
    /// How many writes in the queue have nobody waiting for them. No later call may pass those.
    owed: Arc<AtomicUsize>,
    pub path: PathBuf,
}

struct Database {
    connection: Connection,
    reserve: PathBuf,
    checkpoint: mpsc::SyncSender<()>,
    /// The count of changes when a checkpoint was last asked for.
    checkpointed_at: u64,
}

pub fn failed(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::data_disk_full("the database cannot grow"),
        _ => Error::internal(format_args!("the database failed: {error}")),
    }
}

impl File {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(DATABASE);
        // SQLite gives its other files this one's mode.
        let created = fs::File::options().create(true).append(true).mode(0o600).open(&path);
        drop(created.map_err(|error| Error::data_io("open the database", &error))?);
        let (checkpoint, checkpoints) = mpsc::sync_channel(1);
        let mut database =
            Database { connection: connect(&path)?, reserve: data_dir.join(RESERVE), checkpoint, checkpointed_at: 0 };
        database.transact(Mode::Write, &|it| migrate(&Transaction::new(it, LOCAL_WORKER)))?;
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
        Ok(Self { database, queue, owed: Arc::default(), path })
    }

    pub async fn flush(&self) -> Result<()> {
        let checkpoint = |database: &mut Database| {
            let busy = database.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |row| row.get::<_, bool>(0));
            busy.map_err(failed)
        };
        // It is busy while the other connection has a checkpoint under way.
        while self.enqueue(checkpoint).await? {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub async fn transact<T: Send + 'static>(
        &self,
        mode: Mode,
        work: impl Fn(Backend) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let work = move |database: &mut Database| database.transact(mode, &work);
        if self.owed.load(Ordering::SeqCst) == 0
            && let Some(mut database) = self.database.try_lock()
        {
            return work(&mut database);
        }
        self.enqueue(work).await
    }

    /// Returns at once, and yet every later call sees what it writes. A failure is only logged, and a kill just then loses it.
    pub fn write_behind(&self, work: impl Fn(&Transaction) -> Result<()> + Send + 'static) {
        let owed = self.owed.clone();
        owed.fetch_add(1, Ordering::SeqCst);
        let _ = self.queue.send(Box::new(move |database| {
            if let Err(error) = database.transact(Mode::Write, &|on| work(&Transaction::new(on, LOCAL_WORKER))) {
                tracing::error!(%error, "cannot write to the database");
            }
            owed.fetch_sub(1, Ordering::SeqCst);
        }));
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
    fn transact<T>(&mut self, mode: Mode, work: &impl Fn(Backend) -> Result<T>) -> Result<T> {
        let attempt = |connection: &Connection| -> Result<T> {
            let transaction = Open(connection);
            transaction.run(if matches!(mode, Mode::Write) { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
            let value = work(Backend::Sqlite(connection))?;
            transaction.run("COMMIT").map(|()| value)
        };
        if self.connection.total_changes() >= self.checkpointed_at + WRITES_BETWEEN_CHECKPOINTS {
            self.checkpointed_at = self.connection.total_changes();
            let _ = self.checkpoint.try_send(());
        }
        match attempt(&self.connection) {
            Err(error) if error.code == Code::DataDiskFull => {
                // After a checkpoint the log starts again in space that it already has.
                let _ = fs::remove_file(&self.reserve);
                let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(RESTART)");
                attempt(&self.connection)
            }
            result => result,
        }
    }
}

/// Rolls back what has not been committed. The library's own would parse `BEGIN` and `COMMIT` each time.
struct Open<'a>(&'a Connection);

impl Open<'_> {
    fn run(&self, sql: &str) -> Result<()> {
        self.0.prepare_cached(sql).and_then(|mut it| it.execute([])).map(drop).map_err(failed)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            let _ = self.run("ROLLBACK");
        }
    }
}

pub fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path).map_err(failed)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection
        .execute_batch(
            // A commit copies and sums every page that it touches, and rows are small.
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA wal_autocheckpoint = 32000; PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -16000;",
        )
        .map_err(failed)?;
    Ok(connection)
}
