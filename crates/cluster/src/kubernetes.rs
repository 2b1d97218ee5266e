//! Reads pods from the Kubernetes API, as a pod's service account. That is all that Stockade asks of it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::Request;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use stockade_api::{Code, Error, Result};
use tokio_rustls::rustls::ClientConfig;

use crate::pods::Pod;
use crate::tls;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// The API server ends a watch after this long, which shows that it is still there.
const WATCH_FOR: Duration = Duration::from_secs(50);

pub struct Kubernetes {
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    /// With the selector, and ready for more of a query.
    url: String,
    /// Kubernetes replaces it from time to time.
    token: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct List {
    pub items: Vec<Pod>,
    pub metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: serde_json::Value,
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    let hint = "check the API server, and that the service account may list and watch pods";
    Error::new(Code::Unavailable, format!("Kubernetes does not say which workers there are: {why:.300}"), hint)
}

impl Kubernetes {
    /// `account` is the folder with `token`, `ca.crt` and `namespace`. The workers are that namespace's pods with the
    /// labels of `selector`.
    pub fn new(account: &Path, selector: &str) -> Result<Self> {
        let outside = |why: String| Error::invalid(why, "a role runs in a pod, with its service account mounted");
        let variable = |name| std::env::var(name).map_err(|_| outside(format!("{name} is not set")));
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let (host, path) = (if host.contains(':') { format!("[{host}]") } else { host }, account.join("namespace"));
        let namespace = std::fs::read_to_string(&path)
            .map_err(|error| outside(format!("cannot read {}: {error}", path.display())))?;
        let config = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?;
        let config = config.with_root_certificates(tls::roots(&account.join("ca.crt"))?).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_only()
            .enable_http1()
            .wrap_connector(crate::links::tcp());
        let selector = utf8_percent_encode(selector, NON_ALPHANUMERIC);
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            url: format!("https://{host}:{port}/api/v1/namespaces/{}/pods?labelSelector={selector}", namespace.trim()),
            token: account.join("token"),
        })
    }

    async fn get(&self, query: &str) -> Result<Incoming> {
        let token = std::fs::read_to_string(&self.token)
            .map_err(|error| unavailable(format!("cannot read its token: {error}")))?;
        let request =
            Request::get(format!("{}{query}", self.url)).header("authorization", format!("Bearer {}", token.trim()));
        let response = self.client.request(request.body(Empty::new()).map_err(unavailable)?).await;
        let response = response.map_err(|error| unavailable(crate::explained(&error)))?;
        if response.status().is_success() { Ok(response.into_body()) } else { Err(unavailable(response.status())) }
    }

    /// As they are now, never from a cache. With a name, only that pod.
    pub(crate) async fn list(&self, name: Option<&str>) -> Result<List> {
        let query =
            name.map(|name| format!("&fieldSelector=metadata.name%3D{}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
        let read = async { self.get(&query.unwrap_or_default()).await?.collect().await.map_err(unavailable) };
        let body = tokio::time::timeout(ANSWER_WITHIN, read).await.map_err(|_| unavailable("it takes too long"))??;
        serde_json::from_slice(&body.to_bytes()).map_err(unavailable)
    }

    /// Tells of each change after `version`, and whether it is a deletion, for a while. Gives the version that it reached,
    /// unless that is too old to go on from.
    pub(crate) async fn watch(&self, mut version: String, mut tell: impl FnMut(Pod, bool)) -> Result<Option<String>> {
        let query = format!(
            "&watch=1&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={version}",
            WATCH_FOR.as_secs()
        );
        let follow = async {
            let (mut body, mut pending) = (self.get(&query).await?, Vec::new());
            while let Some(frame) = body.frame().await {
                pending.extend(frame.map_err(unavailable)?.into_data().unwrap_or_default());
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    let Event { kind, object } =
                        serde_json::from_slice(&Vec::from_iter(pending.drain(..=end))).map_err(unavailable)?;
                    let Ok(reached) = Version::deserialize(&object["metadata"]) else { return Ok(None) };
                    version = reached.resource_version;
                    if kind != "BOOKMARK" {
                        tell(Pod::deserialize(object).map_err(unavailable)?, kind == "DELETED");
                    }
                }
            }
            Ok(Some(version))
        };
        tokio::time::timeout(WATCH_FOR + ANSWER_WITHIN, follow)
            .await
            .map_err(|_| unavailable("it has fallen silent"))?
    }
}
