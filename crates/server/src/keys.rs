//! The keys that a server makes for itself, on its first start.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stockade_api::{Error, Result, random_hex};
use stockade_worker::Authority;

const SEALING_KEY: &str = "sealing.key";
const SIGNING_KEY: &str = "signing.key";
const AUTHORITY: &str = "egress-ca.pem";

/// It encrypts secrets.
pub fn sealing_key(data_dir: &Path, named: Option<&Path>) -> Result<[u8; 32]> {
    random_key(data_dir.join(SEALING_KEY), named, "sealing", "set the secrets again")
}

/// It signs the audit log and receipts.
pub fn signing_key(data_dir: &Path, named: Option<&Path>) -> Result<[u8; 32]> {
    random_key(data_dir.join(SIGNING_KEY), named, "signing", "move the files of `audit/` away")
}

/// One that the operator names is never made here, so that a missing mount is noticed.
fn random_key(own: PathBuf, named: Option<&Path>, what: &str, then: &str) -> Result<[u8; 32]> {
    let path = named.map_or(own, Into::into);
    let unusable = |why: &dyn std::fmt::Display| {
        let hint = format!("restore it, or write a new one with `openssl rand -hex 32` and {then}");
        Error::invalid(format!("cannot use {} as the {what} key: {why}", path.display()), hint)
    };
    let text = match named {
        Some(path) => fs::read(path).map_err(|error| unusable(&error))?,
        None => read_or_make(&path, || random_hex(32).map_err(io::Error::other))?,
    };
    let mut key = [0; 32];
    hex::decode_to_slice(text.trim_ascii(), &mut key).map(|()| key).map_err(|_| unusable(&"it is not 64 hex digits"))
}

pub fn authority(data_dir: &Path) -> Result<Authority> {
    let path = data_dir.join(AUTHORITY);
    Authority::from_pem(&read_or_make(&path, Authority::generate)?).map_err(|error| {
        let hint = "restore it, or remove it: sandboxes trust the new one from their next start";
        Error::invalid(format!("cannot use {}: {error}", path.display()), hint)
    })
}

/// The caller holds the data directory's lock, and the umask keeps the file private.
fn read_or_make(path: &Path, make: impl FnOnce() -> io::Result<String>) -> Result<Vec<u8>> {
    let write = || {
        let (text, draft) = (make()?, path.with_extension("draft"));
        File::create(&draft).and_then(|mut file| file.write_all(text.as_bytes()).and(file.sync_all()))?;
        fs::rename(draft, path)?;
        File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all()).map(|()| text.into_bytes())
    };
    let read =
        fs::read(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { write() } else { Err(error) });
    read.map_err(|error| Error::data_io(&format!("keep {}", path.display()), &error))
}
