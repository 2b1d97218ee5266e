use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use stockade_api::Result;

use crate::{FAILURE, connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Names, ids or unique prefixes of ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl Args {
    /// One failure does not keep the rest from being deleted.
    pub async fn execute(self) -> Result<ExitCode> {
        let (client, mut code) = (connect::client()?, ExitCode::SUCCESS);
        let mut results = stream::iter(&self.ids).map(|id| client.delete(id)).buffered(8);
        while let Some(result) = results.next().await {
            if let Err(error) = result {
                print::error(&error);
                code = FAILURE.into();
            }
        }
        Ok(code)
    }
}
