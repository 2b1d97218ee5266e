use stockade_api::{Name, Result};

use crate::print::{self, or_dash};
use crate::{connect, progress};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Take one, and print its id. `create --template` takes its name or its id
    Create {
        /// A name, an id or a unique prefix of an id
        id: String,
        /// A name, unique among the project's snapshots and templates
        #[arg(long)]
        name: Option<Name>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List snapshots
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete snapshots. Sandboxes that were made from them keep their files
    Rm {
        /// Names, ids or unique prefixes of ids
        #[arg(required = true, value_name = "SNAPSHOT")]
        snapshots: Vec<String>,
    },
    /// Put a snapshot in the place of a sandbox's files. Its processes end
    Restore {
        /// A name, an id or a unique prefix of an id
        id: String,
        /// A name, an id or a unique prefix of an id
        snapshot: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Create { id, name, json } => {
                let snapshot = client.create_snapshot(&id, name).await?;
                if json { print::json(&snapshot) } else { print::line(snapshot.id) }
            }
            Self::Ls { json: true } => print::json(&client.list_snapshots().await?),
            Self::Ls { json: false } => {
                let rows = client.list_snapshots().await?.items.into_iter().map(|it| {
                    let (size, taken) = (progress::size(it.size_bytes), print::ago(it.created_at));
                    [it.id.to_string(), or_dash(it.name), it.sandbox.to_string(), it.template, size, taken]
                });
                print::table(["ID", "NAME", "SANDBOX", "TEMPLATE", "SIZE", "TAKEN"], rows)
            }
            Self::Rm { snapshots } => {
                for snapshot in &snapshots {
                    client.delete_snapshot(snapshot).await?;
                }
                Ok(())
            }
            Self::Restore { id, snapshot, json } => {
                let restored = client.restore(&id, snapshot).await?;
                if json { print::json(&restored) } else { Ok(()) }
            }
        }
    }
}
