//! The certificates that a sandbox trusts, and what makes programs with roots of their own use them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::tree::Tree;

/// Only the certificates that Stockade adds to the host's.
pub const ADDED_ROOTS: &str = "/etc/stockade/ca.pem";
/// All of them, on any distribution.
pub const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where Alpine, Fedora, Arch and SUSE have theirs.
pub const OTHER_BUNDLES: [&str; 7] = [
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Git and curl read the bundle unasked, and a variable for git would override a repository's `http.sslCAInfo`.
pub const VARIABLES: [(&str, &str); 4] = [
    // OpenSSL and so Python's ssl; also httpx, uv, cargo, Go and Ruby.
    ("SSL_CERT_FILE", BUNDLE),
    // Requests and pip.
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    // This loads roots at the first use of TLS. With NODE_EXTRA_CA_CERTS, Node 20 parses them all at every start.
    ("NODE_OPTIONS", "--use-openssl-ca"),
    ("DENO_CERT", ADDED_ROOTS),
];

pub fn host_roots() -> String {
    let usual = [BUNDLE].into_iter().chain(OTHER_BUNDLES).map(PathBuf::from);
    let host =
        env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter().chain(usual).find_map(|it| fs::read(it).ok());
    certificates(&String::from_utf8_lossy(&host.unwrap_or_default())).collect()
}

/// Adds to the layers `root` and `usr`.
pub fn fill(tree: &mut Tree, trusted_pem: &str) {
    let added: String = certificates(trusted_pem).collect();
    let bundle = host_roots() + &added;
    tree.file(format!("root{BUNDLE}"), 0o644, bundle.into());
    tree.file(format!("root{ADDED_ROOTS}"), 0o644, added.into());
    for path in OTHER_BUNDLES.into_iter().filter(|path| Path::new(path).exists()) {
        tree.link(format!("root{path}"), BUNDLE);
    }
    // Installing packages can run `update-ca-certificates`, which makes the bundle anew and includes this folder.
    let folders = ["/usr/local", "/usr/local/share", "/usr/local/share/ca-certificates"];
    if folders.iter().all(|path| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir())) {
        for (index, certificate) in certificates(trusted_pem).enumerate() {
            tree.file(format!("usr/local/share/ca-certificates/stockade-{index}.crt"), 0o644, certificate.into());
        }
    }
}

/// Nothing else is taken from a PEM file, which may also hold a private key.
pub fn certificates(pem: &str) -> impl Iterator<Item = String> {
    pem.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let (body, _) = rest.split_once("-----END ")?;
        matches!(label, "CERTIFICATE" | "TRUSTED CERTIFICATE")
            .then(|| format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", body.trim()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_taken_from_a_pem_file() {
        let block = |label: &str, body: &str| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
        let (first, last) = (block("CERTIFICATE", "AA\nBB"), block("CERTIFICATE", "CC"));
        let pem = format!("# name\n{first}-----BEGIN CERTIFICATE-----\n{}{}", block("PRIVATE KEY", "DD"), last.trim());
        assert_eq!(certificates(&pem).collect::<Vec<_>>(), [first, last]);
    }
}
