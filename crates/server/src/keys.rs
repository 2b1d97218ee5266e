//! The keys that a server makes for itself, on its first start.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stockade_api::{Error, Result, ServerKey, random_hex};
use stockade_control::{KeyFiles, Vault};
use stockade_worker::{AUTHORITY_FILE, Authority};

use crate::config::Config;

pub const SEALING_KEY: &str = "sealing.key";
const SIGNING_KEY: &str = "signing.key";
const CONFIG: &str = "config.toml";
/// A backup has the other keys under this ending, sealed.
const SEALED: &str = ".sealed";

type Key = [u8; 32];

/// The caller holds the data directory's lock, and the umask keeps the files private.
pub struct Keys {
    data_dir: PathBuf,
    /// Files that the operator names are never written here, so that a missing mount is noticed.
    named_sealing: Option<PathBuf>,
    named_signing: Option<PathBuf>,
}

impl Keys {
    pub fn new(data_dir: &Path, config: &Config) -> Self {
        let (named_sealing, named_signing) = (config.sealing_key.clone(), config.audit.signing_key.clone());
        Self { data_dir: data_dir.into(), named_sealing, named_signing }
    }

    /// It encrypts secrets.
    pub fn sealing(&self) -> Result<Key> {
        self.key(ServerKey::Encryption, None)
    }

    /// It signs the audit log and receipts.
    pub fn signing(&self, vault: &Vault) -> Result<Key> {
        self.key(ServerKey::Signing, Some(vault))
    }

    pub fn authority(&self, vault: &Vault) -> Result<Authority> {
        Authority::from_pem(&self.read_or_make(AUTHORITY_FILE, Some(vault), Authority::generate)?).map_err(|error| {
            let hint = "restore it, or remove it: sandboxes trust the new one from their next start";
            Error::invalid(format!("cannot use {}: {error}", self.data_dir.join(AUTHORITY_FILE).display()), hint)
        })
    }

    /// Its name in the data directory, and the file that the operator has named instead.
    fn place(&self, kind: ServerKey) -> (&'static str, Option<&Path>) {
        match kind {
            ServerKey::Encryption => (SEALING_KEY, self.named_sealing.as_deref()),
            _ => (SIGNING_KEY, self.named_signing.as_deref()),
        }
    }

    fn key(&self, kind: ServerKey, vault: Option<&Vault>) -> Result<Key> {
        match self.place(kind) {
            (_, Some(path)) => parse(kind, path, fs::read(path)),
            (name, None) => {
                let text = self.read_or_make(name, vault, || random_hex(32).map_err(io::Error::other))?;
                parse(kind, &self.data_dir.join(name), Ok(text))
            }
        }
    }

    fn read_or_make(
        &self,
        name: &str,
        vault: Option<&Vault>,
        make: impl FnOnce() -> io::Result<String>,
    ) -> Result<Vec<u8>> {
        let (path, sealed) = (self.data_dir.join(name), self.data_dir.join(name.to_owned() + SEALED));
        let first_time = || {
            let restored = vault.and_then(|vault| vault.open(name, &fs::read_to_string(&sealed).ok()?));
            if let Some(text) = restored {
                return write(&path, &text).and_then(|()| fs::remove_file(&sealed)).map(|()| text);
            }
            if sealed.exists() {
                tracing::warn!(
                    name,
                    "the backup's key does not open with this encryption key, so a new one takes its place"
                );
            }
            make().and_then(|text| write(&path, text.as_bytes()).map(|()| text.into_bytes()))
        };
        let read = fs::read(&path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { first_time() } else { Err(error) });
        read.map_err(|error| Error::data_io(&format!("keep {}", path.display()), &error))
    }
}

/// Whether it is the encryption key of the backup that has just been unpacked there.
pub fn opens_backup(data_dir: &Path, key: &Key) -> bool {
    let sealed = fs::read_to_string(data_dir.join(AUTHORITY_FILE.to_owned() + SEALED));
    sealed.is_ok_and(|sealed| Vault::new(key).open(AUTHORITY_FILE, &sealed).is_some())
}

pub fn parse(kind: ServerKey, path: &Path, text: io::Result<Vec<u8>>) -> Result<Key> {
    let unusable = |why: &dyn std::fmt::Display| {
        let (what, then) =
            if kind == ServerKey::Encryption { ("sealing", " and set the secrets again") } else { ("signing", "") };
        let hint = format!("restore it, or write a new one with `openssl rand -hex 32`{then}");
        Error::invalid(format!("cannot use {} as the {what} key: {why}", path.display()), hint)
    };
    let (text, mut key) = (text.map_err(|error| unusable(&error))?, [0; 32]);
    let digits = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
    hex::decode_to_slice(digits, &mut key).map(|()| key).map_err(|_| unusable(&"it is not 64 hex digits"))
}

pub fn write(path: &Path, text: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    File::create(&draft).and_then(|mut file| file.write_all(text).and(file.sync_all()))?;
    fs::rename(draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

impl KeyFiles for Keys {
    fn next(&self, kind: ServerKey, current: &Key) -> Result<Key> {
        let Some(path) = self.place(kind).1 else { return parse(kind, &self.data_dir, Ok(random_hex(32)?.into())) };
        Some(self.key(kind, None)?).filter(|new| new != current).ok_or_else(|| {
            let message = format!("the {kind} key is in {}, which the server does not write", path.display());
            Error::invalid(
                message,
                "keep a copy of it, put the output of `openssl rand -hex 32` there, and rotate again",
            )
        })
    }

    fn keep(&self, kind: ServerKey, key: &Key) -> Result<()> {
        let (name, None) = self.place(kind) else { return Ok(()) };
        write(&self.data_dir.join(name), hex::encode(key).as_bytes())
            .map_err(|error| Error::data_io("keep the new key", &error))
    }

    fn for_backup(&self, vault: &Vault, encryption_key: Option<&Key>) -> Result<Vec<(String, Vec<u8>)>> {
        let read = |name: &str| match fs::read(self.data_dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).map_err(|error| Error::data_io(&format!("read {name}"), &error)),
        };
        let mut files = Vec::from_iter(read(CONFIG)?.map(|text| (CONFIG.into(), text)));
        for name in [SIGNING_KEY, AUTHORITY_FILE] {
            let sealed = read(name)?.map(|text| vault.seal(name, &text)).transpose()?;
            files.extend(sealed.map(|sealed| (name.to_owned() + SEALED, sealed.into())));
        }
        files.extend(encryption_key.map(|key| (SEALING_KEY.into(), hex::encode(key).into())));
        Ok(files)
    }
}
