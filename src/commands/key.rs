use std::path::PathBuf;

use stockade_api::units::parse_mib;
use stockade_api::{CreateKey, Key, Name, Page, Quotas, Result, RotateKey, ServerKey};
use stockade_client::Client;

use crate::connect;
use crate::options::{parse_cpus, whole_seconds};
use crate::policy_options::read_policy;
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
    /// Replace an API key's secret, or one of the server's own keys. Sandboxes keep running
    #[command(subcommand)]
    Rotate(Rotate),
}

#[derive(clap::Subcommand)]
pub enum Rotate {
    /// Give an API key a new secret, and print it. Its id and what it may do stay
    Api {
        /// As `key ls` shows it
        id: String,
        /// Take the old secret for this long too [default: not at all]
        #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
        grace: Option<u64>,
        /// Print the key with its details, as JSON
        #[arg(long)]
        json: bool,
    },
    /// The key that encrypts secrets, which are all encrypted again
    Encryption,
    /// The certificate authority that inspects TLS. A sandbox keeps the old one until its next start
    Ca,
    /// The key that signs the audit log and receipts. What the old one signed still verifies
    Signing,
    /// The key that signs identity tokens. Those that are out stay good until they expire
    Identity,
}

impl Rotate {
    async fn execute(self, client: &Client) -> Result<()> {
        let (kind, then) = match self {
            Self::Api { id, grace, json } => {
                let issued = client.rotate_key(&id, &RotateKey { grace_s: grace }).await?;
                return if json { print::json(&issued) } else { print::line(issued.key) };
            }
            Self::Encryption => (ServerKey::Encryption, "keep a copy of the new one; earlier backups need the old"),
            Self::Ca => (ServerKey::Ca, "sandboxes that run keep the old one until their next start"),
            Self::Signing => (ServerKey::Signing, "give verifiers the new output of `stockade audit key`"),
            Self::Identity => (ServerKey::Identity, "the old one is published for one more hour"),
        };
        client.rotate_server_key(kind).await.map(|()| print::note(format_args!("rotated the {kind} key; {then}")))
    }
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
    /// Let the key approve what the project's sandboxes ask. An agent's own key should not
    #[arg(long)]
    allow_approve: bool,
    /// Let the key set and revoke the project's secrets
    #[arg(long)]
    allow_set_secrets: bool,
    /// Let the key make, change and remove the project's templates
    #[arg(long)]
    allow_set_templates: bool,
    /// Let the key ask for GPUs
    #[arg(long)]
    allow_gpu: bool,
    /// The policy for requests that bring none [default: no host is allowed]
    #[arg(long, value_name = "FILE")]
    default_policy: Option<PathBuf>,
    /// A policy that must also allow whatever the key's sandboxes do [default: the default policy]
    #[arg(long, value_name = "FILE")]
    ceiling: Option<PathBuf>,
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
                let text =
                    |file: Option<PathBuf>| file.map(|file| read_policy(&file).map(|(text, _)| text)).transpose();
                let request = CreateKey {
                    project: it.project,
                    name: it.name,
                    allow_host_template: it.allow_host_template,
                    allow_approve: it.allow_approve,
                    allow_set_secrets: it.allow_set_secrets,
                    allow_set_templates: it.allow_set_templates,
                    allow_gpu: it.allow_gpu,
                    default_policy: text(it.default_policy)?,
                    ceiling: text(it.ceiling)?,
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
                let heading = ["ID", "NAME", "PROJECT", "MAY", "SANDBOXES", "CPUS", "MEMORY", "DISK"];
                print::table(heading, client.list_keys().await?.into_iter().map(row))
            }
            Self::Rm { id } => client.delete_key(&id).await,
            Self::Rotate(it) => it.execute(&client).await,
        }
    }
}

fn row(key: Key) -> [String; 8] {
    let (quotas, size) = (key.quotas, |mib: Option<u64>| or_dash(mib.map(|mib| format!("{mib}M"))));
    let may = [
        (key.allow_host_template, "host-template"),
        (key.allow_approve, "approve"),
        (key.allow_set_secrets, "set-secrets"),
        (key.allow_set_templates, "set-templates"),
        (key.allow_gpu, "gpu"),
    ];
    let may: Vec<&str> = may.into_iter().filter_map(|(is_granted, name)| is_granted.then_some(name)).collect();
    [
        key.id,
        or_dash(key.name),
        key.project.to_string(),
        or_dash(Some(may.join(",")).filter(|may| !may.is_empty())),
        or_dash(quotas.sandboxes),
        or_dash(quotas.cpus),
        size(quotas.memory_mib),
        size(quotas.disk_mib),
    ]
}
