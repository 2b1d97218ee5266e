//! Opens the store on either database, and runs transactions there.

use std::path::Path;
use std::sync::Arc;

use stockade_api::Result;

use crate::sql::{Backend, Transaction};
use crate::{migrations, postgres, sqlite};

/// The worker of a server that is in no cluster.
pub const LOCAL_WORKER: &str = "local";
/// In place of a worker, for a sandbox or a volume that any may take.
pub const NO_WORKER: &str = "";

/// One worker's way to the database.
#[derive(Clone)]
pub struct Store {
    pub(crate) database: Database,
    pub(crate) worker: Arc<str>,
}

#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(Arc<sqlite::File>),
    Postgres(Arc<postgres::Pool>),
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Each statement may see a later moment than the last.
    Read,
    Snapshot,
    Write,
}

impl Store {
    /// Opens the database in `data_dir`, and brings it to the current schema.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self { database: Database::Sqlite(sqlite::File::open(data_dir)?.into()), worker: LOCAL_WORKER.into() })
    }

    /// The same for PostgreSQL. `trusted_pem` has authorities beside the system's.
    pub async fn connect(url: &str, trusted_pem: &[u8], connections: usize, worker: &str) -> Result<Self> {
        let database = Database::Postgres(postgres::Pool::new(url, trusted_pem, connections)?);
        let store = Self { database, worker: worker.into() };
        store.write(migrations::migrate).await.map(|()| store)
    }

    pub fn worker(&self) -> &str {
        &self.worker
    }

    /// Commits survive the server's death as they are. This makes those so far survive the host's too.
    pub async fn flush(&self) -> Result<()> {
        match &self.database {
            Database::Sqlite(file) => file.flush().await,
            Database::Postgres(_) => Ok(()),
        }
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl Fn(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(Mode::Read, work).await
    }

    /// `work` may run again, after what it did has been rolled back.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(Mode::Write, work).await
    }

    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        mode: Mode,
        work: impl Fn(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Boxed, so that the databases' code is compiled once for each type of result, and not for each caller.
        let worker = self.worker.clone();
        let work: Box<dyn Fn(Backend) -> Result<T> + Send> = Box::new(move |on| work(&Transaction::new(on, &worker)));
        match &self.database {
            Database::Sqlite(file) => file.transact(mode, work).await,
            Database::Postgres(pool) => Box::pin(pool.transact(mode, work)).await,
        }
    }
}
