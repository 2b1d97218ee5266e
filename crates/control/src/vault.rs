//! Encrypts what the store must not hold in the clear, with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use parking_lot::RwLock;
use stockade_api::{Error, Result};

const VERSION: &str = "1";

pub type Key = [u8; 32];

/// The key that seals, and then those that something in the store may still be sealed with.
pub struct Vault(RwLock<(Key, Vec<Key>)>);

fn open_with(key: &Key, context: &str, sealed: &str) -> Option<Vec<u8>> {
    let (nonce, bytes) = sealed.strip_prefix(VERSION)?.strip_prefix('.')?.split_once('.')?;
    let nonce = Nonce::try_assume_unique_for_key(&hex::decode(nonce).ok()?).ok()?;
    let key = RandomizedNonceKey::new(&AES_256_GCM, key).ok()?;
    key.open_in_place(nonce, Aad::from(context), &mut hex::decode(bytes).ok()?).ok().map(|plain| plain.to_vec())
}

impl Vault {
    pub fn new(key: &Key) -> Self {
        Self((*key, Vec::new()).into())
    }

    pub(crate) fn keys(&self) -> (Key, Vec<Key>) {
        self.0.read().clone()
    }

    pub(crate) fn set_keys(&self, current: Key, former: Vec<Key>) {
        *self.0.write() = (current, former);
    }

    /// Gives `VERSION.NONCE.CIPHERTEXT`, in hex. It opens only with the same `context`.
    pub fn seal(&self, context: &str, plain: &[u8]) -> Result<String> {
        let (key, mut bytes) = (RandomizedNonceKey::new(&AES_256_GCM, &self.0.read().0), plain.to_vec());
        let nonce = key
            .and_then(|key| key.seal_in_place_append_tag(Aad::from(context), &mut bytes))
            .map_err(Error::internal)?;
        Ok(format!("{VERSION}.{}.{}", hex::encode(nonce.as_ref()), hex::encode(bytes)))
    }

    /// For what a caller brings, which a former key must not be good for.
    pub fn open(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        open_with(&self.0.read().0, context, sealed)
    }

    pub(crate) fn open_stored(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        let (current, former) = &*self.0.read();
        [current].into_iter().chain(former).find_map(|key| open_with(key, context, sealed))
    }

    /// Nothing unless a former key has sealed it.
    pub(crate) fn reseal(&self, context: &str, sealed: &str) -> Result<Option<String>> {
        let plain = self.open(context, sealed).is_none().then(|| self.open_stored(context, sealed)).flatten();
        plain.map(|plain| self.seal(context, &plain)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_context() {
        let [vault, other] = [1, 2].map(|byte| Vault::new(&[byte; 32]));
        let sealed = vault.seal("a", b"value").unwrap();
        assert_ne!(sealed, vault.seal("a", b"value").unwrap());
        assert_eq!(
            [vault.open("a", &sealed), vault.open("b", &sealed), other.open("a", &sealed)],
            [Some(b"value".to_vec()), None, None]
        );
        assert!((0..sealed.len()).all(|length| vault.open("a", &sealed[..length]).is_none()));
    }
}
