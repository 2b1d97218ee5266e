use stockade_api::{ApiKey, Code, CreateKey, Error, IssuedKey, Key, Name, Page, Result, RotateKey, random_hex};

use stockade_policy::Policy;

use crate::operation::Operation;
use crate::{Caller, Control, auth, validate};

/// The text is left out of the record and the error, in case it is the key itself.
fn no_such_key() -> Error {
    Error::new(Code::NotFound, "there is no key with that id", "`stockade key ls` shows the ids")
}

impl Control {
    pub async fn create_key(&self, caller: Caller, mut request: CreateKey) -> Result<IssuedKey> {
        caller.require_admin("manages keys")?;
        if request.quotas.cpus.is_some_and(|cpus| cpus < 0.0) {
            return Err(Error::new(Code::InvalidLimit, "the `cpus` quota is negative", "give 0 or more"));
        }
        let stockade_api::Quotas { sandboxes, memory_mib, disk_mib, .. } = request.quotas;
        if sandboxes.max(memory_mib).max(disk_mib).is_some_and(|most| i64::try_from(most).is_err()) {
            return Err(Error::new(Code::InvalidLimit, "a quota is out of range", "leave it out, for no quota"));
        }
        request.ceiling = request.ceiling.or_else(|| request.default_policy.clone());
        for (field, text) in [("default_policy", &request.default_policy), ("ceiling", &request.ceiling)] {
            let checked =
                Policy::parse(text.as_deref().unwrap_or_default()).and_then(|policy| self.require_enforceable(&policy));
            checked.map_err(|error| Error { message: format!("in `{field}`: {}", error.message), ..error })?;
        }
        self.to_the_end(async move |control| {
            let (id, key) = (random_hex(6)?, ApiKey::random()?);
            let project = request.project.clone().unwrap_or_else(Name::default_project);
            let operation = control
                .begin(Operation::new(&caller, "create_key", &id)?.with(serde_json::json!({ "project": project })))
                .await?;
            let stored = control.store.insert_key(id, auth::hash(&key), project, request).await;
            let details = control.conclude(operation, stored).await?;
            control.store.flush().await?;
            Ok(IssuedKey { key: key.reveal(), details })
        })
        .await
    }

    pub async fn list_keys(&self, caller: Caller) -> Result<Page<Key>> {
        caller.require_admin("manages keys")?;
        Ok(Page { items: self.store.keys().await?, next: None })
    }

    /// It keeps its id and all that it may do.
    pub async fn rotate_key(&self, caller: Caller, id: String, request: RotateKey) -> Result<IssuedKey> {
        caller.require_admin("manages keys")?;
        let grace_s = request.grace_s.unwrap_or(0);
        if grace_s > 0 {
            validate::seconds("grace_s", grace_s as f64)?;
        }
        self.to_the_end(async move |control| {
            control.require_key(&id).await?;
            let operation = Operation::new(&caller, "rotate_key", &id)?.with(serde_json::json!({ "grace_s": grace_s }));
            let (operation, key) = (control.begin(operation).await?, ApiKey::random()?);
            let stored = control.store.rotate_key(id.clone(), auth::hash(&key), 1000 * grace_s as i64).await;
            control.void_tickets(&id);
            let _ = control.tell_others(crate::cluster::Errand::VoidTickets(id)).await;
            let details = control.conclude(operation, stored.and_then(|it| it.ok_or_else(no_such_key))).await?;
            control.store.flush().await.map(|()| IssuedKey { key: key.reveal(), details })
        })
        .await
    }

    async fn require_key(&self, id: &str) -> Result<()> {
        self.store.keys().await?.iter().any(|key| key.id == id).then_some(()).ok_or_else(no_such_key)
    }

    /// The project's sandboxes stay.
    pub async fn delete_key(&self, caller: Caller, id: String) -> Result<()> {
        caller.require_admin("manages keys")?;
        self.to_the_end(async move |control| {
            control.require_key(&id).await?;
            let operation = control.begin(Operation::new(&caller, "delete_key", &id)?).await?;
            let deleted = control.store.delete_key(id).await;
            control.conclude(operation, deleted).await?;
            control.store.flush().await
        })
        .await
    }
}
