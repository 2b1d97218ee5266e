use stockade_api::units::parse_mib;
use stockade_api::{CreateKey, Key, Name, Page, Quotas, Result};

use crate::connect;
use crate::options::parse_cpus;
use crate::print::{self, or_dash};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Make a key and print it, this once
    Create(Create),
    /// List keys, without their secrets
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a key. Its project's sandboxes stay
    Rm {
        /// As `key ls` shows it
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// The key sees only this project's sandboxes. Made if it is new [default: default, the administrator's]
    #[arg(long)]
    project: Option<Name>,
    /// A reminder of who holds the key
    #[arg(long)]
    name: Option<Name>,
    /// Let the key use the `host` template, which shows it this host's /usr
    #[arg(long)]
    allow_host_template: bool,
    /// Set the project's quota of sandboxes
    #[arg(long, value_name = "N")]
    max_sandboxes: Option<u64>,
    /// Set the project's quota of CPUs, over its running sandboxes
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    max_cpus: Option<f64>,
    /// Set the project's quota of memory, over its running sandboxes
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    max_memory: Option<u64>,
    /// Set the project's quota of disk, over all its sandboxes
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    max_disk: Option<u64>,
    /// Print the key with its details, as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Create(it) => {
                let quotas = Quotas {
                    sandboxes: it.max_sandboxes,
                    cpus: it.max_cpus,
                    memory_mib: it.max_memory,
                    disk_mib: it.max_disk,
                };
                let request = CreateKey {
                    project: it.project,
                    name: it.name,
                    allow_host_template: it.allow_host_template,
                    quotas,
                };
                let issued = client.create_key(&request).await?;
                if !it.allow_host_template {
                    print::note(
                        "this key cannot create sandboxes from the `host` template; --allow-host-template grants that",
                    );
                }
                if it.json { print::json(&issued) } else { print::line(issued.key) }
            }
            Self::Ls { json: true } => print::json(&Page { items: client.list_keys().await?, next: None }),
            Self::Ls { json: false } => {
                let heading = ["ID", "NAME", "PROJECT", "HOST TEMPLATE", "SANDBOXES", "CPUS", "MEMORY", "DISK"];
                print::table(heading, client.list_keys().await?.into_iter().map(row))
            }
            Self::Rm { id } => client.delete_key(&id).await,
        }
    }
}

fn row(key: Key) -> [String; 8] {
    let (quotas, size) = (key.quotas, |mib: Option<u64>| or_dash(mib.map(|mib| format!("{mib}M"))));
    [
        key.id,
        or_dash(key.name),
        key.project.to_string(),
        if key.allow_host_template { "yes" } else { "no" }.into(),
        or_dash(quotas.sandboxes),
        or_dash(quotas.cpus),
        size(quotas.memory_mib),
        size(quotas.disk_mib),
    ]
}
