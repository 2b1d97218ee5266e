use std::os::unix::fs::DirBuilderExt;
use std::process::ExitCode;

use serde_json::json;
use stockade_api::{CreateSandbox, Error, ExecRequest, Result};
use stockade_server::{Check, Verdict, diagnose, mend};

use crate::scratch::Server;
use crate::{connect, print, scratch};

#[derive(clap::Args)]
pub struct Args {
    /// As root: install an AppArmor profile for this program, and uid ranges for the user who ran sudo
    #[arg(long)]
    fix: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Exits 1 if sandboxes cannot run.
    pub async fn execute(self) -> Result<ExitCode> {
        if self.fix {
            return self.fix().map(|()| ExitCode::SUCCESS);
        }
        let data_dir = connect::data_dir()?;
        let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&data_dir);
        let unusable =
            |error| Error::invalid(format!("cannot examine {}: {error}", data_dir.display()), "set STOCKADE_DATA_DIR");
        let mut checks = diagnose(&data_dir).map_err(unusable)?;
        let has_failed = |checks: &[Check]| checks.iter().any(|check| check.verdict == Verdict::Failed);
        if !has_failed(&checks) {
            checks.push(match scratch::with_server(0, try_a_sandbox).await {
                Ok(()) => Check::ok("sandbox", "one was created, ran a command and was deleted"),
                Err(error) => Check::failed("sandbox", error.message, error.hint),
            });
        }
        checks.extend(stockade_server::diagnose_tiers(&data_dir).map_err(unusable)?);
        if self.json {
            print::json(&json!({ "ok": !has_failed(&checks), "checks": checks }))?;
        } else {
            checks.iter().try_for_each(show)?;
        }
        Ok(u8::from(has_failed(&checks)).into())
    }

    fn fix(&self) -> Result<()> {
        if !rustix::process::geteuid().is_root() {
            let hint = format!("run `sudo {} doctor --fix`", connect::this_program()?.display());
            return Err(Error::invalid("--fix changes system files, so it needs root", hint));
        }
        let user = connect::variable("SUDO_UID").and_then(|uid| uid.parse().ok());
        let done = mend(user).map_err(|error| Error::invalid(error.to_string(), "mend that, and run it again"))?;
        if self.json {
            return print::json(&json!({ "changes": done }));
        }
        done.iter().try_for_each(print::line)?;
        let summary = if done.is_empty() {
            "nothing needed changing"
        } else {
            "a server that is running sees this when it restarts"
        };
        print::line(format_args!("{summary}; run `stockade doctor` as yourself to check"))
    }
}

async fn try_a_sandbox(Server { client, .. }: &Server) -> Result<()> {
    let sandbox = client.create(&CreateSandbox::default()).await?;
    let request = ExecRequest { command: Some("id -un".into()), ..ExecRequest::default() };
    let result = client.exec(sandbox.id.as_str(), &request).await?;
    if result.outcome.exit_code == 0 {
        return Ok(());
    }
    Err(Error::invalid(
        format!("`id` failed in it: {}", result.stderr.trim()),
        "the host needs a shell and coreutils under /usr",
    ))
}

pub fn show(check: &Check) -> Result<()> {
    let verdict = match check.verdict {
        Verdict::Ok => "ok",
        Verdict::Limited => "limited",
        Verdict::Failed => "FAILED",
    };
    print::line(format_args!("{verdict:8} {:15} {}", check.name, check.detail))?;
    check.remedy.iter().try_for_each(|remedy| print::line(format_args!("{:24} to mend: {remedy}", "")))
}
