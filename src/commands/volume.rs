use stockade_api::units::parse_mib;
use stockade_api::{CreateVolume, Name, Result};

use crate::print::{self, or_dash};
use crate::{connect, progress};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Make an empty one. A sandbox mounts it with `--volume NAME:PATH`
    Create {
        name: Name,
        /// The most that it holds [default: 10G]
        #[arg(long, value_parser = parse_mib)]
        size: Option<u64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List volumes
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete one that no sandbox mounts, with its files
    Rm { name: Name },
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        match self {
            Self::Create { name, size, json } => {
                let volume = client.create_volume(&CreateVolume { name, size_mib: size }).await?;
                if json { print::json(&volume) } else { print::line(volume.name) }
            }
            Self::Ls { json: true } => print::json(&client.list_volumes().await?),
            Self::Ls { json: false } => {
                let rows = client.list_volumes().await?.items.into_iter().map(|it| {
                    let [size, used] =
                        [it.size_mib.map(|mib| mib << 20), it.used_bytes].map(|it| or_dash(it.map(progress::size)));
                    let sandboxes = it.sandboxes.iter().map(ToString::to_string).reduce(|a, b| format!("{a} {b}"));
                    [it.name.to_string(), size, used, print::ago(it.created_at), or_dash(sandboxes)]
                });
                print::table(["NAME", "SIZE", "USED", "MADE", "SANDBOXES"], rows)
            }
            Self::Rm { name } => client.delete_volume(&name).await,
        }
    }
}
