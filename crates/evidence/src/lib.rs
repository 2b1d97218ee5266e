//! The hash-chained log, receipts, and the verifier of both, which needs only a public key. Internal.

#![forbid(unsafe_code)]

mod chain;
mod digest;
mod keys;
mod log;
mod reader;
pub mod receipt;
mod redact;
mod verify;

pub use chain::{Chain, Head, record_seq};
pub use digest::{Fingerprint, fingerprint};
pub use keys::{PublicKeys, Signer};
pub use log::Log;
pub use reader::{Extent, Files, Reader, file_name};
pub use redact::{names_a_secret, redact};
pub use verify::{Verified, Verifier, verify};
