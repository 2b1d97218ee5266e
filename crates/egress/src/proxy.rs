//! A company's upstream proxy.

use std::io;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use stockade_policy::{Host, allow_flag};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_REPLY: usize = 16 * 1024;

/// If a setting cannot be used, connections fail rather than go round the proxy.
pub struct Proxies(Option<Matcher>);

#[derive(Clone)]
pub struct Proxy {
    pub host: Host,
    pub port: u16,
    pub authorization: Option<HeaderValue>,
}

impl Proxies {
    /// What is not given comes from `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy`, in either case.
    pub fn new(proxy: Option<&str>, no_proxy: Option<&str>) -> Self {
        let variable = |name: &str| {
            [name.into(), name.to_uppercase()]
                .iter()
                .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
        };
        let find = |name| proxy.map(String::from).or_else(|| variable(name)).or_else(|| variable("all_proxy"));
        let [http, https] = ["http_proxy", "https_proxy"].map(|name| find(name).unwrap_or_default());
        let is_usable = |url: &String| {
            let only = Self(Some(Matcher::builder().all(url.as_str()).build()));
            url.is_empty() || only.find(&Host::Name("a".into()), true).is_ok_and(|found| found.is_some())
        };
        let no_proxy = no_proxy.map(String::from).or_else(|| variable("no_proxy")).unwrap_or_default();
        let are_usable = is_usable(&http) && is_usable(&https);
        Self(are_usable.then(|| Matcher::builder().http(http).https(https).no(no_proxy).build()))
    }

    pub fn is_usable(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn is_used(&self, host: &Host, is_tunnel: bool) -> bool {
        matches!(self.find(host, is_tunnel), Ok(Some(_)))
    }

    pub(crate) fn find(&self, host: &Host, is_tunnel: bool) -> io::Result<Option<Proxy>> {
        let unusable =
            || io::Error::other("the server's upstream proxy is not set as http://[USER:PASSWORD@]HOST:PORT");
        let url = format!("{}://{}", if is_tunnel { "https" } else { "http" }, allow_flag(host, 1));
        let url: Uri = url.parse().map_err(io::Error::other)?;
        let Some(found) = self.0.as_ref().ok_or_else(unusable)?.intercept(&url) else { return Ok(None) };
        let host = found.uri().host().filter(|_| found.uri().scheme_str() == Some("http"));
        let host = host.and_then(|host| host.parse().ok()).ok_or_else(unusable)?;
        Ok(Some(Proxy { host, port: found.uri().port_u16().unwrap_or(80), authorization: found.basic_auth().cloned() }))
    }
}

impl Proxy {
    /// Reads no further than the reply's head, since the far end may speak first.
    pub async fn tunnel(&self, stream: &mut TcpStream, host: &Host, port: u16) -> io::Result<()> {
        let (target, credentials) =
            (allow_flag(host, port), self.authorization.as_ref().and_then(|it| it.to_str().ok()));
        let credentials = credentials.map_or(String::new(), |it| format!("Proxy-Authorization: {it}\r\n"));
        stream
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n").as_bytes())
            .await?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_REPLY {
            head.push(stream.read_u8().await?);
        }
        let status = head.strip_prefix(b"HTTP/1.").and_then(|rest| str::from_utf8(rest.get(2..5)?).ok()?.parse().ok());
        match status.filter(|_| head.len() < MAX_REPLY) {
            Some(200..300u16) => Ok(()),
            Some(status) => Err(io::Error::other(format!("it answered {status}"))),
            None => Err(io::Error::other("it does not speak HTTP")),
        }
    }
}
