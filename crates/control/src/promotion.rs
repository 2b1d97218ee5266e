//! Hands a review's content over, once the policy's check has passed and its approval has been given.

use serde_json::json;
use sha2::{Digest, Sha256};
use stockade_api::{Code, CreateSandbox, Error, PromoteRequest, Result, Review, Subject, WORKSPACE_PATH};
use stockade_policy::Grant;
use stockade_store::SandboxRecord;
use stockade_worker::{ByteStream, Owner, Question, Upload};

use crate::operation::Operation;
use crate::{Caller, Control};

const CHECK_WITHIN_S: f64 = 1800.0;
const SHOWN_PATHS: usize = 200;
/// The review's hash covers the rest.
const RECORDED_FILES: usize = 1000;

impl Control {
    /// The caller's own ceiling counts too, whoever made the sandbox.
    pub async fn promote(
        &self,
        caller: Caller,
        reference: String,
        hash: String,
        request: PromoteRequest,
    ) -> Result<ByteStream> {
        let record = self.with_files(&caller, reference).await?;
        let review = self.worker.find_review(&record.id, &hash).await?;
        let (operation, _) =
            self.begin_on(record.id.to_string(), Operation::new(&caller, "promote", &review.hash)?).await?;
        let mut underway = self.underway(operation);
        underway.note(promoted(&review, &request));
        let hand_over = async {
            let subject = subject(&review, &request)?;
            let mut grant = record.settings.grant.clone();
            grant.add_ceiling(caller.ceiling()?.as_ref());
            self.check(&caller, &record, &grant, &review, &request).await?;
            let whole = serde_json::to_vec(&(&review.hash, &request)).map_err(Error::internal)?;
            let covers = format!("this very promotion ({:.32})", hex::encode(Sha256::digest(whole)));
            if grant.promotion_needs_approval() && !self.is_approved(&record.id, &covers).await {
                let owner = Owner { project: record.project.clone(), sandbox: record.id.clone() };
                self.ask(&owner, Question { rule: "the policy's [promotion]".into(), subject, covers }).await?;
            }
            self.worker.promotion(&record.id, &review.hash, request).await
        };
        underway.over_content(hand_over.await).await
    }

    /// The client's word that it has written them.
    pub async fn mark_promoted(
        &self,
        caller: Caller,
        reference: String,
        hash: String,
        request: PromoteRequest,
    ) -> Result<()> {
        let id = self.with_files(&caller, reference).await?.id;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "promoted", format!("{hash:.64}"))?.on(&id)).await?;
            let mark = async {
                let held = control.locks.hold(&id).await;
                control.unstore(&held, &control.present(&held).await?).await?;
                let was_awaited = control.worker.awaits_review(&id).await;
                control.worker.mark_promoted(&id, &hash, request).await?;
                if was_awaited { control.restart_timers(&held).await } else { Ok(()) }
            };
            control.conclude(operation, mark.await).await
        })
        .await
    }

    /// Runs each check in a sandbox that has the template, the upload and the promoted changes, and nothing else.
    async fn check(
        &self,
        caller: &Caller,
        record: &SandboxRecord,
        grant: &Grant,
        review: &Review,
        request: &PromoteRequest,
    ) -> Result<()> {
        let (checks, old) = (grant.promotion_checks(), &record.settings);
        if checks.is_empty() {
            return Ok(());
        } else if review.path != WORKSPACE_PATH || old.workspace.is_none() {
            let message = "the policy has a check for promotions, and only a workspace can be checked";
            return Err(Error::new(Code::PolicyDenied, message, "promote a diff that was made without `--path`"));
        }
        let upload = Upload {
            project: record.project.clone(),
            base: old.workspace.clone(),
            max_mib: record.limits.disk_mib,
            quota_mib: None,
        };
        let workspace = self.worker.promoted_workspace(&record.id, &review.hash, request.clone(), upload).await?;
        let checkout = request.commit.iter().map(|commit| {
            format!("git init -q && git -c core.hooksPath=/dev/null checkout -qf --detach {commit} && git clean -qfd || exit\n")
        });
        let checkout: String = checkout.collect();
        for check in checks {
            let like = CreateSandbox {
                template: Some(old.template.clone()),
                tier: Some(old.tier),
                task: old.task.clone(),
                env: Some(old.env.clone()),
                workspace: Some(workspace.clone()),
                ..CreateSandbox::default()
            };
            let mut fresh = self.outline_under(caller, like, (old.grant.clone(), None), record.limits, true).await?;
            fresh.settings.image.clone_from(&old.image);
            old.image.iter().for_each(|image| self.claims.begin_use(&image.content));
            let result = self.run_check(caller, fresh, format!("{checkout}{check}"), CHECK_WITHIN_S).await?;
            if result.outcome.exit_code != 0 {
                let said = format!("{}{}", result.stdout, result.stderr);
                let message = format!(
                    "the policy's check `{check:.200}` exited with {}:\n{}",
                    result.outcome.exit_code,
                    said.trim_end()
                );
                return Err(Error::new(
                    Code::CheckFailed,
                    message,
                    "mend it in the sandbox, and run `stockade diff` again",
                ));
            }
        }
        Ok(())
    }
}

/// For the audit log. A file that is removed has no hash.
fn promoted(review: &Review, request: &PromoteRequest) -> serde_json::Value {
    let changes = review.select(request).ok().filter(|_| request.commit.is_none()).unwrap_or_default();
    let files = changes
        .iter()
        .take(RECORDED_FILES)
        .map(|it| json!({ "path": format!("{:.1024}", it.path), "sha256": it.new.as_ref().map(|new| &new.sha256) }));
    json!({ "changes": changes.len(), "files": Vec::from_iter(files), "commit": request.commit.as_ref().map(|it| format!("{it:.64}")) })
}

fn subject(review: &Review, request: &PromoteRequest) -> Result<Subject> {
    let mut changes = review.select(request)?;
    changes.retain(|_| request.commit.is_none());
    let shown =
        |paths: &mut dyn Iterator<Item = &String>| paths.take(SHOWN_PATHS).map(|path| format!("{path:.300}")).collect();
    Ok(Subject::Promotion {
        review: review.hash.clone(),
        count: changes.len() as u64,
        paths: shown(&mut changes.iter().map(|change| &change.path)),
        released: match request.commit.is_some() {
            true => shown(&mut request.release.iter()),
            false => shown(&mut changes.iter().filter(|change| change.held.is_some()).map(|change| &change.path)),
        },
        commit: request.commit.clone(),
    })
}
