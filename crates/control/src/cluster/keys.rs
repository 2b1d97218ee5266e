//! The keys that all workers have. They are in the store, sealed with the encryption key, which each has as a file.

use stockade_api::{Code, Error, Result, ServerKey, random_hex};
use stockade_store::Store;
use stockade_worker::Authority;

use super::Errand;
use crate::rotation::{former_keys, former_keys_name};
use crate::vault::Key;
use crate::{Control, Vault};

const SIGNING: &str = "signing key";
const AUTHORITY: &str = "certificate authority";
const DEPOT: &str = "storage key";

pub struct SharedKeys {
    pub signing: Key,
    pub authority_pem: String,
    /// Seals what is in the cluster's storage.
    pub depot: Key,
}

fn another_key() -> Error {
    let hint = "give every worker the `sealing_key` that the cluster began with, or was last rotated to";
    Error::new(Code::InvalidRequest, "this is not the cluster's encryption key", hint)
}

fn key_of(digits: &str) -> Result<Key> {
    let mut key = Key::default();
    hex::decode_to_slice(digits, &mut key).map(|()| key).map_err(Error::internal)
}

fn new_text(name: &str) -> Result<String> {
    if name == AUTHORITY { Authority::generate().map_err(Error::internal) } else { random_hex(32) }
}

impl SharedKeys {
    /// The first worker makes them.
    pub async fn open(store: &Store, encryption_key: &Key) -> Result<Self> {
        let vault = Vault::new(encryption_key);
        vault.set_keys(*encryption_key, former_keys(store, encryption_key).await?.unwrap_or_default());
        Self::read(store, &vault).await
    }

    pub fn new_depot_key() -> Result<Key> {
        key_of(&new_text(DEPOT)?)
    }

    async fn read(store: &Store, vault: &Vault) -> Result<Self> {
        let mut texts = Vec::new();
        for name in [SIGNING, AUTHORITY, DEPOT] {
            let sealed = match store.server_key(name).await? {
                Some(sealed) => sealed,
                None => store.add_server_key(name, vault.seal(name, new_text(name)?.as_bytes())?).await?,
            };
            texts.push(
                vault.open_stored(name, &sealed).and_then(|it| String::from_utf8(it).ok()).ok_or_else(another_key)?,
            );
        }
        Ok(Self { signing: key_of(&texts[0])?, depot: key_of(&texts[2])?, authority_pem: texts.swap_remove(1) })
    }

    pub(super) fn sealed(&self, vault: &Vault) -> Result<Vec<(&'static str, String)>> {
        let texts = [
            (SIGNING, hex::encode(self.signing)),
            (AUTHORITY, self.authority_pem.clone()),
            (DEPOT, hex::encode(self.depot)),
        ];
        texts.into_iter().map(|(name, text)| Ok((name, vault.seal(name, text.as_bytes())?))).collect()
    }
}

impl Control {
    /// Takes up whatever another worker has rotated.
    pub(crate) async fn read_keys(&self) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let (_turn, (current, former)) = (self.rotating.lock().await, self.vault.keys());
        if let Some(next) =
            self.settings.key_files.next(ServerKey::Encryption, &current).ok().filter(|it| !former.contains(it))
            && let Some(former) = former_keys(&self.store, &next).await?
        {
            self.vault.set_keys(next, former);
            // It waits for each sandbox's lock.
            let control = self.clone();
            tokio::spawn(async move { control.reseal_headers().await });
        }
        let keys = SharedKeys::read(&self.store, &self.vault).await?;
        self.sign_with(keys.signing).await?;
        *self.identity_key.lock().await = None;
        if keys.authority_pem != *cluster.authority_pem.lock() {
            self.trust(keys.authority_pem.clone()).await?;
            *cluster.authority_pem.lock() = keys.authority_pem;
        }
        Ok(())
    }

    /// The signing key or the certificate authority. Each worker takes it up when it next reads its keys.
    pub(crate) async fn replace_shared_key(&self, kind: ServerKey) -> Result<()> {
        let name = if kind == ServerKey::Ca { AUTHORITY } else { SIGNING };
        self.store.set_server_key(name, self.vault.seal(name, new_text(name)?.as_bytes())?).await
    }

    pub(crate) async fn reseal_shared_keys(&self) -> Result<()> {
        for name in [SIGNING, AUTHORITY, DEPOT] {
            if let Some(old) = self.store.server_key(name).await?
                && let Some(sealed) = self.vault.reseal(name, &old)?
            {
                self.store.reseal_server_key(name, old, sealed).await?;
            }
        }
        Ok(())
    }

    pub(super) fn has_next_key(&self, name: &str) -> bool {
        self.settings
            .key_files
            .next(ServerKey::Encryption, &self.vault.keys().0)
            .is_ok_and(|key| former_keys_name(&key) == name)
    }

    /// Kubernetes brings a changed secret to each pod in its own time.
    pub(crate) async fn require_everywhere(&self, next: &Key) -> Result<()> {
        for (worker, has_it) in self.ask_others::<bool>(Errand::HasKey(former_keys_name(next))).await {
            if !has_it? {
                return Err(Error::new(
                    Code::Conflict,
                    format!("worker {worker} does not have the new key's file yet"),
                    "rotate again in a minute",
                ));
            }
        }
        Ok(())
    }
}
