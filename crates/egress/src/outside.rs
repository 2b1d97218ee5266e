//! How this host reaches others: its pins, its proxy, and the certificates that it trusts.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use stockade_policy::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, client, crypto};
use tokio_util::either::Either;

use crate::proxy::{Proxies, Proxy};
use crate::resolve::Resolver;

/// For each address of a name, and again for a handshake.
const DIAL_WITHIN: Duration = Duration::from_secs(10);
/// A connection is given up when the far end has taken nothing, or has not been heard of, for this long.
const PATIENCE: Duration = Duration::from_secs(300);
const OWN_REQUEST_WITHIN: Duration = Duration::from_secs(30);
const MAX_OWN_REPLY: usize = 1 << 20;

/// Names that the operator has tied to addresses, and thereby trusts even if those are private.
pub type Pins = Vec<(Host, IpAddr)>;

pub struct Outside {
    pub(crate) proxies: Proxies,
    pins: Pins,
    /// Beside the host's own.
    roots: Vec<CertificateDer<'static>>,
    resolver: Resolver,
    tls: OnceLock<ClientConfig>,
}

impl Outside {
    pub fn new(pins: Pins, proxies: Proxies) -> Self {
        Self { proxies, pins, roots: Vec::new(), resolver: Resolver::default(), tls: OnceLock::new() }
    }

    /// Adds the certificates in a PEM file, and nothing else of it.
    pub fn trust(&mut self, pem: &[u8]) -> io::Result<()> {
        let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(io::Error::other)?;
        found.iter().try_for_each(|it| RootCertStore::empty().add(it.clone())).map_err(io::Error::other)?;
        if found.is_empty() {
            return Err(io::Error::other("it has no certificate in PEM"));
        }
        self.roots.extend(found);
        Ok(())
    }

    /// Those that were added.
    pub fn trusted_pem(&self) -> String {
        self.roots.iter().map(crate::authority::to_pem).collect()
    }

    /// A request of the server's own, to an address that the operator chose. Gives the body of a success.
    pub async fn request(&self, request: Request<Bytes>) -> io::Result<Bytes> {
        let (mut request, url) = (request.clone().map(Full::new), request.uri());
        let is_tls = url.scheme_str() == Some("https");
        let host: Host = url.host().unwrap_or_default().parse().map_err(io::Error::other)?;
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let authority = url.authority().and_then(|it| HeaderValue::try_from(it.as_str().rsplit('@').next()?).ok());
        request.headers_mut().extend(authority.map(|value| (HOST, value)));
        let exchange = async {
            let is_local = matches!(&host, Host::Address(it) if it.is_loopback()) || host.to_string() == "localhost";
            let proxy = if is_local { None } else { self.proxies.find(&host, is_tls)? };
            let stream = match &proxy {
                Some(proxy) => self.through(proxy, is_tls.then_some((&host, port))).await?,
                None => connect(&self.addresses(&host).await?, port).await?,
            };
            match proxy.filter(|_| !is_tls) {
                Some(proxy) => request.headers_mut().extend(proxy.authorization.map(|it| (PROXY_AUTHORIZATION, it))),
                None => *request.uri_mut() = url.path_and_query().cloned().map_or_else(Uri::default, Uri::from),
            }
            crate::connection::end_cleanly(&stream)?;
            let stream =
                if is_tls { Either::Left(self.secure(stream, &host, false).await?) } else { Either::Right(stream) };
            send(stream, request).await.map_err(io::Error::other)
        };
        timeout(OWN_REQUEST_WITHIN, exchange).await?
    }

    pub async fn fetch(self: Arc<Self>, url: String) -> io::Result<Bytes> {
        self.request(Request::get(url).body(Bytes::new()).map_err(io::Error::other)?).await
    }

    pub(crate) fn pinned(&self, host: &Host) -> Vec<IpAddr> {
        self.pins.iter().filter(|(name, _)| name == host).map(|(_, address)| *address).collect()
    }

    /// A connection to the proxy, or through it to `target`.
    pub(crate) async fn through(&self, proxy: &Proxy, target: Option<(&Host, u16)>) -> io::Result<TcpStream> {
        let open = async {
            let mut stream = connect(&self.addresses(&proxy.host).await?, proxy.port).await?;
            if let Some((host, port)) = target {
                timeout(3 * DIAL_WITHIN, proxy.tunnel(&mut stream, host, port)).await??;
            }
            Ok(stream)
        };
        open.await.map_err(|error: io::Error| io::Error::other(format!("the upstream proxy failed: {error}")))
    }

    /// TLS, with a certificate that is good for `host`.
    pub(crate) async fn secure<S>(&self, stream: S, host: &Host, offers_http2: bool) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let mut config = self.client_config()?;
        config.alpn_protocols = offers_http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        timeout(DIAL_WITHIN, TlsConnector::from(Arc::new(config)).connect(name, stream)).await?
    }

    async fn addresses(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let pinned = self.pinned(host);
        if pinned.is_empty() { self.resolver.addresses(host).await } else { Ok(pinned) }
    }

    /// Reading the host's certificates takes a while, so it waits until they are needed.
    fn client_config(&self) -> io::Result<ClientConfig> {
        if let Some(config) = self.tls.get() {
            return Ok(config.clone());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            rustls_native_certs::load_native_certs().certs.into_iter().chain(self.roots.clone()),
        );
        let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        // A shared session would link one sandbox's connections to another's.
        config.resumption = client::Resumption::disabled();
        Ok(self.tls.get_or_init(|| config).clone())
    }
}

/// Until it is ended cleanly, dropping the connection resets it.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(io::ErrorKind::HostUnreachable);
    for address in addresses {
        match timeout(DIAL_WITHIN, TcpStream::connect((*address, port))).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                stream.set_zero_linger().and(stream.set_nodelay(true))?;
                sockopt::set_socket_keepalive(&stream, true).and(sockopt::set_tcp_keepidle(&stream, PATIENCE / 5))?;
                sockopt::set_tcp_user_timeout(&stream, PATIENCE.as_millis() as u32)?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        match response.status() {
            status if status.is_success() => {
                Ok(Limited::new(response.into_body(), MAX_OWN_REPLY).collect().await?.to_bytes())
            }
            status => Err(format!("it answered {status}").into()),
        }
    };
    tokio::join!(exchange, driver).0
}
