use stockade_api::{ForkRequest, Name, Result};

use crate::options::pair;
use crate::policy_options::PolicyOptions;
use crate::{connect, print};

#[derive(clap::Args)]
#[command(after_help = "With a policy option, the forks may do only what both that and their parent's policy allow.")]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// How many [default: 1]
    #[arg(long, value_name = "N")]
    count: Option<u32>,
    /// A name for a single fork
    #[arg(long)]
    name: Option<Name>,
    /// A label beside the parent's; may be repeated
    #[arg(long, value_name = "K=V", value_parser = pair)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    policy: PolicyOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let policy = self.policy.request()?;
        let request = ForkRequest {
            count: self.count,
            name: self.name,
            labels: self.label.into_iter().collect(),
            policy: policy.policy,
            allow: Some(policy.allow).filter(|hosts| !hosts.is_empty()),
            secrets: Some(policy.secrets).filter(|names| !names.is_empty()),
        };
        let forked = connect::client()?.fork(&self.id, &request).await?;
        if self.json { print::json(&forked) } else { forked.items.iter().try_for_each(|fork| print::line(&fork.id)) }
    }
}
