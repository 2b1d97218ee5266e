use jiff::Timestamp;
use stockade_api::{Page, Result};

use crate::connect;
use crate::print::{self, between, inert};

const SHOWN_CHARACTERS: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// Also those whose client saw their end [default: those that run or were detached]
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let mut items = connect::client()?.processes(&self.id).await?;
        items.retain(|it| self.all || it.detached || it.outcome.is_none());
        if self.json {
            return print::json(&Page { items, next: None });
        }
        if self.quiet {
            return items.iter().try_for_each(|it| print::line(&it.process));
        }
        let now = Timestamp::now();
        let rows = items.into_iter().map(|it| {
            let state = it.outcome.map_or("running".into(), |outcome| format!("exit {}", outcome.exit_code));
            let kind = it.context.map(|name| format!("[context {name}] ")).or(it.tty.map(|_| "[terminal] ".into()));
            let command: String =
                inert(&(kind.unwrap_or_default() + &it.command)).chars().take(SHOWN_CHARACTERS).collect();
            [it.process.to_string(), it.pid.to_string(), state, between(it.started_at, now), command]
        });
        print::table(["PROCESS", "PID", "STATE", "AGE", "COMMAND"], rows)
    }
}
