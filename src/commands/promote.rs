use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stockade_api::{Code, Error, LATEST_REVIEW, PromoteRequest, Result, Review, WORKSPACE_PATH};
use stockade_client::{Client, Repository, origin_of};

use crate::print::{self, inert};
use crate::{connect, promotion, question, review};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// Only the changes at or below these, as `diff` shows them [default: all]
    #[arg(value_name = "PATH", conflicts_with = "branch")]
    paths: Vec<String>,
    /// The hash that `diff` printed [default: the last, unless that has been promoted and the sandbox has changed]
    #[arg(long, value_name = "HASH")]
    review: Option<String>,
    /// The folder to write to [default: the one that was uploaded]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Promote this path although it is held back; may be repeated
    #[arg(long, value_name = "PATH")]
    release: Vec<String>,
    /// Bring the sandbox's commits to this branch instead, and change no file
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Those of this branch in the sandbox, or of `stash` [default: the first that `diff` lists]
    #[arg(long, value_name = "NAME", requires = "branch")]
    from: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        // First, so that a folder is mended even if its sandbox is gone.
        if let Some(folder) = self.to.as_ref().filter(|folder| folder.is_dir()) {
            promotion::open(folder)?;
        }
        let client = connect::client()?;
        let review = self.find_review(&client).await?;
        let folder = self.find_folder(&client, &review).await?;
        let request =
            PromoteRequest { paths: Some(self.paths).filter(|it| !it.is_empty()), release: self.release, commit: None };
        if review.outdated {
            print::note("the sandbox has changed since this review; `stockade diff` makes a new one");
        }
        if !self.yes {
            let place = inert(&folder.to_string_lossy());
            let judged = if folder.is_dir() { promotion::open(&folder)?.judge(review.clone()) } else { review.clone() };
            let chosen = if self.branch.is_some() { Vec::new() } else { judged.select(&request)? };
            let question = match &self.branch {
                Some(branch) => format!("Bring the commits to the branch {branch} in {place}?"),
                None => format!("Write {} to {place}?", review::count(chosen.len())),
            };
            print::aside(review::summary(&review, &chosen));
            if !question::confirm(&question).await? {
                return Ok(ExitCode::FAILURE);
            }
        }
        let promoted = match self.branch {
            Some(branch) => {
                promotion::commits(
                    &client,
                    &review,
                    self.from.as_deref(),
                    request.release,
                    Repository::open(&folder, &branch)?,
                    branch,
                )
                .await
            }
            None => promotion::files(&client, &review, &request, promotion::open(&folder)?, &folder).await,
        }?;
        if self.json { print::json(&promoted) } else { print::line(&promoted.text) }.map(|()| ExitCode::SUCCESS)
    }

    async fn find_review(&self, client: &Client) -> Result<Review> {
        match client.get_review(&self.id, self.review.as_deref().unwrap_or(LATEST_REVIEW)).await {
            found if self.review.is_some() => found,
            Ok(last) if last.promoted && last.outdated => client.review(&self.id, Some(last.path)).await,
            Err(error) if error.code == Code::ReviewNotFound => client.review(&self.id, None).await,
            found => found,
        }
    }

    async fn find_folder(&self, client: &Client, review: &Review) -> Result<PathBuf> {
        if let Some(folder) = &self.to {
            return Ok(folder.clone());
        }
        let origin = client.get(review.sandbox.as_str()).await?.workspace.as_ref().and_then(origin_of);
        let folder = origin
            .zip(Path::new(&review.path).strip_prefix(WORKSPACE_PATH).ok())
            .map(|(origin, below)| origin.iter().chain(below).collect());
        // A symlink on the way from the uploaded folder is not followed.
        folder.filter(|folder: &PathBuf| !folder.ancestors().any(Path::is_symlink)).ok_or_else(|| {
            Error::invalid(
                format!("no folder on this machine is known to be the source of {}", inert(&review.path)),
                "name one with --to DIR",
            )
        })
    }
}
