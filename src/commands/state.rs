//! `pause`, `resume` and `stop`.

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
    pub async fn execute(self, action: &str) -> Result<ExitCode> {
        let client = connect::client()?;
        Ok(each::of(&self.ids, async |id| client.change_state(id, action).await.map(drop)).await)
    }
}
