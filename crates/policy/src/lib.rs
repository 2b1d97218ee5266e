//! Parses policies and decides network requests. Nothing here does I/O.
//!
//! Internal: the policy file and its JSON form are stable, these Rust names are not.
#![forbid(unsafe_code)]

mod address;
mod decide;
mod file;
mod host;
mod pattern;
mod policy;
mod ports;
mod rule;
mod sources;
mod target;

pub use address::is_public;
pub use decide::Decision;
pub use host::Host;
pub use policy::{MAX_POLICY_BYTES, MAX_RULES, Policy};
pub use sources::{PACKAGE_GROUPS, Packages, Sources};
pub use target::allow_flag;
