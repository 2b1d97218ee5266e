//! Stored policies, and questions about policies.

use futures_util::{StreamExt, stream};
use stockade_api::{Code, Error, ExplainRequest, Explanation, InProject, Name, NamedPolicy, Page, Result, State};
use stockade_api::{PolicyRequest, PolicyText};

use crate::operation::Operation;
use crate::{Caller, Control};

const AT_ONCE: usize = 16;

fn not_found(name: &Name) -> Error {
    let hint = format!("store it with `stockade policy set {name} FILE`, or give a file with --policy-file");
    Error::new(Code::PolicyNotFound, format!("there is no policy `{name}` in this project"), hint)
}

impl Control {
    /// Returns once the sandboxes that follow it are under the new rules.
    pub async fn set_policy(&self, caller: Caller, at: InProject, name: Name, text: PolicyText) -> Result<NamedPolicy> {
        caller.require_admin("stores policies")?;
        let caller = caller.within(at)?;
        stockade_policy::Policy::parse(&text.policy)?;
        self.grant(&caller, PolicyRequest { policy: Some(text.policy.clone()), ..PolicyRequest::default() }).await?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "set_policy", &name)?).await?;
            let set = async {
                let stored = control.store.set_policy(caller.project.clone(), name.clone(), text.policy).await?;
                let errand =
                    crate::cluster::Errand::FollowPolicy { project: caller.project.clone(), name: name.clone() };
                let (own, others) =
                    tokio::join!(control.follow_stored(Some((&caller.project, &name))), control.tell_others(errand));
                let outcome = own.and(others);
                outcome.and(control.store.flush().await).map(|()| stored)
            };
            control.conclude(operation, set.await).await
        })
        .await
    }

    /// Brings this worker's sandboxes that follow this policy, or any, up to date.
    pub(crate) async fn follow_stored(&self, policy: Option<(&Name, &Name)>) -> Result<()> {
        let mut records = self.store.on_worker(self.store.worker().into()).await?;
        records.retain(|record| {
            record
                .settings
                .follows
                .as_ref()
                .is_some_and(|it| policy.is_none_or(|policy| policy == (&record.project, &it.name)))
        });
        // One that is stopped may be held for as long as its files are on their way somewhere.
        records.sort_by_key(|record| record.state == State::Stopped);
        let follow = |id| async move {
            let held = self.locks.hold(&id).await;
            let Some(record) = self.store.sandbox(id).await?.filter(|it| self.owns(it)) else { return Ok(()) };
            self.follow_policy(&held, record).await.map(drop)
        };
        let turns = Vec::from_iter(records.into_iter().map(|record| follow(record.id)));
        stream::iter(turns).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    pub async fn get_policy(&self, caller: Caller, at: InProject, name: Name) -> Result<NamedPolicy> {
        self.named_policy(&caller.within(at)?.project, &name).await
    }

    pub async fn list_policies(&self, caller: Caller, at: InProject) -> Result<Page<NamedPolicy>> {
        Ok(Page { items: self.store.policies(caller.within(at)?.project).await?, next: None })
    }

    /// Sandboxes that follow it keep its last rules.
    pub async fn delete_policy(&self, caller: Caller, at: InProject, name: Name) -> Result<()> {
        caller.require_admin("removes policies")?;
        let caller = caller.within(at)?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "delete_policy", &name)?).await?;
            let deleted = control.store.delete_policy(caller.project, name.clone()).await;
            control
                .conclude(operation, deleted.and_then(|was| was.then_some(()).ok_or_else(|| not_found(&name))))
                .await?;
            control.store.flush().await
        })
        .await
    }

    pub async fn explain(&self, caller: Caller, request: ExplainRequest) -> Result<Explanation> {
        let ExplainRequest { sandbox, policy, allow, secrets, .. } = request.clone();
        let grant = match sandbox {
            None => self.grant(&caller, PolicyRequest { policy, allow, secrets }).await?.0,
            Some(reference) if policy.is_none() && allow.is_empty() && secrets.is_empty() => {
                self.store.resolve(caller.project, reference).await?.settings.grant
            }
            Some(_) => {
                return Err(Error::invalid(
                    "a sandbox has its own policy",
                    "give `sandbox`, or the fields of a policy",
                ));
            }
        };
        stockade_policy::explain(&grant, &request)
    }

    pub async fn suggest(&self, caller: Caller, reference: String) -> Result<PolicyText> {
        let id = self.store.resolve(caller.project, reference).await?.id;
        Ok(PolicyText { policy: stockade_policy::suggest(&self.store.visits(id).await?) })
    }

    pub(crate) async fn named_policy(&self, project: &Name, name: &Name) -> Result<NamedPolicy> {
        self.store.policy(project.clone(), name.clone()).await?.ok_or_else(|| not_found(name))
    }
}
