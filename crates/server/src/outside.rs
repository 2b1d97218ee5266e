//! How the server is set up to reach other hosts.

use stockade_api::{Error, Result};
use stockade_worker::{ImageSettings, Outside, Proxies, Registries, is_package_variable, is_registry_variable};

use crate::Options;
use crate::config::{Config, Pin};

const VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir"];

/// Whether a variable tells the server of its proxy, its certificates, its package mirrors or its registry logins.
pub fn is_network_variable(name: &str) -> bool {
    VARIABLES.contains(&name.to_ascii_lowercase().as_str()) || is_package_variable(name) || is_registry_variable(name)
}

pub fn configure(config: &Config, options: &Options) -> Result<Outside> {
    let proxy = options.upstream_proxy.as_deref().or(config.upstream_proxy.as_deref());
    let (proxies, hint) =
        (Proxies::new(proxy, config.no_proxy.as_deref()), "write it as http://[USER:PASSWORD@]HOST:PORT");
    match (proxies.is_usable(), proxy) {
        (true, _) => {}
        (false, Some(_)) => return Err(Error::invalid("the upstream proxy is not an http:// URL", hint)),
        (false, None) => tracing::warn!(hint, "a proxy variable is not an http:// URL, so no connection will be made"),
    }
    let pins = options.resolve.iter().chain(&config.resolve).map(|Pin(name, address)| (name.clone(), *address));
    let mut outside = Outside::new(pins.collect(), proxies);
    for path in options.upstream_ca.iter().chain(&config.upstream_ca) {
        std::fs::read(path).and_then(|pem| outside.trust(&pem)).map_err(|error| {
            Error::invalid(format!("cannot trust {}: {error}", path.display()), "give a certificate authority, in PEM")
        })?;
    }
    Ok(outside)
}

/// A registry may be written as a URL, and `http://` then says that it speaks no TLS.
pub fn images(config: &Config, options: &Options, outside: &Outside) -> ImageSettings {
    let host = |text: &String| {
        text.trim().trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/').to_owned()
    };
    let images = &config.images;
    let plain = images.mirrors.values().flatten().filter(|mirror| mirror.trim().starts_with("http://"));
    let registries = Registries {
        mirrors: images
            .mirrors
            .iter()
            .map(|(registry, mirrors)| (host(registry), mirrors.iter().map(host).collect()))
            .collect(),
        plain_http: plain.chain(&images.plain_http).map(host).collect(),
        trusted: outside.trusted_pem(),
        proxy: options.upstream_proxy.clone().or(config.upstream_proxy.clone()),
        no_proxy: config.no_proxy.clone().or(["no_proxy", "NO_PROXY"].iter().find_map(|name| std::env::var(name).ok())),
    };
    ImageSettings { registries, max_bytes: images.max_bytes, max_entries: images.max_entries }
}
