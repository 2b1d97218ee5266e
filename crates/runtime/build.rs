//! Builds the static guest agent and monitor, to be embedded.
//!
//! A nested Cargo run is the one way that also works under `cargo install --git`, which ignores `.cargo/config.toml`.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    // Beside this script's own folder, of which Clippy has another, so that they are built once.
    let (target, target_dir) =
        (env::var("TARGET")?, PathBuf::from(env::var("OUT_DIR")?).join("../../stockade-programs"));
    for input in ["crates/archive", "crates/guest", "crates/monitor", "crates/wire", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let status = Command::new(env::var("CARGO")?)
        .current_dir(&workspace)
        .args(["build", "--locked", "--package", "stockade-guest", "--package", "stockade-monitor", "--examples"])
        .args(["--profile", "guest", "--target", &target])
        .arg("--target-dir")
        .arg(&target_dir)
        // With `--target` these flags spare build scripts and macros, which cannot be static.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("cannot build the guest agent; it needs the static C library (libc6-dev or glibc-static)".into());
    }
    println!("cargo::rustc-env=STOCKADE_PROGRAMS={}", target_dir.join(target).join("guest/examples").display());
    Ok(())
}
