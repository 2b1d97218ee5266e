//! A public key that templates must be signed by.

use std::{fmt, str};

use base64_simd::STANDARD;

const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const END: &str = "-----END PUBLIC KEY-----";

/// In DER.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signer(pub Vec<u8>);

impl str::FromStr for Signer {
    type Err = &'static str;

    /// The error never quotes it, since it may be a private key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let body = text.trim().strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix(END));
        let der = body.and_then(|body| STANDARD.decode_to_vec(body.split_whitespace().collect::<String>()).ok());
        let is_sequence = |der: &Vec<u8>| (44..=2048).contains(&der.len()) && der[0] == 0x30;
        der.filter(is_sequence).map(Self).ok_or("it is not a public key: paste all of cosign.pub, in triple quotes")
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BEGIN} {} {END}", STANDARD.encode_to_string(&self.0))
    }
}
