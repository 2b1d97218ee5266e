use sha2::{Digest, Sha256};
use stockade_api::{ApiKey, Code, Error, InProject, Key, Name, Result};
use stockade_policy::Policy;

use crate::Control;

/// Who is asking. It sees the sandboxes of its own project only.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) project: Name,
    pub(crate) actor: String,
    /// Of the secret that it has shown, unless that is the administrator's.
    pub(crate) key_hash: Option<String>,
    pub(crate) is_admin: bool,
    pub(crate) may_use_host: bool,
    pub(crate) may_approve: bool,
    pub(crate) may_set_secrets: bool,
    pub(crate) may_set_templates: bool,
    pub(crate) may_use_gpus: bool,
    /// Its command is a policy's own, to which command rules do not apply.
    pub(crate) is_policy: bool,
    /// As TOML, which most requests have no need to parse. The administrator has no ceiling.
    pub(crate) default_policy: String,
    pub(crate) ceiling: Option<String>,
    pub(crate) trace: Option<crate::trace::Trace>,
}

impl Caller {
    pub(crate) fn admin() -> Self {
        let nobody = Self::visitor(Name::default_project(), "admin");
        Self {
            is_admin: true,
            may_use_host: true,
            may_approve: true,
            may_set_secrets: true,
            may_set_templates: true,
            may_use_gpus: true,
            ceiling: None,
            ..nobody
        }
    }

    pub(crate) fn of_key(key: Key, hash: String) -> Self {
        Self {
            key_hash: Some(hash),
            project: key.project,
            actor: key.id,
            is_admin: false,
            may_use_host: key.allow_host_template,
            may_approve: key.allow_approve,
            may_set_secrets: key.allow_set_secrets,
            may_set_templates: key.allow_set_templates,
            may_use_gpus: key.allow_gpu,
            is_policy: false,
            default_policy: key.default_policy,
            ceiling: Some(key.ceiling),
            trace: None,
        }
    }

    /// The server itself, acting on a timer or a fault.
    pub(crate) fn system(project: Name) -> Self {
        Self::visitor(project, "system")
    }

    /// The server itself, making a built-in template.
    pub(crate) fn builder() -> Self {
        Self { actor: "system".into(), ..Self::admin() }
    }

    /// Whoever signs with the webhook's secret. It is good for answering only.
    pub(crate) fn webhook() -> Self {
        Self { actor: "webhook".into(), ..Self::admin() }
    }

    /// Someone who acts without a key, and may do nothing that takes a permission.
    pub(crate) fn visitor(project: Name, actor: &str) -> Self {
        let (is_admin, may_use_host, may_approve, may_set_secrets, may_set_templates, may_use_gpus, default_policy) =
            Default::default();
        let (actor, ceiling) = (actor.into(), Some(String::new()));
        Self {
            project,
            actor,
            key_hash: None,
            is_admin,
            may_use_host,
            may_approve,
            may_set_secrets,
            may_set_templates,
            may_use_gpus,
            is_policy: false,
            default_policy,
            ceiling,
            trace: None,
        }
    }

    pub fn project(&self) -> &Name {
        &self.project
    }

    /// Tells one key from another.
    pub fn actor(&self) -> &str {
        &self.actor
    }

    pub(crate) fn default_policy(&self) -> Result<Policy> {
        self.default_policy.clone().try_into()
    }

    pub(crate) fn ceiling(&self) -> Result<Option<Policy>> {
        self.ceiling.clone().map(Policy::try_from).transpose()
    }

    pub(crate) fn oversees(&self, project: &Name) -> bool {
        self.is_admin || self.project == *project
    }

    /// The same caller, acting in the project that a request names.
    pub(crate) fn within(self, InProject { project }: InProject) -> Result<Self> {
        let Some(project) = project.filter(|project| *project != self.project) else { return Ok(self) };
        self.require_admin("acts in another project").map(|()| Self { project, ..self })
    }

    /// The project that a report is about. Nothing stands for all, which the administrator sees by default.
    pub(crate) fn sees(&self, project: Option<Name>) -> Result<Option<Name>> {
        match project {
            None if self.is_admin => Ok(None),
            project => self.clone().within(InProject { project }).map(|it| Some(it.project)),
        }
    }

    pub(crate) fn require(&self, is_granted: bool, act: &str, flag: &str) -> Result<()> {
        let hint = || format!("use the administrator's key, or one made with `stockade key create {flag}`");
        is_granted.then_some(()).ok_or_else(|| Error::new(Code::Forbidden, format!("this key may not {act}"), hint()))
    }

    pub(crate) fn require_host(&self) -> Result<()> {
        let hint = "ask the administrator for a key made with `stockade key create --allow-host-template`";
        self.may_use_host
            .then_some(())
            .ok_or_else(|| Error::new(Code::Forbidden, "this key was not granted the `host` template", hint))
    }

    pub(crate) fn require_admin(&self, acts: &str) -> Result<()> {
        let hint = "use the administrator's key, or the local socket on the server's host";
        self.is_admin
            .then_some(())
            .ok_or_else(|| Error::new(Code::Forbidden, format!("only the administrator {acts}"), hint))
    }
}

/// Keys are random, so a fast hash is as safe as a slow one. Comparing hashes tells nothing about a key by its timing.
pub(crate) fn hash(key: &ApiKey) -> String {
    hex::encode(Sha256::digest(key.digits()))
}

impl Control {
    /// `is_owner` says that the kernel vouches for the peer as the server's own user, who then needs no key.
    pub async fn authenticate(&self, key: Option<&str>, is_owner: bool) -> Result<Caller> {
        let refuse = |message| {
            let hint = match is_owner {
                true => "the local server needs no key: unset STOCKADE_API_KEY, or set STOCKADE_URL too",
                false => "send `Authorization: Bearer KEY`, or set STOCKADE_API_KEY; `stockade key create` makes one",
            };
            Error::new(Code::Unauthenticated, message, hint)
        };
        let Some(key) = key else {
            return if is_owner { Ok(Caller::admin()) } else { Err(refuse("this request needs a key")) };
        };
        let hash = hash(&ApiKey::parse(key).ok_or_else(|| refuse("the key is not `stk_` and lowercase hex"))?);
        if self.admin_hash.as_ref() == Some(&hash) {
            return Ok(Caller::admin());
        }
        let key =
            self.store.key_by_hash(hash.clone()).await?.ok_or_else(|| refuse("this server does not know the key"))?;
        Ok(Caller::of_key(key, hash))
    }

    /// For a reply that has no end of its own: whether the secret that asked for it is still good.
    pub(crate) async fn still_admits(&self, caller: &Caller) -> bool {
        let Some(hash) = caller.key_hash.clone() else { return true };
        self.store.key_by_hash(hash).await.is_ok_and(|key| key.is_some())
    }

    /// Whether anyone could authenticate over the network.
    pub async fn has_any_key(&self) -> Result<bool> {
        Ok(self.admin_hash.is_some() || !self.store.keys().await?.is_empty())
    }
}
