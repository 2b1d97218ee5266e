use std::path::PathBuf;

use stockade_api::Result;
use stockade_server::{Moved, Options, migrate};

use crate::{connect, print};

#[derive(clap::Args)]
#[command(
    after_help = "The database is in STOCKADE_DATABASE_URL, and the storage's endpoint and credentials in the usual AWS_ variables."
)]
pub struct Args {
    /// The cluster's storage
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    storage: String,
    /// Also trust this certificate authority, in PEM, for the database
    #[arg(long, value_name = "FILE")]
    database_ca: Option<PathBuf>,
    /// The one to move [default: STOCKADE_DATA_DIR]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The file that its server was started with [default: config.toml in the data directory, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let options = Options {
            data_dir: self.data_dir.map_or_else(connect::data_dir, Ok)?,
            config: self.config,
            ..Options::default()
        };
        let moving = migrate(options, &self.storage, self.database_ca.as_deref());
        let (Moved { sandboxes, templates, snapshots, volumes }, key) =
            super::block_on(tokio::runtime::Builder::new_multi_thread(), moving)?;
        print::note(format_args!(
            "give the cluster's workers the encryption key in {}, and do not serve the data directory again",
            key.display()
        ));
        print::line(format_args!(
            "moved: sandboxes {sandboxes}, templates {templates}, snapshots {snapshots}, volumes {volumes}"
        ))
    }
}
