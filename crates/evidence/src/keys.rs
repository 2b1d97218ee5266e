//! Ed25519 keys. Whatever is signed is framed as DSSE has it, so a signature of one type passes for no other.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64_simd::STANDARD;
use sha2::{Digest, Sha256};
use stockade_api::{Error, Result};

/// What stands before the 32 bytes in a SubjectPublicKeyInfo (RFC 8410).
const KEY_INFO: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];
const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const END: &str = "-----END PUBLIC KEY-----";

pub struct Signer {
    pair: Ed25519KeyPair,
    public: PublicKeys,
}

/// The one that signs now, and then those that did before.
#[derive(Clone)]
pub struct PublicKeys(Vec<Vec<u8>>);

fn framed(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}

impl Signer {
    pub fn new(seed: &[u8; 32]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(Error::internal)?;
        Ok(Self { public: PublicKeys(vec![pair.public_key().as_ref().into()]), pair })
    }

    pub fn public(&self) -> &PublicKeys {
        &self.public
    }

    /// In base64.
    pub(crate) fn sign(&self, kind: &str, payload: &[u8]) -> String {
        STANDARD.encode_to_string(self.pair.sign(&framed(kind, payload)))
    }
}

fn id_of(key: &[u8]) -> String {
    hex::encode(&Sha256::digest(key)[..8])
}

impl PublicKeys {
    pub fn from_pem(text: &str) -> Option<Self> {
        let read = |block: &str| {
            let info = base64_simd::forgiving_decode_to_vec(block.split_once(END)?.0.as_bytes()).ok()?;
            info.strip_prefix(&KEY_INFO).filter(|key| key.len() == 32).map(Vec::from)
        };
        text.split(BEGIN).skip(1).map(read).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty()).map(Self)
    }

    pub fn to_pem(&self) -> String {
        let block =
            |key: &Vec<u8>| format!("{BEGIN}\n{}\n{END}\n", STANDARD.encode_to_string([&KEY_INFO[..], key].concat()));
        self.0.iter().map(block).collect()
    }

    pub fn followed_by(mut self, earlier: Option<Self>) -> Self {
        let earlier: Vec<_> = earlier.into_iter().flat_map(|it| it.0).filter(|key| !self.0.contains(key)).collect();
        self.0.extend(earlier);
        self
    }

    /// Of the first.
    pub fn id(&self) -> String {
        self.0.first().map(|key| id_of(key)).unwrap_or_default()
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.0.iter().any(|key| id_of(key) == id)
    }

    /// The id of the one that made the signature.
    pub(crate) fn signer_of(&self, kind: &str, payload: &[u8], signature: &[u8]) -> Option<String> {
        let (raw, signed) = (STANDARD.decode_to_vec(signature).ok()?, framed(kind, payload));
        self.0
            .iter()
            .find(|key| UnparsedPublicKey::new(&ED25519, key).verify(&signed, &raw).is_ok())
            .map(|key| id_of(key))
    }
}
