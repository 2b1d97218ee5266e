//! The `stockade` command: a client, and with the `server` feature also the server that it talks to.
#![forbid(unsafe_code)]

mod approval;
mod attach;
mod commands;
mod connect;
mod each;
mod making;
mod options;
mod own_files;
mod period;
mod policy_options;
mod print;
mod progress;
mod promotion;
mod question;
mod review;
#[cfg(feature = "server")]
mod scratch;
mod stdio;
mod verifying;

use std::process::ExitCode;

use clap::Parser;

/// The exit code for Stockade's own failures, as opposed to a command's.
const FAILURE: u8 = 125;

/// Self-hosted sandboxes for AI agents
#[derive(Parser)]
#[command(name = "stockade", version, after_help = connect::VARIABLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    #[cfg(feature = "server")]
    match std::env::args_os().nth(1) {
        Some(first) if first == stockade_server::SPAWNER_ARGUMENT => return stockade_server::spawner_main(),
        Some(first) if first == stockade_server::ENGINE_ARGUMENT => return stockade_server::engine_main(),
        _ => stockade_server::keep_freed_memory(),
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    cli.command.execute().unwrap_or_else(|error| {
        print::error(&error);
        FAILURE.into()
    })
}
