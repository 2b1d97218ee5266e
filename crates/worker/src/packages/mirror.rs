//! A URL from a package tool's settings, rid of its credentials.

use std::collections::BTreeSet;
use std::fmt;

use stockade_api::{Code, Error, Result};
use stockade_policy::Host;

/// Shown as its scheme, host, port and path. Its user, password, query and fragment are not kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    scheme: &'static str,
    host: Host,
    port: Option<u16>,
    path: String,
}

impl Mirror {
    /// `None` for what is not HTTP, such as a folder.
    pub fn parse(group: &str, url: &str) -> Result<Option<Self>> {
        let (scheme, rest) = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => ("https", rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => ("http", rest),
            _ => return Ok(None),
        };
        let mirror = Self::split(scheme, rest).ok_or_else(|| {
            let message = format!("a URL in the server's {group} settings is malformed, or unclear about its host");
            unusable(message, "percent-encode the special characters in its password and path, such as `@` as %40")
        })?;
        let is_loopback = match &mirror.host {
            Host::Name(name) => name.rsplit('.').next() == Some("localhost"),
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
        };
        if is_loopback {
            return Err(unusable(
                format!("the server's {group} uses {}, which in a sandbox is its own loopback", mirror.origin()),
                "give the mirror a name in those settings, and pin it with `stockade serve --resolve NAME=127.0.0.1`",
            ));
        }
        Ok(Some(mirror))
    }

    /// Those of `urls` that are HTTP.
    pub fn parse_all(group: &str, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Self>> {
        urls.into_iter().filter_map(|url| Self::parse(group, url.as_ref()).transpose()).collect()
    }

    fn split(scheme: &'static str, rest: &str) -> Option<Self> {
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let path = tail.split(['?', '#']).next()?;
        // A later `@` may end a password with a bare `/` in it, whose start would pass for the host and port.
        let is_plain_name = authority.contains('.') && !authority.contains([':', '@']);
        let is_inert = |byte: u8| byte.is_ascii_graphic() && !b"\"'\\;<>`".contains(&byte);
        if (tail.contains('@') && !is_plain_name) || !path.bytes().all(is_inert) {
            return None;
        }
        let place = authority.rsplit('@').next()?;
        let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
            None => (place, None),
        };
        Some(Self { scheme, host: host.parse().ok()?, port, path: path.into() })
    }

    pub fn is_plain_http(&self) -> bool {
        self.scheme == "http"
    }

    /// `HOST[:PORT]`.
    pub fn authority(&self) -> String {
        let host = match &self.host {
            Host::Address(address) if address.is_ipv6() => format!("[{address}]"),
            host => host.to_string(),
        };
        self.port.map_or_else(|| host.clone(), |port| format!("{host}:{port}"))
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority())
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.path)
    }
}

/// Sorted, each once.
pub fn origins<'a>(mirrors: impl IntoIterator<Item = &'a Mirror>) -> Vec<String> {
    mirrors.into_iter().map(Mirror::origin).collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn unusable(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::HostUnsupported, message, hint)
}

pub fn none_over_http(group: &str) -> Error {
    unusable(
        format!("the server's {group} downloads from no HTTP or HTTPS mirror, so `@{group}` would allow nothing"),
        "name one in its settings, or allow a mirror's hosts by name",
    )
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// URLs of `m.test` with credentials, in which `SECRET` is next to every kind of awkward character.
    pub fn urls_with_secrets() -> impl Iterator<Item = String> {
        let mut random = fastrand::Rng::with_seed(7);
        (0..2000).map(move |_| {
            let parts = ["SECRET", "SECRET", "SECRET", "1", ".", "@", ":", "/", "?", "#", "%40", " ", "\\", "]", "é"];
            let password: String = (0..random.usize(1..6)).map(|_| parts[random.usize(..parts.len())]).collect();
            match random.u8(..4) {
                0 => format!("https://m.test/a/?token={password}"),
                1 => "http://SECRET@m.test:81/a/#SECRET".into(),
                _ => format!("https://SECRET:{password}@m.test/a/"),
            }
        })
    }

    pub fn assert_no_secret(result: &impl fmt::Debug, url: &str) {
        assert!(!format!("{result:?}").to_lowercase().contains("secret"), "{url} gave {result:?}");
    }

    #[test]
    fn a_url_keeps_only_where_it_leads() {
        for (url, kept) in [
            ("HTTPS://u:p@ss@M.test:8443/a/?t=1#f", "https://m.test:8443/a/"),
            ("http://[2001:db8::1]", "http://[2001:db8::1]"),
            ("http://[2001:db8::1]:81/", "http://[2001:db8::1]:81/"),
            ("https://m.test/feed@Local/", "https://m.test/feed@Local/"),
        ] {
            assert_eq!(Mirror::parse("pip", url).unwrap().unwrap().to_string(), kept);
        }
        assert_eq!(Mirror::parse("pip", "file:///srv/wheels"), Ok(None));
        for url in ["https://", "https://*/", "https://m.test:0", "https://m.test/a\nb", "https://u:1/2@m.test"] {
            assert!(Mirror::parse("pip", url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_mirror_on_loopback_is_refused_with_the_remedy() {
        for host in ["localhost:81", "a.LOCALHOST.", "127.0.0.2", "[::1]:81", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(Mirror::parse("npm", &format!("http://{host}/")).unwrap_err().hint.contains("--resolve"));
        }
    }

    #[test]
    fn credentials_never_survive() {
        urls_with_secrets().for_each(|url| assert_no_secret(&Mirror::parse("pip", &url), &url));
    }
}
