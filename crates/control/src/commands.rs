//! Applies command rules to a job before it starts.

use sha2::{Digest, Sha256};
use stockade_api::{Action, Code, Error, Result, Subject};
use stockade_policy::{Grant, Submitted, Verdict};
use stockade_store::SandboxRecord;
use stockade_worker::{Owner, Program, Question};

use crate::job::Job;
use crate::{Caller, Control};

impl Control {
    /// Waits for an approval if one is needed, and gives the record as it then is. The caller's own ceiling counts
    /// too, whoever made the sandbox.
    pub(crate) async fn admit(&self, caller: &Caller, record: SandboxRecord, job: &Job) -> Result<SandboxRecord> {
        let record = self.permit(caller, self.with_current_policy(record).await?, job).await?;
        self.afford_command(caller, &record).await.map(|()| record)
    }

    async fn permit(&self, caller: &Caller, record: SandboxRecord, job: &Job) -> Result<SandboxRecord> {
        let own = Grant { ceilings: caller.ceiling()?.into_iter().collect(), ..Grant::default() };
        if caller.is_policy || !own.has_command_rules() && !record.settings.grant.has_command_rules() {
            return Ok(record);
        }
        let (text, submitted) =
            (text_of(job), words(job).map_or_else(|text| Submitted::shell(text), |words| Submitted::argv(&words)));
        let judge = |record: &SandboxRecord| match record
            .settings
            .grant
            .command(&submitted)
            .stricter(own.command(&submitted))
        {
            verdict @ Verdict { action: Action::Deny, .. } => {
                let message = format!("the policy refuses this command: {}", verdict.reason());
                Err(Error::new(Code::PolicyDenied, message, "run another command, or change the policy's [[commands]]"))
            }
            verdict => Ok(verdict),
        };
        let (verdict, subject) = (judge(&record)?, subject(job, text));
        let whole = Sha256::digest(serde_json::to_vec(&subject).map_err(Error::internal)?);
        let covers =
            format!("this very command, with its folder, user, variables and input ({})", hex::encode(&whole[..16]));
        if verdict.action == Action::Allow || self.is_approved(&record.id, &covers).await {
            return Ok(record);
        }
        let (owner, mut changes) =
            (Owner { project: record.project, sandbox: record.id }, self.policy_changes.subscribe());
        let current = async || {
            let record = self
                .store
                .sandbox(owner.sandbox.clone())
                .await?
                .ok_or_else(|| Error::sandbox_not_found(&owner.sandbox))?;
            judge(&record).map(|_| record)
        };
        let until_denied = async {
            while changes.changed().await.is_ok() {
                current().await?;
            }
            Err(Error::internal("the server is ending"))
        };
        tokio::select! {
            biased;
            answer = self.ask(&owner, Question { rule: verdict.reason(), subject, covers }) => answer?,
            denied = until_denied => return denied,
        }
        current().await
    }
}

/// Shell text has none, and comes as the error.
fn words(job: &Job) -> std::result::Result<Vec<String>, &String> {
    Ok(match job {
        Job::Cell(cell) => vec![cell.language.to_string(), cell.code.clone()],
        Job::Command(command, _) => match &command.program {
            Program::Shell(text) => return Err(text),
            Program::Argv(words) => words.clone(),
            Program::Prompt => vec!["bash".into()],
            Program::Sftp => vec!["sftp".into()],
        },
    })
}

/// As a shell would take it.
pub fn text_of(job: &Job) -> String {
    let quote = |word: &String| match !word.is_empty()
        && word.chars().all(|it| it.is_ascii_alphanumeric() || "_-./:,@+".contains(it))
    {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words(job).map_or_else(String::clone, |words| words.iter().map(quote).collect::<Vec<_>>().join(" "))
}

fn subject(job: &Job, mut command: String) -> Subject {
    if let Job::Cell(cell) = job {
        for (path, content) in &cell.files {
            command +=
                &format!("\n# first writes {path:?}: {} bytes, SHA-256 {:x}", content.len(), Sha256::digest(content));
        }
        command.extend(cell.collect.iter().map(|path| format!("\n# then reads {path:?}")));
    }
    let (cwd, user, env, stdin, open_stdin) = match job {
        Job::Cell(cell) => (&cell.cwd, &cell.user, &cell.env, None, false),
        Job::Command(it, stdin) => {
            (&it.cwd, &it.user, &it.env, stdin.clone(), it.tty.is_some() || it.open_stdin && stdin.is_none())
        }
    };
    let stdin = stdin.unwrap_or_default().into();
    Subject::Command { command, cwd: cwd.clone(), user: user.clone(), env: env.clone(), stdin, open_stdin }
}
