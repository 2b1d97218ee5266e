//! OCI images: their documents, their archives, their registries, and what a layer does to a filesystem. Internal.
#![forbid(unsafe_code)]

mod archive;
mod compression;
mod digest;
mod documents;
pub mod inside;
mod registry;
mod signature;

pub use archive::{Archive, Contents, Part};
pub use compression::decompressed;
pub use digest::{Digest, Hashing};
pub use documents::{Config, Descriptor, Settings};
pub use registry::{Registries, Remote, is_registry_variable};
pub use signature::Signature;
use stockade_api::{Code, Error};

/// Where an image has no `PATH` of its own.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What is wrong with an image, in words that may quote it.
pub fn bad_image(why: impl std::fmt::Display) -> Error {
    let why: String = why.to_string().chars().take(500).map(|it| if it.is_control() { ' ' } else { it }).collect();
    Error::new(Code::InvalidImage, format!("the image cannot be used: {why}"), "build, save or push it again")
}
