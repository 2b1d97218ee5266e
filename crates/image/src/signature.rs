//! Cosign's signatures of an image's digest, as made with a key. No transparency log is consulted.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use base64_simd::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Digest;

const STATEMENT: &str = "application/vnd.in-toto+json";
/// Any other predicate is an attestation, which may as well say that the image is bad.
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
static ALGORITHMS: [&(dyn VerificationAlgorithm + Sync); 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    payload: String,
    /// It came in a DSSE envelope, whose signature also covers the payload's type.
    is_statement: bool,
    /// In base64.
    signature: String,
}

impl Signature {
    pub(crate) fn simple(payload: Vec<u8>, signature: &str) -> Option<Self> {
        let payload = String::from_utf8(payload).ok().filter(|_| signature.len() <= 4096)?;
        Some(Self { payload, is_statement: false, signature: signature.into() })
    }

    pub(crate) fn bundled(bundle: &[u8]) -> Option<Self> {
        let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
        let payload = STANDARD.decode_to_vec(envelope["payload"].as_str()?).ok()?;
        Some(Self { is_statement: true, ..Self::simple(payload, envelope["signatures"][0]["sig"].as_str()?)? })
    }

    /// `key` is a `SubjectPublicKeyInfo` in DER.
    pub fn is_of(&self, digest: &Digest, key: &[u8]) -> bool {
        let (Self { payload, is_statement, signature }, digits) = (self, digest.digits());
        let (Ok(claim), Ok(signature)) = (serde_json::from_str::<Value>(payload), STANDARD.decode_to_vec(signature))
        else {
            return false;
        };
        let (is_about_it, signed) = match is_statement {
            true => (
                claim["predicateType"] == PREDICATE && claim["subject"][0]["digest"]["sha256"] == digits,
                format!("DSSEv1 {} {STATEMENT} {} {payload}", STATEMENT.len(), payload.len()),
            ),
            false => (
                claim["critical"]["type"] == "cosign container image signature"
                    && claim["critical"]["image"]["docker-manifest-digest"] == digest.to_string(),
                payload.clone(),
            ),
        };
        is_about_it
            && ALGORITHMS
                .iter()
                .any(|it| UnparsedPublicKey::new(*it, key).verify(signed.as_bytes(), &signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // As cosign 2.5.0 and 3.0.4 wrote them, for one image and one key.
    const KEY: &str = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEMOg2xxd+03cbCwlZhFfXYOSNPhhgxocRP10suX3aTG3znOhZzGlkZrfdR5lvyscdd6BwkNWiXEiU1YQn06mAPg==";
    const DIGEST: &str = "sha256:e3026b47850c344a392a307e73351a93c1a83eb20cf347f116c566184961427d";
    const PAYLOAD: &str = r#"{"critical":{"identity":{"docker-reference":"127.0.0.1:5000/v2"},"image":{"docker-manifest-digest":"sha256:e3026b47850c344a392a307e73351a93c1a83eb20cf347f116c566184961427d"},"type":"cosign container image signature"},"optional":null}"#;
    const SIGNATURE: &str =
        "MEQCIDQmHxAK7BjZyzIsAyz/KbkDP2YDaHRLMbBMl1f1x5v3AiBEDxHvzlpfXAnqmwNnyvMyO/J4Ip0Oh2qEMyFsT2Uu+g==";
    const BUNDLE: &str = r#"{"mediaType":"application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial":{"publicKey":{"hint":"MGbzPcsmKn3DsnkQSFXKuXHeJiFWwgnzUTYUc88beMk="}}, "dsseEnvelope":{"payload":"eyJfdHlwZSI6Imh0dHBzOi8vaW4tdG90by5pby9TdGF0ZW1lbnQvdjEiLCAic3ViamVjdCI6W3siZGlnZXN0Ijp7InNoYTI1NiI6ImUzMDI2YjQ3ODUwYzM0NGEzOTJhMzA3ZTczMzUxYTkzYzFhODNlYjIwY2YzNDdmMTE2YzU2NjE4NDk2MTQyN2QifSwgImFubm90YXRpb25zIjp7fX1dLCAicHJlZGljYXRlVHlwZSI6Imh0dHBzOi8vc2lnc3RvcmUuZGV2L2Nvc2lnbi9zaWduL3YxIn0=", "payloadType":"application/vnd.in-toto+json", "signatures":[{"sig":"MEQCIHcPLAJ/FF9J+xU8gCQY1RR68lOet2DF9q1B2BI3PIvIAiAd+zqgH40MzaBy9XFQwbzS+jSaqvwJtRp0WIA0sTBFpw=="}]}}"#;

    #[test]
    fn cosigns_own_signatures_hold_for_their_digest_and_key_until_a_bit_changes() {
        let (key, digest) = (STANDARD.decode_to_vec(KEY).unwrap(), DIGEST.parse().unwrap());
        let mut rng = fastrand::Rng::with_seed(1);
        for good in
            [Signature::simple(PAYLOAD.into(), SIGNATURE).unwrap(), Signature::bundled(BUNDLE.as_bytes()).unwrap()]
        {
            assert!(good.is_of(&digest, &key) && !good.is_of(&Digest::of("other"), &key));
            assert!(!Signature { is_statement: !good.is_statement, ..good.clone() }.is_of(&digest, &key));
            for _ in 0..200 {
                let (mut payload, mut other_key) = (good.payload.clone().into_bytes(), key.clone());
                payload[rng.usize(..good.payload.len())] ^= 1 << rng.u8(..7);
                other_key[rng.usize(27..key.len())] ^= 1 << rng.u8(..8);
                let changed = Signature { payload: String::from_utf8(payload).unwrap(), ..good.clone() };
                assert!(!changed.is_of(&digest, &key) && !good.is_of(&digest, &other_key));
            }
        }
    }
}
