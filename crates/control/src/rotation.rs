//! Replaces the server's own keys while it serves. A crash at any step leaves the old key or the new, and loses nothing.

use sha2::{Digest, Sha256};
use stockade_api::{Result, ServerKey};

use crate::operation::Operation;
use crate::vault::{Key, Vault};
use crate::{Caller, Control};

/// Starts the name under which the store has former encryption keys, sealed with the one that replaced them.
const FORMER_KEYS: &str = "former encryption keys";

/// Where the encryption key and the signing key are kept.
pub trait KeyFiles: Send + Sync {
    /// The one that is to replace `current`.
    fn next(&self, kind: ServerKey, current: &Key) -> Result<Key>;

    /// The next server starts with it, once this returns.
    fn keep(&self, kind: ServerKey, key: &Key) -> Result<()>;

    /// The server's own files, by name. Its other keys are sealed.
    fn for_backup(&self, vault: &Vault, encryption_key: Option<&Key>) -> Result<Vec<(String, Vec<u8>)>>;
}

pub fn former_keys_name(key: &Key) -> String {
    format!("{FORMER_KEYS} {:.16x}", Sha256::digest(key))
}

/// Nothing unless a rotation has brought this key in.
pub async fn former_keys(store: &stockade_store::Store, key: &Key) -> Result<Option<Vec<Key>>> {
    let sealed = store.server_key(former_keys_name(key)).await?;
    Ok(sealed.and_then(|sealed| Vault::new(key).open(FORMER_KEYS, &sealed)).map(|all| all.as_chunks().0.into()))
}

impl Control {
    pub async fn rotate_server_key(&self, caller: Caller, kind: ServerKey) -> Result<()> {
        caller.require_admin("manages keys")?;
        self.to_the_end(async move |control| {
            let turn = control.rotating.lock().await;
            let operation = control.begin(Operation::new(&caller, "rotate_server_key", kind)?).await?;
            let rotated = match kind {
                ServerKey::Encryption => control.rotate_encryption_key().await,
                ServerKey::Ca | ServerKey::Signing if control.cluster.is_some() => {
                    control.replace_shared_key(kind).await
                }
                ServerKey::Ca => {
                    async {
                        control
                            .trust(stockade_worker::Authority::generate().map_err(stockade_api::Error::internal)?)
                            .await
                    }
                    .await
                }
                ServerKey::Signing => control.rotate_signing_key().await,
                ServerKey::Identity => control.rotate_identity_key().await,
            };
            drop(turn);
            let spread = async {
                rotated?;
                control.read_keys().await?;
                control.tell_others(crate::cluster::Errand::ReadKeys).await
            };
            control.conclude(operation, spread.await).await
        })
        .await
    }

    pub(crate) async fn trust(&self, authority_pem: String) -> Result<()> {
        let _pools = self.naming.lock().await;
        self.worker.rotate_authority(authority_pem).await
    }

    async fn rotate_encryption_key(&self) -> Result<()> {
        let (_turn, (old, mut former)) = (self.sealing.lock().await, self.vault.keys());
        let new = self.settings.key_files.next(ServerKey::Encryption, &old)?;
        self.require_everywhere(&new).await?;
        former.push(old);
        let sealed = Vault::new(&new).seal(FORMER_KEYS, former.as_flattened())?;
        self.store.set_server_key(former_keys_name(&new), sealed).await?;
        self.store.flush().await?;
        self.settings.key_files.keep(ServerKey::Encryption, &new)?;
        self.vault.set_keys(new, former);
        // No worker may meet what is sealed anew before it has the key.
        self.tell_others(crate::cluster::Errand::ReadKeys).await?;
        self.reseal().await
    }

    /// A request that was in hand during a rotation may have stored something under the old key, so that is given up
    /// only here, before any request.
    pub(crate) async fn forget_former_keys(&self) -> Result<()> {
        let (key, _) = self.vault.keys();
        let Some(former) = former_keys(&self.store, &key).await? else { return Ok(()) };
        self.vault.set_keys(key, former);
        // There is no moment at which no worker has a request in hand.
        if self.cluster.is_some() {
            return Ok(());
        }
        self.reseal().await?;
        self.vault.set_keys(key, Vec::new());
        self.store.delete_server_keys(FORMER_KEYS).await
    }

    async fn reseal(&self) -> Result<()> {
        self.reseal_secrets().await?;
        self.reseal_identity_keys().await?;
        self.reseal_headers().await?;
        self.reseal_shared_keys().await?;
        self.store.flush().await
    }
}
