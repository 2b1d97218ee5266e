use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stockade_api::units::parse_mib;
use stockade_api::{Error, ImportRequest, Name, Result};
use stockade_client::Progress;

use crate::{connect, print, progress};

#[derive(clap::Args)]
pub struct Args {
    /// What `stockade export` wrote, or - for standard input
    file: PathBuf,
    /// [default: the one that it had]
    #[arg(long)]
    name: Option<Name>,
    /// Follow this stored policy; the one that it had does not travel [default: the key's]
    #[arg(long, value_name = "NAME")]
    policy: Option<Name>,
    /// Disk space [default: what it had]
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    disk: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (client, progress) = (connect::client()?, Arc::<Progress>::default());
        let archive: Box<dyn Read + Send> = if self.file.as_os_str() == "-" {
            Box::new(std::io::stdin())
        } else {
            let unreadable =
                |error| Error::invalid(format!("cannot read {}: {error}", self.file.display()), "check the path");
            let file = File::open(&self.file).map_err(unreadable)?;
            progress.total.store(file.metadata().map_or(0, |it| it.len()), Relaxed);
            Box::new(file)
        };
        let request = ImportRequest { name: self.name, policy: self.policy, disk_mib: self.disk };
        let sandbox = progress::show(&progress, client.import(&request, archive, progress.clone())).await?;
        if self.json { print::json(&sandbox) } else { print::line(sandbox.id) }
    }
}
