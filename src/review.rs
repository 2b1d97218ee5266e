//! Shows a review. The sandbox chose its names and content, so nothing in them is left for a terminal to act on.

use std::io::IsTerminal;

use stockade_api::{ChangedFile, Hold, Result, Review};
use stockade_client::Client;

use crate::print::{self, inert};
use crate::stdio;

pub fn short(hash: &str) -> String {
    inert(&format!("{hash:.12}"))
}

pub fn count(changes: usize) -> String {
    format!("{changes} change{}", if changes == 1 { "" } else { "s" })
}

fn reason(hold: Hold) -> &'static str {
    match hold {
        Hold::Secret => "likely a secret",
        Hold::Symlink => "a symlink that may lead out",
        Hold::Setuid => "setuid",
        Hold::Autorun => "may be run unasked",
    }
}

pub fn line(change: &ChangedFile) -> String {
    let letter = match (&change.old, &change.new) {
        (None, _) => 'A',
        (_, None) => 'D',
        _ => 'M',
    };
    let held = change.held.map(|hold| format!("  (held back: {})", reason(hold)));
    let remark = if change.is_promoted() { "  (promoted)".into() } else { held.unwrap_or_default() };
    let target =
        change.target.as_ref().map_or(String::new(), |target| format!(" -> {}", String::from_utf8_lossy(&target.0)));
    inert(&format!("{letter} {}{target}{remark}", change.path))
}

/// A line for each of the `shown`, and one for the whole.
pub fn summary(review: &Review, shown: &[&ChangedFile]) -> String {
    let lines: String = shown.iter().map(|change| line(change) + "\n").collect();
    let tips = review
        .commits
        .iter()
        .map(|tip| format!("commits up to {}: {}\n", short(&tip.id), inert(&tip.names.join(", "))));
    let lines = lines + &tips.collect::<String>();
    let outdated = if review.outdated { "; the sandbox has changed since" } else { "" };
    format!(
        "{lines}review {}: {} in {}{outdated}",
        short(&review.hash),
        count(review.changes.len()),
        inert(&review.path)
    )
}

pub async fn print_patch(client: &Client, review: &Review) -> Result<()> {
    let mut patch = client.patch(review).await?;
    if std::io::stdout().is_terminal() {
        let mut rest = Vec::new();
        while let Some(chunk) = patch.chunk().await? {
            rest.extend(chunk);
            let whole: Vec<u8> =
                rest.drain(..rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)).collect();
            String::from_utf8_lossy(&whole).split_terminator('\n').try_for_each(|line| print::line(inert(line)))?;
        }
    } else {
        stdio::print_all(patch).await?;
    }
    for change in review.changes.iter().filter(|change| change.held.is_some()) {
        print::note(format_args!("{} the patch: {}", if change.is_of_git() { "not in" } else { "in" }, line(change)));
    }
    Ok(())
}
