//! All SQL and migrations. Internal.
//!
//! Each method is one transaction. The SQL is the same for SQLite and PostgreSQL, but in `sql` and `migrations`.
#![forbid(unsafe_code)]

mod accounts;
mod activity;
mod approvals;
mod audit;
mod backup;
mod budgets;
mod chain;
mod connection;
mod custody;
mod keys;
mod metering;
mod migrations;
mod moving;
mod operations;
mod policies;
mod postgres;
mod quotas;
mod rows;
mod sandboxes;
mod secrets;
mod snapshots;
mod sql;
mod sqlite;
mod tasks;
mod templates;
mod volumes;
mod workers;

pub use accounts::{Account, AccountFilter, HOUR_MS, Profile};
pub use audit::{Facts, event};
pub use budgets::{BudgetKey, BudgetRecord, Spender};
pub use chain::{AuditFile, ChainEnd, ChainPart, FileState};
pub use connection::{LOCAL_WORKER, NO_WORKER, Store};
pub use custody::{Holding, Salvage, StoredCopy};
pub use metering::{Measure, Reading};
pub use moving::Luggage;
pub use operations::{Ending, Intent, Interrupted};
pub use sandboxes::{Change, Following, ImageInUse, Insertion, Lease, Replay, SandboxRecord, Settings};
pub use secrets::{SecretNotes, SecretRecord};
pub use snapshots::{Base, SnapshotRecord};
pub use sqlite::DATABASE;
pub use templates::TemplateRecord;
pub use volumes::VolumeRecord;

/// Milliseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
