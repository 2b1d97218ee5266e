use std::process::ExitCode;

use stockade_api::Result;

use crate::attach::attach;
use crate::options::ExecOptions;
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    #[command(flatten)]
    exec: ExecOptions,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (client, manner, is_detached, json) =
            (connect::client()?, self.exec.manner(), self.exec.detach, self.exec.json);
        let request = self.exec.request();
        if !is_detached {
            return attach(&client, client.exec_stream(&self.id, &request), manner).await;
        }
        let started = client.exec_detached(&self.id, &request).await?;
        if json { print::json(&started) } else { print::line(started.process) }?;
        Ok(ExitCode::SUCCESS)
    }
}
