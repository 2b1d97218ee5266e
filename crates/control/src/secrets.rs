//! A project's secrets. A value comes in, and goes out only to the proxy.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use stockade_api::{Binding, Code, Error, InProject, Name, Page, Result, Secret, SetSecret};
use stockade_policy::Target;
use stockade_store::{SandboxRecord, SecretNotes, SecretRecord};
use stockade_worker::Credential;

use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_VALUE: usize = 16 * 1024;
const MAX_HOSTS: usize = 32;
/// They route or frame a request, or the proxy sets them itself.
pub(crate) const RESERVED_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "te",
    "upgrade",
    "accept-encoding",
    "proxy-authorization",
];

/// It is no secret, and stays the same when the value changes.
fn placeholder(name: &Name) -> String {
    format!("stockade_placeholder_{}", hex::encode(&Sha256::digest(name.as_str())[..10]))
}

/// Whoever can write to the store cannot point a value at another host.
fn context(project: &Name, name: &Name, Binding { hosts, header, query, .. }: &Binding) -> String {
    serde_json::json!(["secret", project, name, hosts, header, query]).to_string()
}

fn view(SecretRecord { name, binding, updated_at, .. }: SecretRecord) -> Secret {
    Secret { placeholder: placeholder(&name), name, binding, updated_at }
}

/// A secret that goes wherever a [`crate::HeaderRule`] puts it.
pub struct UnboundSecret {
    pub name: Name,
    pub version: u64,
    pub labels: BTreeMap<String, String>,
    pub created_at: jiff::Timestamp,
    pub updated_at: jiff::Timestamp,
}

impl UnboundSecret {
    fn of(SecretRecord { name, updated_at, notes, .. }: SecretRecord) -> Self {
        Self { name, version: notes.version, labels: notes.labels, created_at: notes.created_at, updated_at }
    }
}

fn not_found(name: &Name) -> Error {
    let hint = format!(
        "set it with `stockade secret set {name} --host HOST --env VAR`; `stockade secret ls` shows the others"
    );
    Error::new(Code::SecretNotFound, format!("there is no secret `{name}` in this project"), hint)
}

impl Control {
    /// Running sandboxes use the new value from their next request.
    pub async fn set_secret(&self, caller: Caller, at: InProject, name: Name, request: SetSecret) -> Result<Secret> {
        let value = request.value.clone();
        let bind = |old: Option<Binding>| binding(request, old);
        self.store_secret(caller.within(at)?, name, value, None, bind).await.map(view)
    }

    /// One that is bound to no host. `is_new` says whether none of that name, or such a one, must be there.
    pub async fn set_unbound_secret(
        &self,
        caller: Caller,
        name: Name,
        value: String,
        labels: Option<BTreeMap<String, String>>,
        is_new: bool,
    ) -> Result<UnboundSecret> {
        labels.iter().try_for_each(crate::validate::labels)?;
        let taken = Error::new(
            Code::NameTaken,
            format!("a secret is named `{name}` already"),
            "update it, or choose another name",
        );
        let missing = not_found(&name);
        let bind = move |old: Option<Binding>| match old {
            None if is_new => {
                Ok(Binding { hosts: Vec::new(), env: None, header: Some("Authorization".into()), query: None })
            }
            Some(_) if is_new => Err(taken),
            old => old.filter(|it| it.hosts.is_empty()).ok_or(missing),
        };
        self.store_secret(caller, name, value, labels, bind).await.map(UnboundSecret::of)
    }

    pub async fn unbound_secrets(&self, caller: &Caller) -> Result<Vec<UnboundSecret>> {
        let all = self.store.secrets(caller.project.clone()).await?;
        Ok(all.into_iter().filter(|it| it.binding.hosts.is_empty()).map(UnboundSecret::of).collect())
    }

    /// `bind` is given the binding that it has so far.
    async fn store_secret(
        &self,
        caller: Caller,
        name: Name,
        value: String,
        labels: Option<BTreeMap<String, String>>,
        bind: impl FnOnce(Option<Binding>) -> Result<Binding> + Send + 'static,
    ) -> Result<SecretRecord> {
        caller.require(caller.may_set_secrets, "set secrets", "--allow-set-secrets")?;
        if !(1..=MAX_VALUE).contains(&value.len()) || value.contains(char::is_control) || value.trim() != value {
            let hint = format!("give 1 to {MAX_VALUE} bytes on one line, as a header can carry them");
            return Err(Error::invalid(
                "the value is empty, too long, or has a control character or outer spaces",
                hint,
            ));
        }
        self.to_the_end(async move |control| {
            let (_turn, updated_at) = (control.sealing.lock().await, crate::time_now());
            let old = control.store.secret(caller.project.clone(), name.clone()).await?;
            let is_sound = |old: &SecretRecord| {
                control.vault.open_stored(&context(&caller.project, &name, &old.binding), &old.sealed).is_some()
            };
            let (old_binding, notes) = old.filter(is_sound).map(|old| (old.binding, old.notes)).unzip();
            let (binding, notes) =
                (bind(old_binding)?, notes.unwrap_or(SecretNotes { created_at: updated_at, ..Default::default() }));
            let notes = SecretNotes { version: notes.version + 1, labels: labels.unwrap_or(notes.labels), ..notes };
            let sealed = control.vault.seal(&context(&caller.project, &name, &binding), value.as_bytes())?;
            let operation = control
                .begin(
                    Operation::new(&caller, "set_secret", &name)?.with(serde_json::json!({ "hosts": binding.hosts })),
                )
                .await?;
            let record = SecretRecord { name, binding, sealed, updated_at, notes };
            let stored = control.store.set_secret(caller.project.clone(), record.clone()).await;
            control.known_secrets.forget(&caller.project);
            let _ = control.tell_others(crate::cluster::Errand::ForgetSecrets(caller.project.clone())).await;
            control.conclude(operation, stored).await?;
            control.store.flush().await.map(|()| record)
        })
        .await
    }

    pub async fn list_secrets(&self, caller: Caller, at: InProject) -> Result<Page<Secret>> {
        Ok(Page {
            items: self.store.secrets(caller.within(at)?.project).await?.into_iter().map(view).collect(),
            next: None,
        })
    }

    /// From then on its placeholder is sent as it is.
    pub async fn delete_secret(&self, caller: Caller, at: InProject, name: Name) -> Result<()> {
        let caller = caller.within(at)?;
        caller.require(caller.may_set_secrets, "remove secrets", "--allow-set-secrets")?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "delete_secret", &name)?).await?;
            let deleted = control.store.delete_secret(caller.project, name.clone()).await;
            control
                .conclude(operation, deleted.and_then(|was| was.then_some(()).ok_or_else(|| not_found(&name))))
                .await?;
            control.store.flush().await
        })
        .await
    }

    pub(crate) async fn reseal_secrets(&self) -> Result<()> {
        for (project, secret) in self.store.all_secrets().await? {
            if let Some(sealed) =
                self.vault.reseal(&context(&project, &secret.name, &secret.binding), &secret.sealed)?
            {
                self.store.reseal_secret(project, secret, sealed).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn binding(&self, project: &Name, name: &Name) -> Result<Binding> {
        Ok(self.store.secret(project.clone(), name.clone()).await?.ok_or_else(|| not_found(name))?.binding)
    }

    pub(crate) fn unseal(
        &self,
        project: &Name,
        SecretRecord { name, binding, sealed, .. }: &SecretRecord,
    ) -> Option<String> {
        String::from_utf8(self.vault.open_stored(&context(project, name, binding), sealed)?).ok()
    }

    pub(crate) async fn credential(&self, project: &Name, name: &Name) -> Result<Option<Credential>> {
        let Some(record) = self.store.secret(project.clone(), name.clone()).await? else { return Ok(None) };
        let (value, SecretRecord { name, binding, .. }) = (self.unseal(project, &record), record);
        let value = value.ok_or_else(|| {
            let message =
                format!("the secret `{name}` was changed in the store, or sealed with another key; set it again");
            Error::new(Code::Internal, message, "or restore the server's sealing key")
        })?;
        Ok(Some(Credential { placeholder: placeholder(&name), name, binding, value }))
    }

    /// The variables that hold the placeholders of the secrets that a sandbox may use.
    pub(crate) async fn placeholders(&self, record: &SandboxRecord) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for name in record.settings.grant.secrets() {
            let secret = self.store.secret(record.project.clone(), name.clone()).await?;
            variables
                .extend(secret.and_then(|secret| secret.binding.env).map(|variable| (variable, placeholder(name))));
        }
        Ok(variables)
    }
}

fn binding(SetSecret { hosts, env, header, query, .. }: SetSecret, old: Option<Binding>) -> Result<Binding> {
    if let Some(old) = old.filter(|_| hosts.is_empty() && [&env, &header, &query].iter().all(|it| it.is_none())) {
        return Ok(old);
    }
    let targets = hosts.iter().map(|host| Target::parse(host)).collect::<Result<Vec<_>>>()?;
    let is_word = |text: &str, more: &str| {
        (1..=128).contains(&text.len()) && text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it))
    };
    let (message, hint) = if !(1..=MAX_HOSTS).contains(&targets.len()) || !targets.iter().all(Target::is_specific) {
        (
            "a secret is bound to 1 to 32 hosts, and not to `*`, a top-level domain or a block",
            "give --host api.example.com",
        )
    } else if env.as_ref().is_some_and(|name| !is_word(name, "_") || name.starts_with(|it: char| it.is_ascii_digit())) {
        ("`env` cannot name a variable", "give only the name, such as API_TOKEN")
    } else if header.is_some() && query.is_some() {
        ("a secret goes in one field", "give `header` or `query`")
    } else if header
        .as_ref()
        .is_some_and(|it| !is_word(it, "-_") || RESERVED_HEADERS.contains(&&*it.to_ascii_lowercase()))
    {
        ("`header` does not name a header that can carry a secret", "give only the name, such as X-Api-Key")
    } else if query.as_ref().is_some_and(|name| !is_word(name, "-_.[]$")) {
        ("`query` cannot name a parameter", "give only the name, such as api_key")
    } else {
        let header = header.or_else(|| query.is_none().then(|| "Authorization".into()));
        return Ok(Binding { hosts: targets.iter().map(Target::to_string).collect(), env, header, query });
    };
    Err(Error::invalid(message, hint))
}
