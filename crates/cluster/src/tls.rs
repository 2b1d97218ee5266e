//! Mutual TLS among a cluster's members. Each has a certificate from the cluster's own authority.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::{ResolvesClientCert, verify_server_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme, version};

/// A worker's certificate has this DNS name, and a gateway's must not.
const WORKER_NAME: &str = "worker.stockade";
/// A renewed certificate is taken up within this long.
const READ_EVERY: Duration = Duration::from_secs(60);

pub struct Identity {
    roots: Arc<RootCertStore>,
    own: Arc<OwnKey>,
}

#[derive(Debug)]
struct OwnKey {
    dir: PathBuf,
    read: Mutex<(Instant, Arc<CertifiedKey>)>,
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub(crate) fn worker_name() -> Result<ServerName<'static>> {
    WORKER_NAME.try_into().map_err(Error::internal)
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(
        format!("cannot use {}: {why}", path.display()),
        "it must be PEM, as Kubernetes has it in a TLS secret",
    )
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))?;
    if all.is_empty() { Err(unusable(path, "it has no certificate")) } else { Ok(all) }
}

pub(crate) fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?
        .into_iter()
        .try_for_each(|it| roots.add(it))
        .map(|()| roots)
        .map_err(|error| unusable(path, error))
}

fn read_key(dir: &Path) -> Result<Arc<CertifiedKey>> {
    let (chain, path) = (certificates(&dir.join("tls.crt"))?, dir.join("tls.key"));
    let key = PrivateKeyDer::from_pem_file(&path).map_err(|error| unusable(&path, error))?;
    CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(|error| unusable(&path, error))
}

impl Identity {
    /// `dir` has `ca.crt`, `tls.crt` and `tls.key`.
    pub fn load(dir: &Path, is_worker: bool) -> Result<Self> {
        let (roots, key) = (roots(&dir.join("ca.crt"))?.into(), read_key(dir)?);
        if Self::is_worker(&key.cert) != is_worker {
            let message = format!(
                "{} is not a {}'s certificate",
                dir.join("tls.crt").display(),
                if is_worker { "worker" } else { "gateway" }
            );
            return Err(Error::invalid(
                message,
                format!("a worker's has the DNS name {WORKER_NAME}, and a gateway's does not"),
            ));
        }
        Ok(Self { roots, own: Arc::new(OwnKey { dir: dir.into(), read: Mutex::new((Instant::now(), key)) }) })
    }

    /// For a chain that has been verified.
    pub fn is_worker(chain: &[CertificateDer]) -> bool {
        let parsed = chain.first().and_then(|it| ParsedCertificate::try_from(it).ok());
        parsed.zip(worker_name().ok()).is_some_and(|(it, name)| verify_server_name(&it, &name).is_ok())
    }

    /// It takes only members.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let members = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider())
            .build()
            .map_err(Error::internal)?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&version::TLS13])
            .map_err(Error::internal)?;
        Ok(Arc::new(config.with_client_cert_verifier(members).with_cert_resolver(self.own.clone())).into())
    }

    pub(crate) fn client(&self) -> Result<ClientConfig> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&version::TLS13])
            .map_err(Error::internal)?;
        Ok(config.with_root_certificates(self.roots.clone()).with_client_cert_resolver(self.own.clone()))
    }
}

impl OwnKey {
    fn current(&self) -> Option<Arc<CertifiedKey>> {
        let (at, key) = &mut *self.read.lock();
        if at.elapsed() >= READ_EVERY {
            *at = Instant::now();
            match read_key(&self.dir) {
                Ok(new) => *key = new,
                Err(error) => tracing::warn!(%error, "cannot read the certificate again"),
            }
        }
        Some(key.clone())
    }
}

impl ResolvesServerCert for OwnKey {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.current()
    }
}

impl ResolvesClientCert for OwnKey {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.current()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
