//! The certificate authority by which the proxy ends a sandbox's TLS. Only sandboxes trust it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer};
use rcgen::{KeyPair, KeyUsagePurpose};
use stockade_policy::Host;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::NoServerSessionStorage;
use tokio_rustls::rustls::{ServerConfig, crypto};

const DAY: Duration = Duration::from_secs(24 * 3600);
const OWN_DAYS: u32 = 30 * 365;
const ISSUED_DAYS: u32 = 7;

pub struct Authority {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    /// For all the certificates that this process issues.
    site_key: KeyPair,
}

impl Authority {
    /// A new certificate and its key, in PEM.
    pub fn generate() -> io::Result<String> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        Ok(own_parameters()?.self_signed(&key).map_err(io::Error::other)?.pem() + &key.serialize_pem())
    }

    pub fn from_pem(pem: &[u8]) -> io::Result<Self> {
        let certificate = CertificateDer::from_pem_slice(pem).map_err(io::Error::other)?;
        let key = PrivateKeyDer::from_pem_slice(pem).map_err(io::Error::other)?;
        let issuer = Issuer::new(own_parameters()?, KeyPair::try_from(&key).map_err(io::Error::other)?);
        Ok(Self { certificate, issuer, site_key: KeyPair::generate().map_err(io::Error::other)? })
    }

    pub fn certificate_pem(&self) -> String {
        to_pem(&self.certificate)
    }

    /// For serving as `host`, by HTTP/2 or HTTP/1.1.
    pub fn server_config(&self, host: &Host) -> io::Result<ServerConfig> {
        let mut site = parameters(vec![host.to_string()], &format!("{:.64}", host.to_string()), ISSUED_DAYS)?;
        (site.is_ca, site.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        site.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        site.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = site.signed_by(&self.site_key, &self.issuer).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(self.site_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?.with_no_client_auth();
        let mut config = config.with_single_cert(vec![certificate.into()], key).map_err(io::Error::other)?;
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

/// The name must never change: it is how an issued certificate finds the stored one.
fn own_parameters() -> io::Result<CertificateParams> {
    let mut own = parameters(Vec::new(), "Stockade egress CA", OWN_DAYS)?;
    (own.is_ca, own.key_usages) = (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    Ok(own)
}

fn parameters(hosts: Vec<String>, name: &str, days: u32) -> io::Result<CertificateParams> {
    let (mut parameters, now) = (CertificateParams::new(hosts).map_err(io::Error::other)?, SystemTime::now());
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + days * DAY).into());
    parameters.serial_number = Some(getrandom::u64()?.into());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}

pub fn to_pem(certificate: &CertificateDer) -> String {
    let lines: String =
        certificate.chunks(48).map(|part| base64_simd::STANDARD.encode_to_string(part) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
