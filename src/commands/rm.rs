use std::process::ExitCode;

use stockade_api::Result;

use crate::{connect, each};

#[derive(clap::Args)]
pub struct Args {
    /// Names, ids or unique prefixes of ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = connect::client()?;
        Ok(each::of(&self.ids, async |id| client.delete(id).await).await)
    }
}
