//! Gives a sandbox its policy, and changes that while it runs.

use stockade_api::{Code, Error, Name, PolicyRequest, Result, Sandbox};
use stockade_policy::{Grant, MAX_RULES, Policy, Target};
use stockade_store::{Following, SandboxRecord};

use crate::locks::Held;
use crate::operation::Operation;
use crate::sandboxes::view;
use crate::{Caller, Control};

impl Control {
    /// The policy that a request asks for, under its key's ceiling.
    pub(crate) async fn grant(&self, caller: &Caller, request: PolicyRequest) -> Result<(Grant, Option<Following>)> {
        let name = request.policy.as_deref().and_then(|text| text.parse::<Name>().ok());
        let policy = match (&name, &request.policy) {
            (Some(name), _) => Policy::parse(&self.named_policy(&caller.project, name).await?.policy)?,
            (None, Some(text)) => Policy::parse(text)?,
            (None, None) => caller.default_policy()?,
        };
        if request.allow.len() + request.secrets.len() > MAX_RULES {
            let message = format!("`allow` and `secrets` have more than the limit of {MAX_RULES} entries");
            return Err(Error::new(Code::TooLarge, message, "merge them with wildcards"));
        }
        let ceiling = caller.ceiling()?;
        let mut additions: Vec<(String, Option<Name>)> =
            request.allow.iter().map(|flag| (flag.clone(), None)).collect();
        for secret in policy.secrets().into_iter().chain(&request.secrets) {
            if ceiling.as_ref().is_some_and(|ceiling| !ceiling.secrets().contains(secret)) {
                let message = format!("the key's ceiling does not allow the secret `{secret}`");
                return Err(Error::new(
                    Code::PolicyDenied,
                    message,
                    "ask the administrator for a key whose ceiling has a rule with it",
                ));
            }
            let hosts = self.binding(&caller.project, secret).await?.hosts;
            for host in hosts.iter().filter(|_| request.secrets.contains(secret)) {
                additions.push((Target::parse(host)?.for_secret(&request.allow), Some(secret.clone())));
            }
        }
        let policy = policy.allowing(additions.iter().map(|(flag, secret)| (flag.as_str(), secret.as_ref())))?;
        let mut grant = Grant { policy, ..Grant::default() };
        grant.add_ceiling(ceiling.as_ref());
        grant.policies().try_for_each(|policy| self.require_enforceable(policy))?;
        self.find_packages(&mut grant).await?;
        Ok((grant, name.map(|name| Following { name, additions })))
    }

    /// Replaces a sandbox's policy, and cuts the connections that it no longer allows.
    pub async fn apply_policy(&self, caller: Caller, reference: String, request: PolicyRequest) -> Result<Sandbox> {
        self.apply_policy_and(caller, reference, request, |_, _| ()).await
    }

    /// `amend` changes the sandbox's settings and its new grant in the same step.
    pub(crate) async fn apply_policy_and(
        &self,
        caller: Caller,
        reference: String,
        request: PolicyRequest,
        amend: impl FnOnce(&mut stockade_store::Settings, &mut Grant) + Send + 'static,
    ) -> Result<Sandbox> {
        let (new, follows) = self.grant(&caller, request).await?;
        self.to_the_end(async move |control| {
            let id = control.reach(&caller, reference).await?.id;
            let operation = control.begin(Operation::new(&caller, "apply_policy", "")?.on(&id)).await?;
            let apply = async {
                let held = control.locks.hold(&id).await;
                let mut record = control.current(&held).await?;
                let mut grant = record.settings.grant.clone();
                if follows.is_none() && new.policy.conflicts_with(&grant.policy) {
                    let message =
                        "`tiers`, `templates`, `signed_by`, `tools`, `files`, `promotion` and limits beside the network's apply only at creation";
                    return Err(Error::invalid(message, "leave them out or as they were, or create a new sandbox"));
                }
                grant.policy = new.policy.succeeding(&grant.policy);
                grant.add_ceiling(new.ceilings.first());
                grant.packages.extend(new.packages);
                control.find_packages(&mut grant).await?;
                amend(&mut record.settings, &mut grant);
                control.change_grant(&held, record, grant, follows).await
            };
            let record = control.conclude(operation, apply.await).await?;
            control.store.flush().await.map(|()| view(record))
        })
        .await
    }

    /// Brings a sandbox up to date with the stored policy that it follows, if it follows one that still exists.
    pub(crate) async fn follow_policy(&self, held: &Held<'_>, record: SandboxRecord) -> Result<SandboxRecord> {
        let Some(grant) = self.followed_grant(&record).await? else { return Ok(record) };
        let follows = record.settings.follows.clone();
        self.change_grant(held, record, grant, follows).await
    }

    /// Nothing if it is up to date.
    pub(crate) async fn followed_grant(&self, record: &SandboxRecord) -> Result<Option<Grant>> {
        let Some(follows) = &record.settings.follows else { return Ok(None) };
        let Some(stored) = self.store.policy(record.project.clone(), follows.name.clone()).await? else {
            return Ok(None);
        };
        let (policy, mut grant) = (Policy::parse(&stored.policy)?, record.settings.grant.clone());
        // What cannot be added any more allows nothing.
        let additions = follows.additions.iter().filter(|(flag, _)| policy.understands(flag));
        let additions = additions.map(|(flag, secret)| (flag.as_str(), secret.as_ref()));
        grant.policy = policy.clone().allowing(additions).unwrap_or_else(|_| policy.clone()).succeeding(&grant.policy);
        if grant == record.settings.grant {
            return Ok(None);
        }
        if let Err(error) = self.find_packages(&mut grant).await {
            tracing::error!(sandbox = record.id.as_str(), %error, "a sandbox is closed, since a group's hosts are unknown");
            grant.policy = grant.policy.closed();
        }
        Ok(Some(grant))
    }

    /// A group that only a ceiling names allows nothing by itself, so it is no error if its tool is missing.
    pub(crate) async fn find_packages(&self, grant: &mut Grant) -> Result<()> {
        let of_ceilings =
            grant.ceilings.iter().filter(|_| grant.policy.opens_network()).flat_map(Policy::package_groups);
        let own = grant.policy.package_groups().map(|group| (group, true));
        for (group, is_needed) in own.chain(of_ceilings.map(|group| (group, false))).collect::<Vec<_>>() {
            if !grant.packages.contains_key(group) {
                match self.worker.package_sources(group).await {
                    Ok(sources) => drop(grant.packages.insert(group.into(), sources)),
                    Err(error) if is_needed || grant.ceilings.iter().any(|it| it.restricts_group(group)) => {
                        return Err(error);
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    async fn change_grant(
        &self,
        _: &Held<'_>,
        mut record: SandboxRecord,
        grant: Grant,
        follows: Option<Following>,
    ) -> Result<SandboxRecord> {
        let old = std::mem::replace(&mut record.settings.grant, grant.clone());
        let is_on_worker = self.worker.state_of(&record.id).await.is_some();
        record.settings.follows = follows;
        if is_on_worker {
            self.worker.set_grant(&record.id, grant).await?;
        }
        if let Err(error) = self.store.set_settings(record.id.clone(), &record.settings).await {
            return if is_on_worker {
                self.worker.set_grant(&record.id, old).await.and(Err(error))
            } else {
                Err(error)
            };
        }
        self.policy_changes.send_replace(());
        Ok(record)
    }
}
