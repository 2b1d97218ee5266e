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
    public: PublicKey,
}

#[derive(Clone)]
pub struct PublicKey(Vec<u8>);

fn framed(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}

impl Signer {
    pub fn new(seed: &[u8; 32]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).map_err(Error::internal)?;
        Ok(Self { public: PublicKey(pair.public_key().as_ref().into()), pair })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// In base64.
    pub(crate) fn sign(&self, kind: &str, payload: &[u8]) -> String {
        STANDARD.encode_to_string(self.pair.sign(&framed(kind, payload)))
    }
}

impl PublicKey {
    pub fn from_pem(text: &str) -> Option<Self> {
        let info =
            base64_simd::forgiving_decode_to_vec(text.split_once(BEGIN)?.1.split_once(END)?.0.as_bytes()).ok()?;
        info.strip_prefix(&KEY_INFO).filter(|key| key.len() == 32).map(|key| Self(key.into()))
    }

    pub fn to_pem(&self) -> String {
        format!("{BEGIN}\n{}\n{END}\n", STANDARD.encode_to_string([&KEY_INFO[..], &self.0].concat()))
    }

    pub fn id(&self) -> String {
        hex::encode(&Sha256::digest(&self.0)[..8])
    }

    pub(crate) fn has_signed(&self, kind: &str, payload: &[u8], signature: &[u8]) -> bool {
        let verify = |raw: Vec<u8>| UnparsedPublicKey::new(&ED25519, &self.0).verify(&framed(kind, payload), &raw);
        STANDARD.decode_to_vec(signature).is_ok_and(|raw| verify(raw).is_ok())
    }
}
