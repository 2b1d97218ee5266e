//! Takes a review through the server's gate and onto this machine.

use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use stockade_api::{Error, PromoteRequest, Result, Review, Subject};
use stockade_client::{Client, Destination, Reply, Repository};

use crate::attach::{Prompt, listen};
use crate::print::{self, inert};
use crate::review::{count, line, short};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Serialize)]
pub struct Promoted {
    review: String,
    /// The changes that are in the folder now, or in the commits.
    paths: Vec<String>,
    held_back: Vec<String>,
    branch: Option<String>,
    commit: Option<String>,
    #[serde(skip)]
    pub text: String,
}

/// Undoes a promotion to it that was cut short.
pub fn open(folder: &Path) -> Result<Destination> {
    let destination = Destination::open(folder)?;
    if destination.was_mended {
        print::note("an earlier promotion to this folder had been cut short, and has been undone");
    }
    Ok(destination)
}

pub async fn files(
    client: &Client,
    review: &Review,
    request: &PromoteRequest,
    mut to: Destination,
    folder: &Path,
) -> Result<Promoted> {
    let (by_server, review) = (review.select(request)?.len(), &to.judge(review.clone()));
    let chosen = review.select(request)?;
    let exactly = (chosen.len() < by_server).then(|| chosen.iter().map(|change| change.path.clone()).collect());
    let sent = PromoteRequest { paths: exactly.or(request.paths.clone()), ..request.clone() };
    to.plan(&chosen)?;
    if !chosen.is_empty() {
        to.apply(pass_gate(client, review, &sent).await?).await?;
    }
    mark(client, review, &sent).await;
    let all = PromoteRequest { release: vec![".".into()], ..request.clone() };
    let released = stockade_api::Paths::new(&request.release);
    let held: Vec<_> = review
        .select(&all)?
        .into_iter()
        .filter(|it| it.held.is_some() && !it.is_promoted() && !released.cover(&it.path))
        .collect();
    let mut text = format!(
        "promoted {} of review {} to {}",
        count(chosen.len()),
        short(&review.hash),
        inert(&folder.to_string_lossy())
    );
    if !held.is_empty() {
        text += &held.iter().map(|change| format!("\n{}", line(change))).collect::<String>();
        text += &format!(
            "\nto promote one of those: stockade promote {} --review {} --release PATH PATH",
            review.sandbox,
            short(&review.hash)
        );
    }
    let [paths, held_back] = [chosen, held].map(|changes| changes.iter().map(|change| change.path.clone()).collect());
    Ok(Promoted { review: review.hash.clone(), paths, held_back, branch: None, commit: None, text })
}

/// `from` is a name of one of the review's commits. By default it is the first.
pub async fn commits(
    client: &Client,
    review: &Review,
    from: Option<&str>,
    release: Vec<String>,
    to: Repository,
    branch: String,
) -> Result<Promoted> {
    let tip = review.commits.iter().find(|tip| from.is_none_or(|from| tip.names.iter().any(|name| name == from)));
    let commit = tip.map(|tip| tip.id.clone()).ok_or_else(|| {
        let message =
            format!("the review has no new commit{}", from.map_or(String::new(), |from| format!(" at `{from}`")));
        Error::invalid(message, "commit in the sandbox and run `stockade diff` again, or promote the files")
    })?;
    let request = PromoteRequest { paths: None, release: release.clone(), commit: Some(commit.clone()) };
    let (objects, mut signals) = (pass_gate(client, review, &request).await?, listen().map_err(Error::internal)?);
    // Git moves a branch all at once, whenever it is ended.
    let paths = tokio::select! {
        paths = to.take(review.clone(), commit.clone(), release, objects) => paths?,
        _ = signals.next() => return Err(Error::invalid("it was interrupted", "promote again")),
    };
    let left = review.changes.iter().filter(|change| !change.is_of_git()).count() - paths.len();
    mark(client, review, &PromoteRequest { paths: (left > 0).then(|| paths.clone()), ..request }).await;
    let mut text = format!("branch {branch} is at {}", short(&commit));
    text.extend((left > 0).then(|| format!("; the sandbox also has {} that it lacks", count(left))));
    Ok(Promoted {
        review: review.hash.clone(),
        paths,
        held_back: Vec::new(),
        branch: Some(branch),
        commit: Some(commit),
        text,
    })
}

/// From here on no signal ends this process, so that none cuts the writing short.
async fn pass_gate(client: &Client, review: &Review, request: &PromoteRequest) -> Result<Reply> {
    let (mut signals, prompt) = (listen().map_err(Error::internal)?, Prompt::new(client));
    let see_to_approval = async {
        let mut seen = Vec::new();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for approval in client.list_approvals().await.map(|page| page.items).unwrap_or_default() {
                let is_ours =
                    matches!(&approval.subject, Subject::Promotion { review: hash, .. } if *hash == review.hash);
                if is_ours && approval.sandbox == review.sandbox && !seen.contains(&approval.id) {
                    prompt.ask(&approval).await;
                    seen.push(approval.id);
                }
            }
        }
    };
    let passed = tokio::select! {
        passed = client.promote(review, request) => passed,
        never = see_to_approval => never,
        _ = signals.next() => Err(Error::invalid("it was interrupted, and nothing was promoted", "promote again")),
    };
    // It may quote what a check printed.
    passed.map_err(|error| Error {
        message: error.message.lines().map(inert).collect::<Vec<_>>().join("\n  | "),
        ..error
    })
}

/// The changes are written, so a failure here is not the promotion's.
async fn mark(client: &Client, review: &Review, request: &PromoteRequest) {
    if let Err(error) = client.mark_promoted(review, request).await {
        print::note(format_args!(
            "the sandbox still awaits review, since the server could not be told: {}",
            error.message
        ));
    }
}
