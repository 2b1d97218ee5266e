use std::process::ExitCode;

use stockade_api::{Offsets, Reading, Result};

use crate::attach::{Display, Follower};
use crate::options::InProcess;
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    at: InProcess,
    /// Go on until the command ends
    #[arg(short, long)]
    follow: bool,
    /// Start standard output at this byte
    #[arg(long, value_name = "N", default_value_t = 0)]
    stdout_offset: u64,
    /// Start standard error at this byte
    #[arg(long, value_name = "N", default_value_t = 0)]
    stderr_offset: u64,
    /// Print the lean output so far as JSON, with the status and the offsets to go on from
    #[arg(long, conflicts_with = "follow")]
    json: bool,
}

impl Args {
    /// Succeeds whatever the command's own status is.
    pub async fn execute(self) -> Result<ExitCode> {
        let (remote, from) = (self.at.find()?, Offsets { stdout: self.stdout_offset, stderr: self.stderr_offset });
        if self.json {
            let how =
                Reading { stdout_offset: Some(from.stdout), stderr_offset: Some(from.stderr), ..Reading::default() };
            return print::json(&remote.output(&how).await?).map(|()| ExitCode::SUCCESS);
        }
        let mut follower = Follower::new(&remote, remote.stream(from, self.follow).await?, from, self.follow, &|| true);
        match Display::Exact(Default::default()).show(follower.next().await?, &mut follower, true).await? {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(print::cannot_write(&error)),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}
