//! HTTP/1.1 to one server, over its local socket, SSH, TCP or TLS. Proxy variables are not read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, HeaderValue, UPGRADE};
use hyper::http::request::Builder;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_api::files::ESTIMATED_SIZE;
use stockade_api::{Code, Error, ErrorBody, PREFIX, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::{LocalServer, ssh};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Well inside the time after which a server closes an idle connection.
const REUSE_WITHIN: Duration = Duration::from_secs(30);

type Connection = SendRequest<UnsyncBoxBody<Bytes, io::Error>>;

pub struct Transport {
    endpoint: Endpoint,
    authority: String,
    prefix: String,
    authorization: Option<HeaderValue>,
    /// The trace that this program was started in.
    traceparent: Option<HeaderValue>,
    idle: Mutex<Vec<(Connection, Instant)>>,
    has_connected: AtomicBool,
}

enum Endpoint {
    Local(LocalServer),
    Ssh(ssh::Destination),
    Network { host: String, port: u16, tls: Option<TlsConnector> },
}

pub struct Body(&'static str, UnsyncBoxBody<Bytes, io::Error>);

impl Body {
    pub fn empty() -> Self {
        Self("application/octet-stream", UnsyncBoxBody::default())
    }

    pub fn json(value: &impl Serialize) -> Result<Self> {
        let bytes = Bytes::from(serde_json::to_vec(value).map_err(Error::internal)?);
        Ok(Self("application/json", Full::new(bytes).map_err(|never| match never {}).boxed_unsync()))
    }

    pub fn stream(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self("application/octet-stream", StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
    }
}

pub fn lost(why: impl fmt::Display) -> Error {
    let hint = "the request may or may not have taken effect; see `stockade ls`, and the server's log";
    Error::new(Code::Unreachable, format!("lost the connection to the server: {why}"), hint)
}

impl Transport {
    pub fn local(server: LocalServer, key: Option<&str>) -> Result<Self> {
        Self::new(Endpoint::Local(server), "localhost", "", key)
    }

    pub fn remote(url: &str, key: Option<&str>) -> Result<Self> {
        if let Some(destination) = ssh::Destination::parse(url.trim()) {
            return Self::new(Endpoint::Ssh(destination?), "localhost", "", key);
        }
        let bad = || {
            Error::invalid(
                "STOCKADE_URL is not an http://, https:// or ssh:// URL",
                "write it like http://127.0.0.1:7700",
            )
        };
        let url: Uri = url.trim().parse().map_err(|_| bad())?;
        let (default_port, tls) = match url.scheme_str() {
            Some("http") => (80, None),
            Some("https") => (443, Some(tls_connector()?)),
            _ => return Err(bad()),
        };
        let authority = url.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(bad)?;
        let has_port = authority.as_str().len() > authority.host().len();
        let port = if has_port { authority.port_u16().ok_or_else(bad)? } else { default_port };
        let endpoint = Endpoint::Network { host: authority.host().trim_matches(['[', ']']).into(), port, tls };
        let path = url.path().trim_end_matches('/');
        Self::new(endpoint, authority.as_str(), path.strip_suffix(PREFIX).unwrap_or(path), key)
    }

    fn new(endpoint: Endpoint, authority: &str, path: &str, key: Option<&str>) -> Result<Self> {
        let authorization = key.map(|key| HeaderValue::try_from(format!("Bearer {}", key.trim()))).transpose();
        let authorization =
            authorization.map_err(|_| Error::invalid("STOCKADE_API_KEY is not a key", "it starts with `stk_`"))?;
        Ok(Self {
            endpoint,
            authority: authority.into(),
            prefix: format!("{path}{PREFIX}"),
            authorization,
            traceparent: std::env::var("TRACEPARENT").ok().and_then(|text| text.try_into().ok()),
            idle: Mutex::default(),
            has_connected: false.into(),
        })
    }

    /// Tells servers and keys apart, for what a client remembers about each.
    pub fn identity(&self) -> String {
        let place = match &self.endpoint {
            Endpoint::Local(server) => server.data_dir.display().to_string(),
            Endpoint::Ssh(destination) => destination.0.clone(),
            Endpoint::Network { .. } => format!("{}{}", self.authority, self.prefix),
        };
        format!("{place} {:?}", self.authorization)
    }

    pub fn local_server(&self) -> Option<&LocalServer> {
        if let Endpoint::Local(server) = &self.endpoint { Some(server) } else { None }
    }

    /// Sends a request once, and gives its reply if that is a success.
    pub async fn send(self: &Arc<Self>, method: Method, path: &str, body: Body) -> Result<Reply> {
        let (connection, response) = self.exchange(Request::builder().method(method), path, body).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let estimated_size = response.headers().get(ESTIMATED_SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
        Ok(Reply { body: response.into_body(), connection: Some((connection, self.clone())), estimated_size })
    }

    /// Has a route take over a connection, for raw bytes.
    pub async fn upgrade(&self, path: &str) -> Result<TokioIo<Upgraded>> {
        let request = Request::builder().header(CONNECTION, "upgrade").header(UPGRADE, "tcp");
        let (_, response) = self.exchange(request, path, Body::empty()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(self.refusal(response).await);
        }
        hyper::upgrade::on(response).await.map(TokioIo::new).map_err(lost)
    }

    async fn exchange(
        &self,
        request: Builder,
        path: &str,
        Body(kind, body): Body,
    ) -> Result<(Connection, Response<Incoming>)> {
        let request = request.uri(format!("{}{path}", self.prefix));
        let mut request = request.header(HOST, &self.authority).header(CONTENT_TYPE, kind);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if let Some(traceparent) = &self.traceparent {
            request = request.header("traceparent", traceparent);
        }
        let request = request.body(body).map_err(|error| Error::invalid(error.to_string(), "check the arguments"))?;
        let mut connection = self.connection().await?;
        let response = connection.send_request(request).await.map_err(lost)?;
        Ok((connection, response))
    }

    /// The request's body may be half sent, so the connection is not used again.
    async fn refusal(&self, response: Response<Incoming>) -> Error {
        let status = response.status();
        match (Reply { body: response.into_body(), connection: None, estimated_size: None }).json::<ErrorBody>().await {
            Ok(body) => body.error,
            Err(_) => {
                Error::new(Code::Unreachable, format!("{} answered {status}", self.authority), "check STOCKADE_URL")
            }
        }
    }

    async fn connection(&self) -> Result<Connection> {
        loop {
            let Some((mut connection, since)) = self.idle.lock().pop() else { break };
            if since.elapsed() < REUSE_WITHIN && connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        match &self.endpoint {
            Endpoint::Local(server) => {
                let connection = server.connect(self.has_connected.load(Ordering::Relaxed), greet).await;
                connection.inspect(|_| self.has_connected.store(true, Ordering::Relaxed))
            }
            Endpoint::Ssh(destination) => {
                async { greet(destination.dial()?).await }.await.map_err(|error| destination.unreachable(&error))
            }
            Endpoint::Network { host, port, tls } => {
                let connect = tokio::time::timeout(CONNECT_TIMEOUT, connect(host, *port, tls.as_ref()));
                connect.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
                    let hint = "check STOCKADE_URL and that `stockade serve` is running there";
                    Error::new(Code::Unreachable, format!("cannot reach {}: {error}", self.authority), hint)
                })
            }
        }
    }
}

fn tls_connector() -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config =
        ClientConfig::builder_with_provider(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(Error::internal)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

async fn connect(host: &str, port: u16, tls: Option<&TlsConnector>) -> io::Result<Connection> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return handshake(stream).await };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    handshake(tls.connect(name, stream).await?).await
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(driver.with_upgrades());
    Ok(connection)
}

/// A local server may be just ending for lack of work. Once it has answered on a connection, it stays for it.
pub(crate) async fn greet(stream: tokio::net::UnixStream) -> io::Result<Connection> {
    let mut connection = handshake(stream).await?;
    let request = Request::get("/healthz").header(HOST, "localhost").body(Body::empty().1).map_err(io::Error::other)?;
    let exchange = async {
        connection.send_request(request).await?.into_body().collect().await?;
        connection.ready().await
    };
    exchange.await.map_err(io::Error::other)?;
    Ok(connection)
}

/// A reply's body. Its connection is used again if it is read to the end.
pub struct Reply {
    body: Incoming,
    connection: Option<(Connection, Arc<Transport>)>,
    pub(crate) estimated_size: Option<u64>,
}

impl Reply {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(bytes) = frame.map_err(lost)?.into_data() {
                return Ok(Some(bytes));
            }
        }
        if let Some((connection, transport)) = self.connection.take() {
            transport.idle.lock().push((connection, Instant::now()));
        }
        Ok(None)
    }

    pub async fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&bytes).map_err(|error| {
            Error::new(Code::Unreachable, format!("the server's reply is unreadable: {error}"), "check STOCKADE_URL")
        })
    }

    pub async fn discard(mut self) -> Result<()> {
        while self.chunk().await?.is_some() {}
        Ok(())
    }
}
