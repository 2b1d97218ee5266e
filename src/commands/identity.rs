use stockade_api::{IdentityRequest, Result};

use crate::options::whole_seconds;
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// Who is to accept the token
    #[arg(long)]
    audience: String,
    /// How long it is good, at most 1h [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    ttl: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let token = connect::client()?
            .identity(&self.id, &IdentityRequest { audience: self.audience, ttl_s: self.ttl })
            .await?;
        if self.json { print::json(&token) } else { print::line(token.token) }
    }
}
