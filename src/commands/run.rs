use std::process::ExitCode;

use stockade_api::{Result, RunRequest};

use crate::attach::attach;
use crate::connect;
use crate::options::{ExecOptions, Program, SandboxOptions};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sandbox: SandboxOptions,
    #[command(flatten)]
    exec: ExecOptions,
    #[command(flatten)]
    program: Program,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (client, pass_stdin, json) = (connect::client()?, self.exec.interactive, self.exec.json);
        let request = RunRequest::join(self.sandbox.request(&client).await?, self.exec.request(self.program));
        attach(&client, client.run_stream(&request), pass_stdin, json).await
    }
}
