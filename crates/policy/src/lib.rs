//! Parses policies and decides requests. Nothing here does I/O.
//!
//! Internal: the policy file is stable, these Rust names are not.
#![forbid(unsafe_code)]

mod address;
mod command;
mod explain;
mod file;
mod glob;
mod grant;
mod hold;
mod host;
mod limits;
mod network;
mod path;
mod pattern;
mod policy;
mod ports;
mod reading;
mod rule;
mod shell;
mod signer;
mod sources;
mod suggest;
mod target;
mod verdict;

pub use address::{is_private_name, is_public};
pub use command::Submitted;
pub use explain::explain;
pub use grant::Grant;
pub use hold::hold;
pub use host::Host;
pub use limits::TrafficCaps;
pub use network::{Passage, Permit, Request, Rules, Trust};
pub use path::RequestPath;
pub use policy::{Files, MAX_POLICY_BYTES, MAX_RULES, Policy};
pub use sources::{PACKAGE_GROUPS, Packages, Sources};
pub use suggest::{Visit, suggest};
pub use target::{Target, allow_flag};
pub use verdict::{Remedy, Verdict};
