use stockade_api::{Result, SandboxUsage, Usage, UsageQuery};

use crate::print::{self, or_dash};
use crate::{connect, progress};

#[derive(clap::Args)]
pub struct Args {
    /// A sandbox, which may be gone [default: all that exist]
    id: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (client, query) = (connect::client()?, UsageQuery { recent_s: Some(1) });
        let all = match (self.id, self.json) {
            (Some(id), true) => return print::json(&client.usage(&id, query).await?),
            (None, true) => return print::json(&client.list_usage(query).await?),
            (Some(id), false) => vec![client.usage(&id, query).await?],
            (None, false) => client.list_usage(query).await?.items,
        };
        let heading = [
            "ID",
            "NAME",
            "STATE",
            "CPU NOW",
            "MEMORY NOW",
            "RAN",
            "CPU TIME",
            "SENT",
            "RECEIVED",
            "COMMANDS",
            "TOKENS",
            "COST",
        ];
        print::table(heading, all.into_iter().map(row))
    }
}

fn row(it: SandboxUsage) -> [String; 12] {
    [
        it.sandbox.to_string(),
        or_dash(it.name),
        it.state.to_string(),
        or_dash(it.recent_cpus.last().map(|cpus| format!("{:.0}%", 100.0 * cpus))),
        or_dash(it.recent_memory_mib.last().map(|mib| progress::size((mib * 1048576.0) as u64))),
        print::seconds(it.usage.running_s),
        print::seconds(it.usage.cpu_active_s),
        progress::size(it.usage.sent_bytes),
        progress::size(it.usage.received_bytes),
        it.usage.commands.to_string(),
        it.usage.all_tokens().to_string(),
        or_dash(it.cost_usd.map(print::usd)),
    ]
}

pub fn in_brief(usage: &Usage, cost_usd: Option<f64>) -> String {
    let [ran, cpu] = [usage.running_s, usage.cpu_active_s].map(print::seconds);
    let [sent, received] = [usage.sent_bytes, usage.received_bytes].map(progress::size);
    let cost = cost_usd.map_or(String::new(), |usd| format!(", {}", print::usd(usd)));
    format!("{ran} running, {cpu} of CPU, {sent} sent, {received} received, {} tokens{cost}", usage.all_tokens())
}
