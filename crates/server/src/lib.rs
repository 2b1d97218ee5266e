//! The server: front doors that only translate, over `control`. Internal.
#![forbid(unsafe_code)]

mod assembly;
mod audit_webhook;
mod cluster;
mod config;
mod dashboard;
mod data_dir;
mod doors;
mod e2b;
mod gateway;
mod keys;
mod listen;
mod mcp;
mod member;
mod metrics;
mod migrate;
mod outside;
mod port;
mod preview;
mod rest;
mod restore;
mod serving;
mod telemetry;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use cluster::Role;
pub use config::Pin;
pub use migrate::migrate;
pub use outside::is_network_variable;
pub use preview::Domain;
pub use restore::restore;
pub use serving::serve;
use stockade_api::ApiKey;
pub use stockade_control::Moved;
pub use stockade_worker::{
    Authority, Check, ENGINE_ARGUMENT, Kernel, KernelFiles, SPAWNER_ARGUMENT, Verdict, diagnose, diagnose_tiers,
    engine_main, install_isolate, install_tier, keep_freed_memory, leave_caller, mend, spawner_main,
};

/// Each of these that is given wins over the configuration file.
#[derive(Default)]
pub struct Options {
    /// Without one, the server is in no cluster.
    pub role: Option<Role>,
    pub data_dir: PathBuf,
    pub config: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub pool: Option<usize>,
    /// These add to the file's.
    pub resolve: Vec<Pin>,
    pub upstream_ca: Vec<PathBuf>,
    pub upstream_proxy: Option<String>,
    pub domain: Option<Domain>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub admin_key: Option<ApiKey>,
    pub allow_emulation: bool,
    /// Serve the local socket only, and end when there is nothing to do.
    pub on_demand: bool,
}
