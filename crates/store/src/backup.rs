//! The copy of the database that a backup has.

use std::fs::{self, File};
use std::path::Path;

use stockade_api::{Error, Result};

use crate::Store;
use crate::connection::Database;
use crate::sqlite::{connect, failed};

/// Among the server's keys, until the first server to open the copy has dealt with that.
const MARK: &str = "from a backup";

/// A sandbox's own secret opens it on the running server. The second copy has no free page that could still hold one.
fn write_copy(database: &rusqlite::Connection, first: &Path, second: &Path) -> rusqlite::Result<()> {
    database.execute("VACUUM INTO $1", [first.to_string_lossy()])?;
    let copy = rusqlite::Connection::open(first)?;
    copy.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         UPDATE sandboxes SET settings = json_remove(settings, '$.url_secret')",
    )?;
    copy.execute("INSERT INTO server_keys (name, sealed) VALUES ($1, '') ON CONFLICT DO NOTHING", [MARK])?;
    copy.execute("VACUUM INTO $1", [second.to_string_lossy()]).map(drop)
}

impl Store {
    /// The whole database at one moment, in a file that has no name. It blocks, and holds nobody else up. Two calls must
    /// not overlap.
    pub fn copy(&self) -> Result<File> {
        let Database::Sqlite(own) = &self.database else { return Err(Error::internal("the database is no file")) };
        let drafts = ["run/backup.1.db", "run/backup.2.db"].map(|name| own.path.with_file_name(name));
        let clear = || drafts.iter().for_each(|draft| drop(fs::remove_file(draft)));
        clear();
        let (copied, file) =
            (write_copy(&connect(&own.path)?, &drafts[0], &drafts[1]).map_err(failed), File::open(&drafts[1]));
        clear();
        copied?;
        file.map_err(|error| Error::data_io("copy the database", &error))
    }

    pub async fn is_just_restored(&self) -> Result<bool> {
        Ok(self.server_key(MARK).await?.is_some())
    }

    pub async fn finish_restoring(&self) -> Result<()> {
        self.delete_server_keys(MARK).await
    }
}
