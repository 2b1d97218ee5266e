//! Python and JavaScript on WebAssembly, each call in a process of its own. Internal.
//!
//! For each language one process starts the engine, and then only hands out copies of itself. A copy takes one call
//! over a socket, and has nothing else: its files are in its memory, and the server makes its requests.

mod frame;
mod inside;
mod install;
mod supply;

use std::path::{Path, PathBuf};

pub use frame::{Call, Order, Report};
pub use inside::engine_main;
pub use install::install;
pub use stockade_jail::copies::Copy;
pub use supply::{Engines, Line};

/// With this first argument, the binary must call [`engine_main`].
pub const ENGINE_ARGUMENT: &str = "__isolate";
/// The home folder, where a call begins.
pub const HOME: &str = "/home/user";

/// Its name has the version of its layout.
fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("tiers/isolate-1")
}

pub fn is_installed(data_dir: &Path) -> bool {
    folder(data_dir).is_dir()
}
