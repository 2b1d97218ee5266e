//! All SQL and migrations. Internal.
//!
//! Each method is one transaction. Outside `connection`, the SQL keeps to what PostgreSQL has too.
#![forbid(unsafe_code)]

mod activity;
mod connection;
mod keys;
mod operations;
mod policies;
mod quotas;
mod rows;
mod sandboxes;
mod secrets;
mod snapshots;
mod templates;
mod volumes;

pub use connection::Store;
pub use operations::{Ending, Intent};
pub use sandboxes::{Change, Following, ImageInUse, Insertion, Lease, Replay, SandboxRecord, Settings};
pub use secrets::{SecretNotes, SecretRecord};
pub use snapshots::{Base, SnapshotRecord};
pub use templates::TemplateRecord;
pub use volumes::VolumeRecord;

/// Milliseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
