use std::process::ExitCode;

use stockade_api::Result;

use crate::attach::attach;
use crate::connect;
use crate::options::{ExecOptions, Program};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    #[command(flatten)]
    exec: ExecOptions,
    #[command(flatten)]
    program: Program,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (client, pass_stdin, json) = (connect::client()?, self.exec.interactive, self.exec.json);
        let request = self.exec.request(self.program);
        attach(&client, client.exec_stream(&self.id, &request), pass_stdin, json).await
    }
}
