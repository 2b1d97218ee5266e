use sha2::{Digest, Sha256};
use stockade_api::{ApiKey, Code, Error, Name, Result};

use crate::Control;

/// Who is asking. It sees the sandboxes of its own project only.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) project: Name,
    pub(crate) actor: String,
    pub(crate) is_admin: bool,
    pub(crate) may_use_host: bool,
}

impl Caller {
    fn admin() -> Self {
        Self { project: Name::default_project(), actor: "admin".into(), is_admin: true, may_use_host: true }
    }

    /// The server itself, acting on a timer or a fault.
    pub(crate) fn system(project: Name) -> Self {
        Self { project, actor: "system".into(), is_admin: false, may_use_host: false }
    }

    /// Someone who has reached a preview without a key.
    pub(crate) fn visitor(project: Name, actor: &str) -> Self {
        Self { actor: actor.into(), ..Self::system(project) }
    }

    pub(crate) fn require_admin(&self) -> Result<()> {
        if self.is_admin {
            return Ok(());
        }
        let hint = "use the administrator's key, or the local socket on the server's host";
        Err(Error::new(Code::Forbidden, "only the administrator manages keys", hint))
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
        let key = self.store.key_by_hash(hash).await?.ok_or_else(|| refuse("this server does not know the key"))?;
        Ok(Caller { project: key.project, actor: key.id, is_admin: false, may_use_host: key.allow_host_template })
    }

    /// Whether anyone could authenticate over the network.
    pub async fn has_any_key(&self) -> Result<bool> {
        Ok(self.admin_hash.is_some() || !self.store.keys().await?.is_empty())
    }
}
