use std::str::FromStr;

/// What previews' host names end in.
#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    name: String,
    /// Given for a server behind a proxy: whether that speaks TLS, and its port.
    front: Option<(bool, Option<u16>)>,
}

impl Default for Domain {
    fn default() -> Self {
        Self { name: "localhost".into(), front: None }
    }
}

impl FromStr for Domain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let parse = || {
            let (name, front) = match lower.split_once("://") {
                None => (lower.as_str(), None),
                Some((scheme @ ("http" | "https"), rest)) => {
                    let rest = rest.trim_end_matches('/');
                    let (name, port) = rest.split_once(':').map_or((rest, None), |(name, port)| (name, Some(port)));
                    (name, Some((scheme == "https", port.map(str::parse).transpose().ok()?)))
                }
                Some(_) => return None,
            };
            let is_label =
                |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
            let is_name = name.split('.').all(is_label) && name.parse::<std::net::IpAddr>().is_err();
            is_name.then(|| Self { name: name.into(), front })
        };
        parse()
            .ok_or(format!("`{text}` is not a domain: write example.com, or https://example.com:8443 behind a proxy"))
    }
}

impl Domain {
    /// The port and the sandbox of a host `PORT-ID.DOMAIN`. Under `localhost` previews always work.
    pub fn label(&self, host: &str) -> Option<(String, String)> {
        let (label, domain) = host.split(':').next()?.trim_end_matches('.').split_once('.')?;
        let (port, sandbox) = label.split_once('-')?;
        let is_ours = [&self.name, "localhost"].iter().any(|name| domain.eq_ignore_ascii_case(name));
        let is_preview = is_ours && !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
        is_preview.then(|| (port.into(), sandbox.to_ascii_lowercase()))
    }

    /// Unknown, unless a proxy is in front.
    pub fn is_tls(&self) -> Option<bool> {
        self.front.map(|(is_tls, _)| is_tls)
    }

    /// `is_tls` and `port` are the server's own.
    pub fn origin(&self, label: &str, is_tls: bool, port: u16) -> String {
        let scheme = if self.is_tls().unwrap_or(is_tls) { "https" } else { "http" };
        format!("{scheme}://{label}.{}", self.authority(is_tls, port))
    }

    /// With the port, unless that is the usual one.
    pub fn authority(&self, is_tls: bool, port: u16) -> String {
        let (is_tls, port) = self.front.unwrap_or((is_tls, Some(port)));
        let port = port.filter(|port| *port != if is_tls { 443 } else { 80 });
        port.map_or(self.name.clone(), |port| format!("{}:{port}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_label_under_the_domain_is_a_preview() {
        let domain: Domain = "Example.test".parse().unwrap();
        for host in ["80-ab.example.test", "80-AB.Example.Test.:7700", "80-ab.localhost:1"] {
            assert_eq!(domain.label(host), Some(("80".into(), "ab".into())), "{host}");
        }
        for host in
            ["example.test", "my-api.example.test", "10-0-0-1.other.test", "80-ab.x.example.test", "[::1]:80", ""]
        {
            assert_eq!(domain.label(host), None, "{host}");
        }
    }

    #[test]
    fn a_proxy_in_front_sets_scheme_and_port() {
        let origin = |text: &str| text.parse::<Domain>().map(|domain| domain.origin("1-a", false, 7700)).ok();
        assert_eq!(origin("a.test").unwrap(), "http://1-a.a.test:7700");
        assert_eq!(origin("https://a.test/").unwrap(), "https://1-a.a.test");
        assert_eq!(origin("https://a.test:8443").unwrap(), "https://1-a.a.test:8443");
        for text in ["", "*.a.test", "a.test:80", "ftp://a.test", "https://a.test/x", "127.0.0.1"] {
            assert_eq!(origin(text), None, "{text}");
        }
    }
}
