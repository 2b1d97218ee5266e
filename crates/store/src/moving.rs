//! Moves one machine's database into a cluster's.

use stockade_api::{Error, Result, SandboxId};

use crate::connection::Database;
use crate::rows::{signed, to_json};
use crate::sql::{Backend, Value};
use crate::sql::{NONE, Row, Transaction, all, changed, each, execute, first, lock};
use crate::{Store, StoredCopy, sqlite};

/// Each comes after those that it refers to.
const TABLES: [&str; 18] = [
    "projects",
    "api_keys",
    "policies",
    "secrets",
    "server_keys",
    "templates",
    "sandboxes",
    "standing_approvals",
    "visits",
    "snapshots",
    "volumes",
    "mounts",
    "operations",
    "audit_head",
    "accounts",
    "usage_hours",
    "tasks",
    "budgets",
];
/// Rows that are sent before their answers are awaited.
const BATCH: usize = 500;

/// What has been put in the cluster's storage.
#[derive(Default)]
pub struct Luggage {
    pub sandboxes: Vec<(SandboxId, StoredCopy)>,
    pub volumes: Vec<(String, StoredCopy)>,
    /// Each by the `seq` before its first record, with its length.
    pub audit_files: Vec<(u64, u64)>,
    /// By name, and sealed.
    pub keys: Vec<(&'static str, String)>,
}

fn require_unused(transaction: &Transaction) -> Result<()> {
    let sql = "SELECT 1 FROM server_keys UNION ALL SELECT 1 FROM audit_head LIMIT 1";
    let hint = "give an empty database, and start the cluster's workers afterwards";
    first(transaction, sql, NONE, |_| Ok(()))?
        .map_or(Ok(()), |()| Err(Error::invalid("the cluster's database is in use already", hint)))
}

fn copy_table(from: &rusqlite::Connection, to: &Transaction, table: &str) -> Result<()> {
    let from = Transaction::new(Backend::Sqlite(from), to.worker());
    let read = |row: &Row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?));
    let columns = all(&from, "SELECT name, type FROM pragma_table_info($1)", [table], read)?;
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
    let places = Vec::from_iter((1..=columns.len()).map(|place| format!("${place}"))).join(", ");
    let (insert, mut count) = (format!("INSERT INTO {table} ({names}) VALUES ({places})"), 0);
    each(&from, &format!("SELECT {names} FROM {table}"), &[], &mut |row| {
        let text = |(place, (_, kind)): (usize, &(_, String))| if kind == "TEXT" { row.get(place) } else { Ok(None) };
        let texts: Vec<Option<String>> = columns.iter().enumerate().map(text).collect::<Result<_>>()?;
        let value = |(place, (_, kind)): (usize, &(_, String))| match kind.as_str() {
            "TEXT" => Ok(Value::Text(texts[place].as_deref())),
            "BIGINT" => row.get(place).map(Value::Integer),
            "BOOLEAN" => row.get(place).map(Value::Boolean),
            _ => row.get(place).map(Value::Real),
        };
        let values: Vec<Value> = columns.iter().enumerate().map(value).collect::<Result<_>>()?;
        count += 1;
        if count % BATCH == 0 { changed(to, &insert, values).map(drop) } else { execute(to, &insert, values) }
    })
}

impl Store {
    /// Fails unless no server has ever started with this database.
    pub async fn require_unused(&self) -> Result<()> {
        self.read(require_unused).await
    }

    /// All at once. Nothing may be changing `single`, whose sandboxes are stopped and whose audit events are all in its log.
    pub async fn move_in(&self, single: &Self, luggage: Luggage) -> Result<()> {
        let Database::Sqlite(file) = &single.database else { return Err(Error::internal("the database is no file")) };
        let path = file.path.clone();
        self.write(move |transaction| {
            lock(transaction, crate::chain::TURN).and_then(|()| require_unused(transaction))?;
            execute(transaction, "DELETE FROM projects", NONE)?;
            let from = sqlite::connect(&path)?;
            TABLES.iter().try_for_each(|table| copy_table(&from, transaction, table))?;
            execute(transaction, "UPDATE sandboxes SET worker = ''", NONE)?;
            for (id, copy) in &luggage.sandboxes {
                execute(
                    transaction,
                    "UPDATE sandboxes SET copy = $1, is_stored = TRUE WHERE id = $2",
                    [&to_json(copy)?, id.as_str()],
                )?;
            }
            for (id, copy) in &luggage.volumes {
                execute(
                    transaction,
                    "UPDATE volumes SET worker = '', copy = $1, is_stored = TRUE WHERE id = $2",
                    [&to_json(copy)?, id],
                )?;
            }
            for (file, length) in &luggage.audit_files {
                execute(
                    transaction,
                    "INSERT INTO audit_files VALUES ($1, $2, 'stored')",
                    [signed(*file), signed(*length)],
                )?;
            }
            luggage.keys.iter().try_for_each(|(name, sealed)| {
                execute(transaction, "INSERT INTO server_keys VALUES ($1, $2)", [name, sealed.as_str()])
            })
        })
        .await
    }
}
