use stockade_api::{Result, UrlRequest};

use crate::options::whole_seconds;
use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// A port in the sandbox. Nothing need listen on it yet
    port: u16,
    /// How long the URL works [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    ttl: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let signed = connect::client()?.signed_url(&self.id, self.port, UrlRequest { ttl_s: self.ttl }).await?;
        let is_near = |url: &str| ["localhost", "//127.", "[::1]"].iter().any(|mark| url.contains(mark));
        if is_near(&signed.url) && connect::variable("STOCKADE_URL").is_some_and(|server| !is_near(&server)) {
            print::note("this URL works only on the server's host; give `serve` a --domain, or use `stockade forward`");
        }
        if self.json { print::json(&signed) } else { print::line(signed.url) }
    }
}
