//! `run --review`. Its sandbox is an ordinary one, which the server keeps for as long as it awaits review.

use std::path::Path;
use std::process::ExitCode;

use stockade_api::{CreateSandbox, PromoteRequest, Result};
use stockade_client::{Client, Repository};

use crate::attach::{PLAIN, attach};
use crate::options::{ExecOptions, SandboxOptions};
use crate::{connect, print, promotion, question, review};

pub async fn run(sandbox: SandboxOptions, exec: ExecOptions) -> Result<ExitCode> {
    let (client, folder, manner) = (connect::client()?, sandbox.workspace.clone().unwrap_or_default(), exec.manner());
    let command = exec.request();
    let create = CreateSandbox { env: command.env.clone(), ..sandbox.request(&client).await? };
    round(client, &create, command, manner, folder).await
}

/// `folder` is the one that was uploaded.
pub async fn round(
    client: Client,
    create: &CreateSandbox,
    command: stockade_api::ExecRequest,
    manner: crate::attach::Manner,
    folder: std::path::PathBuf,
) -> Result<ExitCode> {
    let id = client.create(create).await?.id;
    let id = id.as_str();
    let code = attach(&client, client.exec_stream(id, &command), manner).await;
    let is_done = match client.processes(id).await {
        _ if code.as_ref().is_err_and(|error| error.code == stockade_api::Code::BudgetExceeded) => Ok(false),
        Ok(all) if all.iter().any(|it| it.outcome.is_none() && it.context.is_none()) => Ok(false),
        _ => decide(&client, id, &folder).await,
    };
    if is_done == Ok(true) {
        client.delete(id).await?;
    } else {
        print::note(format_args!(
            "sandbox {id} is kept: `stockade diff {id}`, then `stockade promote {id}` or `stockade rm {id}`"
        ));
    }
    code.and_then(|code| is_done.map(|_| code))
}

/// Says whether nothing in the sandbox is wanted any more.
async fn decide(client: &Client, id: &str, folder: &Path) -> Result<bool> {
    // What the command left running must not go on writing.
    client.change_state(id, "stop").await?;
    let review = client.review(id, None).await?;
    let has_files = review.changes.iter().any(|change| !change.is_of_git());
    if !has_files && review.commits.is_empty() {
        print::note("nothing has changed in the workspace, but for what git ignores");
        return Ok(true);
    }
    let reset = if question::can_ask() { PLAIN } else { "" };
    print::aside(format_args!("{reset}{}", review::summary(&review, &review.changes.iter().collect::<Vec<_>>())));
    let branch = format!("stockade/{id}");
    let commits =
        if review.commits.is_empty() { String::new() } else { format!("b: its commits, to the branch {branch}; ") };
    let mut question = "Promote?";
    while question::can_ask() {
        let promoted = match &*question::ask(&format!(
            "{question} y: yes; {commits}d: show the diff; k: keep for later; discard [k]"
        ))
        .await
        {
            "y" | "yes" => {
                promotion::files(client, &review, &PromoteRequest::default(), promotion::open(folder)?, folder).await?
            }
            "b" if !review.commits.is_empty() => {
                promotion::commits(
                    client,
                    &review,
                    None,
                    Vec::new(),
                    Repository::open(folder, &branch)?,
                    branch.clone(),
                )
                .await?
            }
            "discard" => return Ok(true),
            "" | "k" | "keep" | "n" | "no" => break,
            "d" | "diff" => {
                review::print_patch(client, &review).await?;
                continue;
            }
            _ => continue,
        };
        print::aside(promoted.text);
        if !client.get(id).await?.awaits_review {
            return Ok(true);
        }
        question = "The sandbox still has files or commits that you have not. Promote?";
    }
    Ok(false)
}
