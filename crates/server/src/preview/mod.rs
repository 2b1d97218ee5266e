//! The front door for previews: HTTP to any port of a sandbox, on an origin of its own.

mod credentials;
mod domain;
mod proxy;

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
pub use credentials::TRAFFIC_HEADER;
use credentials::{Credentials, TOKEN};
pub use domain::Domain;
pub use proxy::{Upstream, drop_hop_headers, splice};
use stockade_api::{Code, Error, Result, SignedUrl};
use stockade_control::{Control, Token};

use crate::e2b;
use crate::listen::Peer;
use crate::port::Port;
use crate::rest::Failure;

pub const SANDBOX_HEADER: &str = "stockade-sandbox";
pub const PORT_HEADER: &str = "stockade-port";

pub struct Previews {
    pub control: Control,
    pub domain: Domain,
    pub port: Arc<Port>,
    /// The template that stands in for each that an E2B client names.
    pub e2b_templates: std::collections::BTreeMap<String, String>,
}

/// Where a request is meant to go.
pub struct Target {
    sandbox: String,
    port: u16,
    /// It came on the preview's own origin. Otherwise it is on the API's, where no cookie counts.
    by_host: bool,
}

impl Previews {
    /// Nothing for a request to the API.
    pub fn target<B>(&self, request: &Request<B>) -> Option<Result<Target>> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = request.uri().host().or(text("host")).unwrap_or_default();
        let named = text(SANDBOX_HEADER).or(text(e2b::SANDBOX_HEADER));
        let (sandbox, port, by_host) =
            match (self.domain.label(host), named, text(PORT_HEADER).or(text(e2b::PORT_HEADER))) {
                (Some((port, sandbox)), ..) => (Some(sandbox), Some(port), true),
                (None, None, None) => return None,
                (None, sandbox, port) => (sandbox.map(String::from), port.map(String::from), false),
            };
        let target = || Some(Target { sandbox: sandbox?, port: port?.parse().ok()?, by_host });
        let hint = "use the host PORT-ID.DOMAIN, or send both `Stockade-Sandbox` and `Stockade-Port`";
        Some(target().ok_or_else(|| Error::invalid("a preview needs a sandbox, and a port from 1 to 65535", hint)))
    }

    pub async fn serve(
        &self,
        target: Result<Target>,
        request: Request<Body>,
        peer: Peer,
        upstream: &Upstream,
    ) -> Response {
        let served = async { self.pass_on(target?, request, peer, upstream).await };
        served.await.unwrap_or_else(|error| Failure(error).into_response())
    }

    /// Opens the server's port if it has none.
    pub fn signed_url(&self, port: u16, token: Token) -> Result<SignedUrl> {
        let own_port = self.port.keep_open_until(token.expires_at)?;
        let origin = self.domain.origin(&format!("{port}-{}", token.sandbox), self.port.is_tls(), own_port);
        Ok(SignedUrl { url: format!("{origin}/?{TOKEN}={}", token.text), expires_at: token.expires_at })
    }

    /// Opens the server's port if it has none, and keeps it open for a week.
    pub fn address(&self) -> Result<stockade_api::Address> {
        // In whole hours, since each change of it is written down.
        let until = jiff::Timestamp::from_second((jiff::Timestamp::now().as_second() / 3600 + 7 * 24) * 3600)
            .unwrap_or_default();
        let domain = self.domain.authority(self.port.is_tls(), self.port.keep_open_until(until)?);
        Ok(stockade_api::Address { url: self.port.url_until(until)?, domain, templates: self.e2b_templates.clone() })
    }

    async fn pass_on(
        &self,
        target: Target,
        mut request: Request<Body>,
        peer: Peer,
        upstream: &Upstream,
    ) -> Result<Response> {
        if request.method() == Method::CONNECT {
            return Err(Error::new(Code::MethodNotAllowed, "a preview takes no CONNECT", "use `stockade forward`"));
        }
        let Credentials { key, mut tokens, cookies } = Credentials::take_from(&mut request)?;
        let in_url = tokens.len();
        if target.by_host && self.is_from_same_sandbox(&request, &target) {
            tokens.extend(cookies);
        }
        let (pass, used) = if key.is_some() || (peer.is_owner && in_url == 0) {
            let caller = self.control.authenticate(key.as_deref(), peer.is_owner).await?;
            (self.control.pass_for_key(caller, target.sandbox, target.port).await?, None)
        } else {
            self.control.pass_for_tokens(&target.sandbox, target.port, &tokens).await?
        };

        let is_secure = self.domain.is_tls().unwrap_or(self.port.is_tls() && !peer.is_owner);
        let used = used.filter(|_| target.by_host && in_url > 0);
        let cookie = used.and_then(|(index, expires_s)| credentials::cookie(tokens.get(index)?, expires_s, is_secure));
        let is_page = request.method() == Method::GET
            && request.headers().get("sec-fetch-dest").is_some_and(|it| it == "document");
        let mut response = if cookie.is_some() && is_page {
            // The browser comes back with the cookie, so the token is in no address that the page can read or pass on.
            // A path that starts with two slashes would name another host.
            let path = request.uri().path_and_query().map_or("", |it| it.as_str()).trim_start_matches(['/', '\\']);
            (StatusCode::FOUND, [(header::LOCATION, format!("/{path}")), (header::CACHE_CONTROL, "no-store".into())])
                .into_response()
        } else {
            let scheme = HeaderValue::from_static(if is_secure { "https" } else { "http" });
            request.headers_mut().insert("x-forwarded-proto", scheme);
            upstream.send(&self.control, pass, request).await?
        };
        let headers = response.headers_mut();
        credentials::protect_cookie(headers);
        if let Some(cookie) = cookie {
            headers.append(header::SET_COOKIE, cookie);
        }
        if !target.by_host {
            // No cache may take this for the API's own reply.
            headers.append(
                header::VARY,
                HeaderValue::from_static("Stockade-Sandbox, Stockade-Port, E2b-Sandbox-Id, E2b-Sandbox-Port"),
            );
        }
        Ok(response)
    }

    /// Previews share a site, so a browser sends one's cookie also with requests that another sandbox's page makes.
    fn is_from_same_sandbox(&self, request: &Request<Body>, target: &Target) -> bool {
        let text = |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let is_own = |url: &str| {
            let host = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
            host.and_then(|host| self.domain.label(host)).is_some_and(|(_, sandbox)| sandbox == target.sandbox)
        };
        match (text("sec-fetch-site"), text("origin")) {
            (Some("same-origin"), _) => true,
            (_, Some(origin)) => is_own(origin),
            (Some("same-site" | "cross-site"), None) => {
                text("sec-fetch-dest") == Some("document") || text("referer").is_some_and(is_own)
            }
            _ => true,
        }
    }
}
