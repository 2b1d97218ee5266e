use std::path::PathBuf;

use stockade_api::Result;
use stockade_api::units::parse_mib;
use stockade_client::Folder;

use crate::{connect, print};

#[derive(clap::Args)]
#[command(after_help = "Pass the id as `workspace` when you create a sandbox through the REST API.")]
pub struct Args {
    /// What git ignores stays out, and only what has changed since the last upload is sent
    dir: PathBuf,
    /// Upload these files although git ignores them; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// The disk of the sandbox that it is for, if that is not the default
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    disk: Option<u64>,
    /// Print the id as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let folder = Folder { path: self.dir, include: self.include, disk_mib: self.disk };
        let id = connect::client()?.upload(&folder).await?;
        if self.json { print::json(&serde_json::json!({ "id": id })) } else { print::line(id) }
    }
}
