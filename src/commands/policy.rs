use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use stockade_api::Result;
use stockade_policy::{Host, Policy, allow_flag};

use crate::options::{PolicyOptions, read_policy};
use crate::print;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Check a policy file, and print it as it is understood
    Check { file: PathBuf },
    /// Say which rule decides a connection. Exits 1 if it is refused
    Explain {
        /// A name or an address
        host: Host,
        #[arg(default_value_t = 443)]
        port: u16,
        #[command(flatten)]
        policy: PolicyOptions,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Check { file } => print::line(read_policy(&file)?.to_toml().trim_end()).map(|()| ExitCode::SUCCESS),
            Self::Explain { host, port, policy, json } => explain(&policy.policy()?, &host, port, json),
        }
    }
}

fn explain(policy: &Policy, host: &Host, port: u16, json: bool) -> Result<ExitCode> {
    let decision = policy.decide(host, port);
    let allow = decision.rule.is_none().then(|| allow_flag(host, port));
    match (&decision.rule, json) {
        (rule, true) => print::json(&json!({ "allowed": decision.is_allowed, "rule": rule, "allow": allow })),
        (Some(rule), false) => {
            print::line(format_args!("{} by {rule}", if decision.is_allowed { "allowed" } else { "refused" }))
        }
        (None, false) => {
            print::line(format_args!("refused, since no rule allows it; --allow {} would", allow.unwrap_or_default()))
        }
    }?;
    Ok(u8::from(!decision.is_allowed).into())
}
