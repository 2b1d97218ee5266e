//! The size and SHA-256 of a stream.

use aws_lc_rs::digest::{Context, SHA256};
use serde_json::{Value, json};

/// This library's SHA-256 is the faster on long input where the CPU has no instructions for it.
#[derive(Clone)]
pub struct Fingerprint(Context, u64);

impl Default for Fingerprint {
    fn default() -> Self {
        Self(Context::new(&SHA256), 0)
    }
}

impl Fingerprint {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
        self.1 += bytes.len() as u64;
    }

    pub fn bytes(&self) -> u64 {
        self.1
    }

    pub fn sha256(&self) -> String {
        hex::encode(self.0.clone().finish())
    }

    pub fn to_json(&self) -> Value {
        json!({ "bytes": self.1, "sha256": self.sha256() })
    }
}

/// Of bytes that are all at hand.
pub fn fingerprint(bytes: &[u8]) -> Value {
    let mut whole = Fingerprint::default();
    whole.add(bytes);
    whole.to_json()
}
