use stockade_api::Result;

use crate::{connect, print, review};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// Compare this folder of the sandbox with its template instead
    #[arg(long, value_name = "DIR")]
    path: Option<String>,
    /// Show an earlier review again, by its hash or as `latest`
    #[arg(long, value_name = "HASH", conflicts_with = "path")]
    review: Option<String>,
    /// Print a patch that `git apply` takes
    #[arg(short, long, conflicts_with = "json")]
    patch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let client = connect::client()?;
        let review = match &self.review {
            Some(hash) => client.get_review(&self.id, hash).await?,
            None => client.review(&self.id, self.path).await?,
        };
        match (self.json, self.patch) {
            (true, _) => print::json(&review),
            (_, true) => review::print_patch(&client, &review).await,
            _ => print::line(review::summary(&review, &review.changes.iter().collect::<Vec<_>>())),
        }
    }
}
