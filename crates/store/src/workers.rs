//! Which workers may own something in a cluster.

use stockade_api::Result;

use crate::sql::{NONE, Transaction, all, changed, execute, params};
use crate::{Store, operations};

impl Store {
    /// This one, in place of any that had its name.
    pub async fn join(&self) -> Result<()> {
        let sql = "INSERT INTO workers (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET suspicion = NULL";
        self.write(move |transaction| execute(transaction, sql, [transaction.worker()])).await
    }

    /// Each with its suspicion.
    pub async fn workers(&self) -> Result<Vec<(String, Option<String>)>> {
        let sql = "SELECT name, suspicion FROM workers";
        self.read(move |transaction| all(transaction, sql, NONE, |row| Ok((row.get(0)?, row.get(1)?)))).await
    }

    /// `suspicion` is unique. One that stands already stays.
    pub async fn suspect(&self, worker: String, suspicion: String) -> Result<()> {
        let sql = "UPDATE workers SET suspicion = $1 WHERE name = $2 AND suspicion IS NULL";
        self.write(move |transaction| execute(transaction, sql, [&suspicion, &worker])).await
    }

    /// Of this worker. False if it has been retired.
    pub async fn clear_suspicion(&self) -> Result<bool> {
        let sql = "UPDATE workers SET suspicion = NULL WHERE name = $1";
        self.write(move |transaction| Ok(changed(transaction, sql, [transaction.worker()])? > 0)).await
    }

    /// Takes all that it owns away from a worker: another, if that suspicion still stands, or without one this worker.
    pub async fn retire(&self, other: Option<(String, String)>) -> Result<bool> {
        self.write(move |transaction| {
            let (worker, suspicion) =
                other.as_ref().map_or((transaction.worker(), None), |(name, why)| (name, Some(why)));
            let sql = "DELETE FROM workers WHERE name = $1 AND ($2 IS NULL OR suspicion = $2)";
            if changed(transaction, sql, params![worker, suspicion])? == 0 {
                return Ok(false);
            }
            disown(transaction, worker).map(|()| true)
        })
        .await
    }

    /// The same for what a worker added in the moment at which it was retired.
    pub async fn disown_strays(&self) -> Result<()> {
        let sql = "SELECT worker FROM (SELECT worker FROM sandboxes UNION SELECT worker FROM volumes
                   UNION SELECT worker FROM operations WHERE outcome IS NULL) AS owners
                   WHERE worker <> '' AND worker NOT IN (SELECT name FROM workers)";
        self.write(move |transaction| {
            all(transaction, sql, NONE, |row| row.get::<_, String>(0))?
                .iter()
                .try_for_each(|it| disown(transaction, it))
        })
        .await
    }
}

fn disown(transaction: &Transaction, worker: &str) -> Result<()> {
    execute(transaction, "UPDATE sandboxes SET worker = '', generation = generation + 1 WHERE worker = $1", [worker])?;
    execute(transaction, "UPDATE volumes SET worker = '', generation = generation + 1 WHERE worker = $1", [worker])?;
    operations::interrupt(transaction, worker).map(drop)
}
