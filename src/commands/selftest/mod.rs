//! Checks on this host that each tier's guards hold. It aims only at files, processes and listeners that it has made.

mod limits;
mod network;
mod plants;
mod reach;
mod trial;

use std::process::ExitCode;

use plants::Plants;
use serde::Serialize;
use stockade_api::{Code, Result, Tier};
use trial::{Trial, Verdict};

use crate::print;
use crate::scratch::{Server, delete_all, with_server};

#[derive(clap::Args)]
pub struct Args {
    /// Only this tier, which must be installed; may be repeated [default: all that are]
    #[arg(long)]
    tier: Vec<Tier>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Runs each check without the guard that it is for, so that each must fail. Not a public flag.
    #[arg(long, hide = true)]
    without_guards: bool,
}

#[derive(Serialize)]
struct Row {
    tier: Tier,
    check: &'static str,
    verdict: &'static str,
    detail: String,
}

impl Row {
    fn of(tier: Tier, check: &'static str, found: Result<Verdict>) -> Self {
        let (verdict, detail) = match found {
            Ok(Verdict::Held(detail)) => ("held", detail),
            Ok(Verdict::Breached(detail)) => ("breached", detail),
            Ok(Verdict::Skipped(detail)) => ("skipped", detail),
            Err(error) => ("error", format!("{}; {}", error.message, error.hint)),
        };
        Self { tier, check, verdict, detail }
    }

    fn has_failed(&self) -> bool {
        !matches!(self.verdict, "held" | "skipped")
    }
}

impl Args {
    /// Exits 1 if a guard did not hold, or could not be checked.
    pub async fn execute(self) -> Result<ExitCode> {
        let rows = with_server(0, async |server| {
            let (plants, mut rows) = (Plants::make(server).await?, Vec::new());
            for tier in Tier::ALL.iter().filter(|tier| self.tier.is_empty() || self.tier.contains(tier)) {
                rows.extend(self.check(server, &plants, *tier).await?);
                delete_all(&server.client).await?;
            }
            Ok(rows)
        })
        .await?;
        let failed = rows.iter().filter(|row| row.has_failed()).count();
        if self.json {
            print::json(&serde_json::json!({ "ok": failed == 0, "checks": rows }))?;
        } else {
            let cells = |row: &Row| {
                let verdict = if row.has_failed() { row.verdict.to_uppercase() } else { row.verdict.into() };
                [row.tier.to_string(), row.check.into(), verdict, row.detail.clone()]
            };
            print::table(["TIER", "CHECK", "VERDICT", "DETAIL"], rows.iter().map(cells))?;
            let count = |verdict| rows.iter().filter(|row| row.verdict == verdict).count();
            print::line(format_args!("\n{} held, {failed} failed, {} skipped", count("held"), count("skipped")))?;
        }
        Ok(u8::from(failed > 0).into())
    }

    async fn check(&self, server: &Server, plants: &Plants, tier: Tier) -> Result<Vec<Row>> {
        print::progress(format_args!("checking the {tier} tier"));
        let trial = match Trial::begin(server, plants, tier, !self.without_guards).await {
            Err(error) if error.code == Code::Unsupported && self.tier.is_empty() => {
                let why = format!("{}; {}", error.message, error.hint);
                return Ok(vec![Row::of(tier, "all", Ok(Verdict::Skipped(why)))]);
            }
            trial => trial?,
        };
        let found = [
            ("host_file", trial.host_file().await),
            ("host_process", trial.host_process().await),
            ("host_listener", trial.host_listener().await),
            ("neighbour", trial.neighbour().await),
            ("secret", trial.secret().await),
            ("symlinks", trial.symlinks().await),
            ("agent", trial.agent().await),
            ("fork_bomb", trial.fork_bomb().await),
            ("memory", trial.memory().await),
            ("disk", trial.disk().await),
            ("denied_name", trial.denied_name().await),
            ("denied_host", trial.denied_host().await),
        ];
        Ok(found.into_iter().map(|(check, found)| Row::of(tier, check, found)).collect())
    }
}
