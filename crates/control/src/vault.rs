//! Encrypts what the store must not hold in the clear, with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use stockade_api::{Error, Result};

const VERSION: &str = "1";

pub struct Vault(RandomizedNonceKey);

impl Vault {
    pub fn new(key: &[u8; 32]) -> Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key).map(Self).map_err(Error::internal)
    }

    /// Gives `VERSION.NONCE.CIPHERTEXT`, in hex. It opens only with the same `context`.
    pub fn seal(&self, context: &str, plain: &[u8]) -> Result<String> {
        let mut bytes = plain.to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::from(context), &mut bytes).map_err(Error::internal)?;
        Ok(format!("{VERSION}.{}.{}", hex::encode(nonce.as_ref()), hex::encode(bytes)))
    }

    pub fn open(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        let (nonce, bytes) = sealed.strip_prefix(VERSION)?.strip_prefix('.')?.split_once('.')?;
        let nonce = Nonce::try_assume_unique_for_key(&hex::decode(nonce).ok()?).ok()?;
        self.0.open_in_place(nonce, Aad::from(context), &mut hex::decode(bytes).ok()?).ok().map(|plain| plain.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_context() {
        let [vault, other] = [1, 2].map(|byte| Vault::new(&[byte; 32]).unwrap());
        let sealed = vault.seal("a", b"value").unwrap();
        assert_ne!(sealed, vault.seal("a", b"value").unwrap());
        assert_eq!(
            [vault.open("a", &sealed), vault.open("b", &sealed), other.open("a", &sealed)],
            [Some(b"value".to_vec()), None, None]
        );
        assert!((0..sealed.len()).all(|length| vault.open("a", &sealed[..length]).is_none()));
    }
}
