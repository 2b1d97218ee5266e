//! Replaces the certificate authority by which TLS is inspected.
//!
//! A sandbox trusts the one that it started with. So each that runs gets a link to the old file, which is thereby kept
//! for just as long as it is needed.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use stockade_api::{Error, Result};
use stockade_egress::Authority;

use super::LocalWorker;
use crate::{Worker, blocking};

/// In the data directory, and in the folder of a sandbox that has an earlier one.
pub const AUTHORITY_FILE: &str = "egress-ca.pem";

pub(super) fn pinned(dir: &Path) -> Option<Authority> {
    Authority::from_pem(&fs::read(dir.join(AUTHORITY_FILE)).ok()?).ok()
}

pub(super) fn unpin(dir: &Path) -> Result<()> {
    unless(io::ErrorKind::NotFound, fs::remove_file(dir.join(AUTHORITY_FILE)))
        .map_err(|error| Error::data_io("remove the sandbox's old certificate authority", &error))
}

fn unless(harmless: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

impl LocalWorker {
    pub(super) async fn replace_authority(&self, pem: String) -> Result<()> {
        let _turn = self.trust_turn.write().await;
        let sandboxes: Vec<_> = self.sandboxes.lock().values().cloned().collect();
        let data_dir = self.factory.data_dir.clone();
        let replace = move || {
            let file = data_dir.join(AUTHORITY_FILE);
            for sandbox in sandboxes.iter().filter(|it| it.instance.link().is_some()) {
                let linked = fs::hard_link(&file, sandbox.instance.dir.join(AUTHORITY_FILE));
                if sandbox.instance.exists() {
                    unless(io::ErrorKind::AlreadyExists, linked)?;
                }
            }
            let (new, mut draft) = (Authority::from_pem(pem.as_bytes())?, tempfile::NamedTempFile::new_in(&data_dir)?);
            draft.write_all(pem.as_bytes()).and_then(|()| draft.as_file().sync_all())?;
            draft.persist(file)?;
            io::Result::Ok((new, fs::File::open(data_dir).and_then(|folder| folder.sync_all())))
        };
        let failed = |error| Error::data_io("replace the certificate authority", &error);
        let (new, flushed) = blocking(replace).await?.map_err(failed)?;
        let trusted = new.certificate_pem() + &self.outside.trusted_pem();
        self.factory.template.trust(trusted.clone());
        self.images.trust(trusted);
        *self.authority.lock() = Arc::new(new);

        let warm = self.warm.lock().iter().map(|(warm, _)| warm.clone()).collect();
        tokio::join!(self.pool.renew(), self.gvisor_pool.0.renew(), self.keep_warm(Vec::new()));
        self.keep_warm(warm).await;
        flushed.map_err(failed)
    }
}
