pub mod reviewed;

use std::process::ExitCode;

use stockade_api::{Result, RunRequest};

use crate::attach::{Manner, attach};
use crate::options::{ExecOptions, SandboxOptions};
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards show what changed in the workspace, and ask whether to promote it. Until then the sandbox is kept
    #[arg(long, requires = "workspace", conflicts_with = "detach")]
    review: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,
    #[command(flatten)]
    exec: ExecOptions,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        if self.review {
            return reviewed::run(self.sandbox, self.exec).await;
        }
        let (client, manner, is_detached, json) =
            (connect::client()?, self.exec.manner(), self.exec.detach, self.exec.json);
        let request = RunRequest::join(self.sandbox.request(&client).await?, self.exec.request());
        if !is_detached {
            return attach(&client, client.run_stream(&request), Manner { can_resume: false, ..manner }).await;
        }
        let started = client.run_detached(&request).await?;
        if json {
            print::json(&started)
        } else {
            print::line(format_args!("{} {}", started.sandbox, started.process))
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
