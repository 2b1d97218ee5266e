//! All SQL and migrations. Internal.
//!
//! Each method is one transaction. Outside `connection`, the SQL keeps to what PostgreSQL has too.
#![forbid(unsafe_code)]

mod connection;
mod keys;
mod operations;
mod quotas;
mod rows;
mod sandboxes;

pub use connection::Store;
pub use operations::{Ending, Intent};
pub use sandboxes::{Change, Insertion, Replay, SandboxRecord, Settings};

/// Milliseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
