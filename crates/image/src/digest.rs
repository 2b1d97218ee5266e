//! SHA-256 digests, by which images name their parts.

use std::io::{self, Read};
use std::{fmt, str};

use aws_lc_rs::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};

/// Checked when it is parsed, so its digits are safe in a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(digest(&SHA256, bytes.as_ref())))
    }

    pub fn from_digits(digits: &str) -> Option<Self> {
        (digits.len() == 64 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')))
            .then(|| Self(digits.into()))
    }

    pub fn digits(&self) -> &str {
        &self.0
    }
}

impl str::FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_prefix("sha256:")
            .and_then(Self::from_digits)
            .ok_or_else(|| format!("`{text:.80}` is not a SHA-256 digest"))
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// Takes the digest of what is read through it.
pub struct Hashing<R>(R, Context);

impl<R> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Context::new(&SHA256))
    }

    pub fn finish(self) -> Digest {
        Digest(hex::encode(self.1.finish()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

impl<R: Read> Hashing<R> {
    /// Reads the rest.
    pub fn drain(mut self) -> io::Result<Digest> {
        stockade_archive::copy(&mut self, &mut io::sink()).map(|_| self.finish())
    }
}
