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

fn former_keys_name(key: &Key) -> String {
    format!("{FORMER_KEYS} {:.16x}", Sha256::digest(key))
}

impl Control {
    pub async fn rotate_server_key(&self, caller: Caller, kind: ServerKey) -> Result<()> {
        caller.require_admin("manages keys")?;
        self.to_the_end(async move |control| {
            let _turn = control.rotating.lock().await;
            let operation = control.begin(Operation::new(&caller, "rotate_server_key", kind)?).await?;
            let rotated = match kind {
                ServerKey::Encryption => control.rotate_encryption_key().await,
                ServerKey::Ca => {
                    let _pools = control.naming.lock().await;
                    control.worker.rotate_authority().await
                }
                ServerKey::Signing => control.rotate_signing_key().await,
                ServerKey::Identity => control.rotate_identity_key().await,
            };
            control.conclude(operation, rotated).await
        })
        .await
    }

    async fn rotate_encryption_key(&self) -> Result<()> {
        let (_turn, (old, mut former)) = (self.sealing.lock().await, self.vault.keys());
        let new = self.settings.key_files.next(ServerKey::Encryption, &old)?;
        former.push(old);
        let sealed = Vault::new(&new).seal(FORMER_KEYS, former.as_flattened())?;
        self.store.set_server_key(former_keys_name(&new), sealed).await?;
        self.store.flush().await?;
        self.settings.key_files.keep(ServerKey::Encryption, &new)?;
        self.vault.set_keys(new, former);
        self.reseal().await
    }

    /// A request that was in hand during a rotation may have stored something under the old key, so that is given up
    /// only here, before any request.
    pub(crate) async fn forget_former_keys(&self) -> Result<()> {
        let (key, _) = self.vault.keys();
        let sealed = self.store.server_key(former_keys_name(&key)).await?;
        let Some(former) = sealed.and_then(|sealed| self.vault.open(FORMER_KEYS, &sealed)) else { return Ok(()) };
        self.vault.set_keys(key, former.as_chunks().0.into());
        self.reseal().await?;
        self.vault.set_keys(key, Vec::new());
        self.store.delete_server_keys(FORMER_KEYS).await
    }

    async fn reseal(&self) -> Result<()> {
        self.reseal_secrets().await?;
        self.reseal_identity_keys().await?;
        self.reseal_headers().await?;
        self.store.flush().await
    }
}
