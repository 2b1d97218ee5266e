use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use serde_json::Value;
use stockade_api::{Code, Error, InProject, Name, Receipt, Result};
use stockade_evidence::{PublicKeys, receipt};

use crate::verifying::Verify;
use crate::{connect, print};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    show: Show,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Get one: the signed document, or on a terminal a summary of it. `show` may be left out
    Show(Show),
    /// Check one, with no server, and sum it up. With --json, print its statement. Exits 1 if it fails
    Verify(Verify),
}

#[derive(clap::Args)]
struct Show {
    /// A sandbox, which may be gone; or else a task
    #[arg(required = true)]
    id: Option<String>,
    /// It is a task, even if a sandbox has the same name
    #[arg(long)]
    task: bool,
    /// The task's project. For the administrator
    #[arg(long)]
    project: Option<Name>,
    /// Print the signed document on a terminal too
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        match self.action.unwrap_or(Action::Show(self.show)) {
            Action::Show(args) => args.execute().await.map(|()| ExitCode::SUCCESS),
            Action::Verify(args) => verify(&args),
        }
    }
}

impl Show {
    async fn execute(self) -> Result<()> {
        let (client, id, at) = (connect::client()?, self.id.unwrap_or_default(), InProject { project: self.project });
        let neither = || {
            Error::new(
                Code::NotFound,
                format!("there has been no sandbox or task `{id:.80}`"),
                "`stockade cost --by sandbox` lists all there have been",
            )
        };
        let of_sandbox = if self.task || at.project.is_some() { None } else { Some(client.sandbox_receipt(&id).await) };
        let found = match of_sandbox.filter(|it| !it.as_ref().is_err_and(|error| error.code == Code::SandboxNotFound)) {
            Some(found) => found?,
            None => client
                .task_receipt(&at, &id.parse().map_err(|_| neither())?)
                .await
                .map_err(|error| if error.code == Code::TaskNotFound && !self.task { neither() } else { error })?,
        };
        if self.json || !std::io::stdout().is_terminal() {
            return print::json(&found);
        }
        let key = PublicKeys::from_pem(&client.audit_key().await?.public_key).ok_or("its key is unreadable".into());
        sum_up(&key.and_then(|key| receipt::verify(&found, &key)).map_err(Error::internal)?["predicate"])?;
        print::note("redirect the output to keep the signed document");
        Ok(())
    }
}

fn verify(args: &Verify) -> Result<ExitCode> {
    let ((mut file, key), mut text) = (args.open()?, String::new());
    let read = file.read_to_string(&mut text).map_err(|error| error.to_string());
    let parsed = read.and_then(|_| {
        serde_json::from_str::<Receipt>(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
    });
    match parsed.map_err(|why| format!("it is no receipt: {why:.200}")).and_then(|it| receipt::verify(&it, &key)) {
        Err(fault) => return Ok(args.fail(&fault)),
        Ok(statement) if args.json => print::json(&statement),
        Ok(statement) => sum_up(&statement["predicate"]),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { "-".into() } else { value.to_string() }, String::from)
}

fn sum_up(predicate: &Value) -> Result<()> {
    let say = |line: String| print::line(print::inert(&line));
    let [key, time, project] = [&predicate["server"]["key"], &predicate["issued_at"], &predicate["project"]].map(text);
    say(format!("Signed by key {key} at {time}, for project {project}"))?;
    if let Some(task) = predicate["task"].as_str() {
        say(format!("Task {task}: {}", predicate["finished"]["outcome"].as_str().unwrap_or("not finished")))?;
    }
    for sandbox in predicate["sandboxes"].as_array().into_iter().flatten() {
        let [id, state, template] = [&sandbox["id"], &sandbox["state"], &sandbox["inputs"]["template"]].map(text);
        let emulated = if sandbox["inputs"]["emulated"] == true { " (EMULATED, so no security boundary)" } else { "" };
        let gap = if sandbox["complete"] == true { "" } else { "; SOME OF ITS RECORDS ARE NOT IN THIS RECEIPT" };
        print::line("").and(say(format!(
            "Sandbox {id}: {state}, from template {template}, on the {} tier{emulated}{gap}",
            text(&sandbox["inputs"]["tier"])
        )))?;
        let later = sandbox["events"].as_array().into_iter().flatten();
        for versions in [&sandbox["inputs"]].into_iter().chain(later).filter_map(|it| it["versions"].as_object()) {
            let each: Vec<_> = versions.iter().map(|(name, version)| format!("{name} {}", text(version))).collect();
            say(format!("  {:9}{}", "on", each.join(", ")))?;
        }
        for (list, label) in [("commands", "ran"), ("approvals", "approval"), ("uploads", "in"), ("outputs", "out")] {
            for entry in sandbox[list].as_array().into_iter().flatten() {
                let what = ["command", "subject", "target"]
                    .into_iter()
                    .find_map(|key| entry[key].as_str())
                    .unwrap_or_default();
                let kind = entry["kind"]
                    .as_str()
                    .filter(|kind| !["exec", "code"].contains(kind))
                    .map_or(String::new(), |it| format!("{it} "));
                say(format!("  {label:9}{:12} {kind}{what:.120}", text(&entry["outcome"])))?;
            }
        }
        for (host, counts) in sandbox["hosts"].as_object().into_iter().flatten() {
            say(format!("  {:9}{host}: {} allowed, {} refused", "host", counts["allowed"], counts["refused"]))?;
        }
        let usage = serde_json::from_value(sandbox["usage"].clone()).unwrap_or_default();
        say(format!("  {:9}{}", "used", super::usage::in_brief(&usage, sandbox["cost_usd"].as_f64())))?;
    }
    Ok(())
}
