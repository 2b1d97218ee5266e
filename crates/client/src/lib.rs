//! The Rust client that the command line is built on. Internal.
#![forbid(unsafe_code)]

mod events;
mod local;
mod transport;
mod workspace;

use std::sync::Arc;

use bytes::Bytes;
pub use events::Events;
use futures_util::Stream;
use hyper::Method;
pub use local::{LocalServer, default_data_dir};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_api::*;
use transport::{Body, Reply, Transport};
pub use workspace::Folder;

/// Cheap to clone; clones share connections.
#[derive(Clone)]
pub struct Client(Arc<Transport>);

fn sandbox_path(reference: &str) -> String {
    format!("/sandboxes/{}", utf8_percent_encode(reference, NON_ALPHANUMERIC))
}

impl Client {
    /// For the server at an `http://` or `https://` URL.
    pub fn remote(url: &str, key: Option<&str>) -> Result<Self> {
        Transport::remote(url, key).map(Arc::new).map(Self)
    }

    pub fn local(server: LocalServer, key: Option<&str>) -> Result<Self> {
        Transport::local(server, key).map(Arc::new).map(Self)
    }

    pub async fn create(&self, request: &CreateSandbox) -> Result<Sandbox> {
        self.post("/sandboxes", request).await?.json().await
    }

    pub async fn get(&self, reference: &str) -> Result<Sandbox> {
        self.fetch(&sandbox_path(reference)).await
    }

    /// All pages.
    pub async fn list(&self) -> Result<Vec<Sandbox>> {
        let mut page: Page<Sandbox> = self.fetch("/sandboxes").await?;
        while let Some(next) = page.next.take() {
            let after = utf8_percent_encode(&next, NON_ALPHANUMERIC);
            let more: Page<Sandbox> = self.fetch(&format!("/sandboxes?after={after}")).await?;
            page.items.extend(more.items);
            page.next = more.next;
        }
        Ok(page.items)
    }

    pub async fn delete(&self, reference: &str) -> Result<()> {
        self.0.send(Method::DELETE, &sandbox_path(reference), Body::empty()).await?.discard().await
    }

    pub async fn exec(&self, reference: &str, request: &ExecRequest) -> Result<ExecResult> {
        self.post(&format!("{}/exec", sandbox_path(reference)), request).await?.json().await
    }

    pub async fn exec_stream(&self, reference: &str, request: &ExecRequest) -> Result<Events> {
        self.post(&format!("{}/exec/stream", sandbox_path(reference)), request).await.map(Events::new)
    }

    pub async fn run_stream(&self, request: &RunRequest) -> Result<Events> {
        self.post("/run/stream", request).await.map(Events::new)
    }

    /// Sends all of `input` to a command, then closes its standard input.
    pub async fn send_stdin<S>(&self, sandbox: &SandboxId, process: &ProcessId, input: S) -> Result<()>
    where
        S: Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    {
        let path = format!("/sandboxes/{sandbox}/processes/{process}/stdin?close=true");
        self.0.send(Method::POST, &path, Body::stream(input)).await?.discard().await
    }

    pub async fn signal(&self, sandbox: &SandboxId, process: &ProcessId, signal: i32) -> Result<()> {
        let path = format!("/sandboxes/{sandbox}/processes/{process}/signal");
        self.post(&path, &SignalRequest { signal }).await?.discard().await
    }

    pub async fn create_key(&self, request: &CreateKey) -> Result<IssuedKey> {
        self.post("/keys", request).await?.json().await
    }

    pub async fn list_keys(&self) -> Result<Vec<Key>> {
        Ok(self.fetch::<Page<Key>>("/keys").await?.items)
    }

    pub async fn delete_key(&self, id: &str) -> Result<()> {
        let path = format!("/keys/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
        self.0.send(Method::DELETE, &path, Body::empty()).await?.discard().await
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.0.send(Method::GET, path, Body::empty()).await?.json().await
    }

    async fn post(&self, path: &str, request: &impl Serialize) -> Result<Reply> {
        self.0.send(Method::POST, path, Body::json(request)?).await
    }
}
