use std::process::ExitCode;
use std::time::{Duration, Instant};

use stockade_api::Result;
use stockade_api::units::parse_duration;

use crate::attach::{exit_code, explain, patiently};
use crate::options::InProcess;
use crate::print;

/// One request waits no longer, so that the time for a server's coming back starts anew often.
const ROUND: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    at: InProcess,
    /// Stop waiting after this long, and exit 124. The command runs on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print the process as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (remote, began) = (self.at.find()?, Instant::now());
        let left = || self.timeout.map_or(ROUND, |timeout| timeout.saturating_sub(began.elapsed()).min(ROUND));
        let mut process = remote.describe(0.0).await?;
        while process.outcome.is_none() && !left().is_zero() {
            process = patiently(async || remote.describe(left().as_secs_f64()).await).await?;
        }
        match (&process.outcome, self.json) {
            (_, true) => print::json(&process)?,
            (Some(outcome), false) => explain(outcome, false),
            (None, false) => print::note("it is still running"),
        }
        Ok(process.outcome.as_ref().map_or(124.into(), exit_code))
    }
}
