//! HTTP to workers, over mutual TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::de::DeserializeOwned;
use stockade_api::{Code, Error, ErrorBody, Result};

use crate::pods::{Pod, Pods};
use crate::tls::{self, Identity};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// A worker that acknowledges nothing for this long is cut off, with whatever it was asked.
const SILENCE: Duration = Duration::from_secs(15);
/// Less than the time after which a worker closes an idle connection.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub type Outgoing = UnsyncBoxBody<Bytes, Error>;

#[derive(Clone)]
pub struct Links {
    pub pods: Arc<Pods>,
    port: u16,
    connector: HttpsConnector<HttpConnector>,
    client: Client<HttpsConnector<HttpConnector>, Outgoing>,
}

/// Why a worker gave no reply.
pub struct Unsent {
    pub error: Error,
    /// Otherwise it may have acted on the request.
    pub is_certain: bool,
}

pub(crate) fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_WITHIN));
    // Unlike a limit on unacknowledged data, this lets a reader stall for as long as it likes.
    tcp.set_keepalive(Some(SILENCE / 3));
    tcp.set_keepalive_interval(Some(SILENCE / 3));
    tcp.set_keepalive_retries(Some(2));
    tcp
}

fn pool(connector: HttpsConnector<HttpConnector>) -> Client<HttpsConnector<HttpConnector>, Outgoing> {
    Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(KEPT_FOR).build(connector)
}

fn silent(worker: &str, why: impl std::fmt::Display) -> Error {
    let hint = "retry shortly; if it is lost, the cluster takes over from it";
    Error::new(Code::Unavailable, format!("worker {worker} does not answer: {why}"), hint)
}

impl Links {
    /// `port` is that of every worker.
    pub fn new(pods: Arc<Pods>, identity: &Identity, port: u16) -> Result<Self> {
        let tls = HttpsConnectorBuilder::new().with_tls_config(identity.client()?).https_only();
        let connector = tls
            .with_server_name_resolver(FixedServerNameResolver::new(tls::worker_name()?))
            .enable_http1()
            .wrap_connector(tcp());
        Ok(Self { pods, port, client: pool(connector.clone()), connector })
    }

    /// The same, with connections of its own, which end when it is dropped.
    pub fn apart(&self) -> Self {
        Self { client: pool(self.connector.clone()), ..self.clone() }
    }

    /// Only the path and query of its URL count. The wait ends if Kubernetes gives the worker up.
    pub async fn send(
        &self,
        worker: &str,
        mut request: Request<Outgoing>,
    ) -> std::result::Result<Response<Incoming>, Unsent> {
        let not_sent = |error| Unsent { error, is_certain: true };
        let gone = || silent(worker, "Kubernetes does not have it as ready");
        let address = self.pods.get(worker).as_ref().and_then(Pod::serving_at).ok_or_else(|| not_sent(gone()))?;
        let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
        let url = Uri::builder()
            .scheme("https")
            .authority(SocketAddr::new(address, self.port).to_string())
            .path_and_query(target);
        *request.uri_mut() =
            url.build().map_err(|error| not_sent(Error::invalid(error.to_string(), "check the URL")))?;
        tokio::select! {
            biased;
            sent = self.client.request(request) => sent.map_err(|error| Unsent { is_certain: error.is_connect(), error: silent(worker, crate::explained(&error)) }),
            () = self.pods.until_gone(worker) => Err(Unsent { error: gone(), is_certain: false }),
        }
    }

    /// One exchange of JSON.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: &str,
        path: &str,
        json: Vec<u8>,
        within: Duration,
    ) -> Result<T> {
        let body = Full::new(json.into()).map_err(|never| match never {}).boxed_unsync();
        let request = Request::builder().method(Method::POST).uri(path).body(body).map_err(Error::internal)?;
        let exchange = async {
            let (head, body) = self.send(worker, request).await.map_err(|unsent| unsent.error)?.into_parts();
            let bytes = body.collect().await.map_err(|error| silent(worker, error))?.to_bytes();
            match head.status.is_success() {
                true => serde_json::from_slice(&bytes).map_err(Error::internal),
                false => Err(serde_json::from_slice(&bytes)
                    .map_or_else(|_| silent(worker, head.status), |it: ErrorBody| it.error)),
            }
        };
        tokio::time::timeout(within, exchange).await.map_err(|_| silent(worker, "it takes too long"))?
    }
}
