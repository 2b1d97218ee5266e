use stockade_api::{Code, Error, Notice, Result};

use crate::{approval, connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let mut notices = connect::client()?.notices().await?;
        while let Some(notice) = notices.line().await? {
            print::line(match notice {
                notice if self.json => serde_json::to_string(&notice).map_err(Error::internal)?,
                Notice::ApprovalRequested(it) => {
                    format!("approval {} waits for {}: {}", it.id, it.sandbox, approval::headline(&it))
                }
                Notice::SandboxExpiring(it) => {
                    let name = it.name.map_or(String::new(), |name| format!(" ({name})"));
                    format!("sandbox {}{name} expires at {:.0}", it.id, it.expires_at.unwrap_or_default())
                }
            })?;
        }
        Err(Error::new(
            Code::Unreachable,
            "the server has ended, or no longer takes the key",
            "run it again; what still holds is repeated",
        ))
    }
}
