//! Holds what an `ask` rule matches until someone answers. What is held ends with the server, and so does its question.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use stockade_api::{Approval, Code, Error, Page, Result, SandboxId, Scope, Subject, random_hex};
use stockade_worker::{Owner, Question};
use tokio::sync::{broadcast, oneshot};

use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_FOR_SANDBOX: usize = 16;

pub(crate) struct Approvals {
    waiting: Mutex<HashMap<String, Waiting>>,
    /// In their brief form.
    announced: broadcast::Sender<Arc<Approval>>,
}

struct Waiting {
    approval: Arc<Approval>,
    answer: oneshot::Sender<bool>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { waiting: Mutex::default(), announced: broadcast::Sender::new(256) }
    }
}

impl Approvals {
    pub fn holds_caller(&self, sandbox: &SandboxId) -> bool {
        let is_of_caller = |approval: &Approval| {
            approval.sandbox == *sandbox
                && matches!(approval.subject, Subject::Command { .. } | Subject::Promotion { .. })
        };
        self.waiting.lock().values().any(|it| is_of_caller(&it.approval))
    }

    pub fn withdraw_all(&self, sandbox: &SandboxId) {
        self.waiting.lock().retain(|_, it| it.approval.sandbox != *sandbox);
    }
}

/// Takes the question back when its asker goes.
struct Asked<'a>(&'a Control, String);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.approvals.waiting.lock().remove(&self.1);
        if let Some((store, id)) = self.0.cluster.as_ref().map(|_| (self.0.store.clone(), self.1.clone())) {
            crate::cluster::keep_trying(move || {
                let (store, id) = (store.clone(), id.clone());
                async move { store.remove_approval(id).await }
            });
        }
    }
}

fn digest(covers: &str) -> String {
    hex::encode(Sha256::digest(covers))
}

/// Its record says what is asked in a line. A query or a body is left out.
fn asking(project: &stockade_api::Name, id: &str, rule: &str, subject: &Subject) -> Result<Operation> {
    let operation = Operation::new(&Caller::system(project.clone()), "ask", id)?;
    let (operation, text) = match subject {
        Subject::Request { method, url, .. } => {
            (operation, format!("{method:.32} {:.512}", url.split('?').next().unwrap_or_default()))
        }
        Subject::Connection { host, port } => (operation, format!("{host}:{port}")),
        Subject::Command { command, env, .. } => (operation.hiding(env), command.clone()),
        Subject::Promotion { review, .. } => (operation, format!("promote {review}")),
    };
    Ok(operation.with(serde_json::json!({ "rule": rule, "subject": text })))
}

fn not_found(id: &str) -> Error {
    let hint = "`stockade approvals` shows what waits; this one may have been answered or withdrawn, or have expired";
    Error::new(Code::ApprovalNotFound, format!("no approval `{id:.80}` is waiting"), hint)
}

impl Control {
    /// Oldest first. The administrator sees those of every project.
    pub async fn list_approvals(&self, caller: &Caller) -> Result<Page<Approval>> {
        let mut items = if self.cluster.is_some() { self.store.approvals().await? } else { self.own_approvals() };
        items.retain(|approval| caller.oversees(&approval.project));
        Ok(Page { items, next: None })
    }

    /// Those that this server holds, oldest first.
    pub(crate) fn own_approvals(&self) -> Vec<Approval> {
        let mut seen: Vec<_> = self.approvals.waiting.lock().values().map(|it| it.approval.clone()).collect();
        seen.sort_by_key(|approval| approval.created_at);
        seen.iter().map(|approval| approval.brief()).collect()
    }

    /// In a cluster it fails for one that another worker holds, and says which.
    pub async fn get_approval(&self, caller: &Caller, id: &str) -> Result<Arc<Approval>> {
        let found = self.approvals.waiting.lock().get(id).map(|it| it.approval.clone());
        if found.is_none()
            && self.cluster.is_some()
            && let Some((approval, worker)) = self.store.approval(id.into()).await?
            && caller.oversees(&approval.project)
            && worker != self.store.worker()
        {
            return Err(Error::on_worker(format_args!("approval {id}"), &worker));
        }
        found.filter(|approval| caller.oversees(&approval.project)).ok_or_else(|| not_found(id))
    }

    /// With no scope, the answer is no, which any key of the project may give.
    pub async fn answer(&self, caller: Caller, id: String, scope: Option<Scope>) -> Result<()> {
        let approval = self.get_approval(&caller, &id).await?;
        caller.require(caller.may_approve || scope.is_none(), "approve", "--allow-approve")?;
        self.to_the_end(async move |control| {
            let caller = Caller { project: approval.project.clone(), ..caller };
            let (kind, detail) = scope.map_or(("deny", id.clone()), |scope| ("approve", format!("{id} {scope}")));
            let operation = control.begin(Operation::new(&caller, kind, detail)?.on(&approval.sandbox)).await?;
            let answer = async {
                // Whoever takes it is the one who answers.
                let mut answered = vec![control.approvals.waiting.lock().remove(&id).ok_or_else(|| not_found(&id))?];
                if scope == Some(Scope::Sandbox) {
                    control.store.add_standing_approval(approval.sandbox.clone(), digest(&approval.covers)).await?;
                    let is_alike = |it: &Approval| (&it.sandbox, &it.covers) == (&approval.sandbox, &approval.covers);
                    answered.extend(
                        control.approvals.waiting.lock().extract_if(|_, it| is_alike(&it.approval)).map(|(_, it)| it),
                    );
                }
                for Waiting { approval, answer } in answered {
                    // Its asker does the same, but only after the next listing may have been made.
                    if control.cluster.is_some() {
                        let _ = control.store.remove_approval(approval.id.clone()).await;
                    }
                    let _ = answer.send(scope.is_some());
                }
                Ok(())
            };
            control.conclude(operation, answer.await).await
        })
        .await
    }

    /// Each new approval from now on, of any project.
    pub(crate) fn announcements(&self) -> BoxStream<'static, Arc<Approval>> {
        crate::notices::heard(self.approvals.announced.subscribe())
    }

    pub fn is_waiting(&self, approval: &Approval) -> bool {
        self.approvals.waiting.lock().contains_key(&approval.id)
    }

    pub(crate) async fn is_approved(&self, sandbox: &SandboxId, covers: &str) -> bool {
        self.store.has_standing_approval(sandbox.clone(), digest(covers)).await.unwrap_or(false)
    }

    /// Succeeds only on a yes.
    pub(crate) async fn ask(&self, owner: &Owner, Question { rule, subject, covers }: Question) -> Result<()> {
        let (Owner { project, sandbox }, id, created_at) = (owner.clone(), random_hex(8)?, crate::time_now());
        let refuse = |why: &str| {
            Error::new(
                Code::PolicyDenied,
                format!("{rule} holds it, and {why}"),
                "see `stockade approvals` while it waits",
            )
        };
        let patience = self.settings.approval_timeout;
        let expires_at = created_at.checked_add(patience).unwrap_or(jiff::Timestamp::MAX);
        let operation = asking(&project, &id, &rule, &subject)?.on(&sandbox).aside();
        let underway = self.underway(self.begin(operation).await?);
        let approval = Arc::new(Approval {
            id: id.clone(),
            project,
            sandbox,
            rule: rule.clone(),
            subject,
            covers,
            created_at,
            expires_at,
        });
        let ((answer, answered), asked) = (oneshot::channel(), Asked(self, id.clone()));
        let has_room = {
            let mut waiting = self.approvals.waiting.lock();
            let others = waiting.values().filter(|it| it.approval.sandbox == owner.sandbox).count();
            others < MAX_FOR_SANDBOX && waiting.insert(id, Waiting { approval: approval.clone(), answer }).is_none()
        };
        if !has_room {
            return underway.conclude(Err(refuse("too many of the sandbox's approvals are waiting"))).await;
        }
        if self.cluster.is_some()
            && let Err(error) = self.store.add_approval(&approval).await
        {
            return underway.conclude(Err(error)).await;
        }
        let _ = self.approvals.announced.send(approval.brief().into());
        let outcome = match tokio::time::timeout(patience, answered).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err(refuse("the answer was no")),
            Ok(Err(_)) => Err(refuse("it was withdrawn")),
            Err(_) => Err(refuse("nobody answered in time")),
        };
        drop(asked);
        underway.conclude(outcome).await
    }
}
