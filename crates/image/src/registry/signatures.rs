//! Fetches what cosign has stored beside an image: under a tag up to its version 2, and as referrers since.

use oci_client::Reference;
use stockade_api::{Code, Error, Result};

use super::{Failure, MEDIA_TYPES, Registries, Source, persistently};
use crate::documents::Manifest;
use crate::{Descriptor, Digest, Signature};

/// Of referrers, and of signatures.
const MOST: usize = 32;
const MAX_SIGNATURE: u64 = 64 * 1024;
const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";

impl Registries {
    /// None of them is verified.
    pub async fn signatures(&self, name: &str, digest: &Digest) -> Result<Vec<Signature>> {
        match self.ask(name, 0, |source| source.signatures(digest)).await {
            Err(error) if error.code == Code::UnknownTemplate => Ok(Vec::new()),
            result => result,
        }
    }
}

impl Source {
    /// To find none is an error, so that the next host is asked.
    async fn signatures(self, digest: &Digest) -> Result<Vec<Signature>> {
        persistently(|| self.log_in()).await?;
        let (registry, repository) = (self.reference.resolve_registry(), self.reference.repository());
        let tag = Reference::with_tag(registry.into(), repository.into(), format!("sha256-{}.sig", digest.digits()));
        let tagged = || async { Ok(self.client.pull_manifest_raw(&tag, &self.auth, &MEDIA_TYPES).await?.0) };
        let mut parts = match persistently(tagged).await {
            Err(error) if error.code == Code::UnknownTemplate => Vec::new(),
            json => layers(&json?),
        };
        let subject = self.reference.clone_with_digest(digest.to_string());
        let referrers = || async { self.client.pull_referrers(&subject, None).await.map_err(Failure::from) };
        // Registries that lack the route refuse it in many ways.
        let referrers = persistently(referrers).await.map(|index| index.manifests).unwrap_or_default();
        let referrers: Vec<Digest> = referrers.iter().filter_map(|it| it.digest.parse().ok()).take(MOST).collect();
        for referrer in referrers {
            parts.extend(layers(&persistently(|| self.manifest(Some(&referrer))).await?));
        }
        let mut found = Vec::new();
        for part in parts.drain(..parts.len().min(4 * MOST)) {
            match part.annotations.as_ref().and_then(|all| all.get(ANNOTATION)) {
                _ if part.size > MAX_SIGNATURE || found.len() >= MOST => {}
                Some(signature) => found.extend(Signature::simple(self.document(&part).await?, signature)),
                None if part.media_type.starts_with(BUNDLE) => {
                    found.extend(Signature::bundled(&self.document(&part).await?))
                }
                None => {}
            }
        }
        if found.is_empty() {
            Err(Error::new(Code::UnknownTemplate, "it has no signature", "sign it"))
        } else {
            Ok(found)
        }
    }
}

fn layers(manifest: &[u8]) -> Vec<Descriptor> {
    if let Ok(Manifest::Image { layers, .. }) = Manifest::parse(manifest) { layers } else { Vec::new() }
}
