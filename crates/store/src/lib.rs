//! All SQL and migrations. Internal.
//!
//! Each method is one transaction. Outside `connection`, the SQL keeps to what PostgreSQL has too.
#![forbid(unsafe_code)]

mod accounts;
mod activity;
mod audit;
mod backup;
mod budgets;
mod connection;
mod keys;
mod metering;
mod operations;
mod policies;
mod quotas;
mod rows;
mod sandboxes;
mod secrets;
mod snapshots;
mod tasks;
mod templates;
mod volumes;

pub use accounts::{Account, AccountFilter, HOUR_MS, Profile};
pub use audit::{Facts, event};
pub use budgets::{BudgetKey, BudgetRecord, Spender};
pub use connection::{DATABASE, Store};
pub use metering::{Measure, Reading};
pub use operations::{Ending, Intent, Interrupted};
pub use sandboxes::{Change, Following, ImageInUse, Insertion, Lease, Replay, SandboxRecord, Settings};
pub use secrets::{SecretNotes, SecretRecord};
pub use snapshots::{Base, SnapshotRecord};
pub use templates::TemplateRecord;
pub use volumes::VolumeRecord;

/// Milliseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
