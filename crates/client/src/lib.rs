//! The Rust client that the command line is built on. Internal.
#![forbid(unsafe_code)]

mod bridge;
mod copy;
mod evidence;
mod files;
mod keeping;
mod lines;
mod local;
mod policies;
mod processes;
mod promotion;
mod ssh;
mod templates;
mod transport;
mod workspace;

use std::sync::Arc;

pub use copy::{Copy, Progress};
pub use files::RemoteFiles;
use hyper::Method;
pub use lines::{Events, Lines};
pub use local::{LocalServer, default_data_dir, xdg_folder};
pub use processes::RemoteProcess;
pub use promotion::{Destination, Repository};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_api::*;
pub use templates::Making;
use tokio::io::{AsyncRead, AsyncWrite};
pub use transport::Reply;
use transport::{Body, Transport};
pub use workspace::{Folder, origin_of};

/// Cheap to clone; clones share connections.
#[derive(Clone)]
pub struct Client(Arc<Transport>);

fn sandbox_path(reference: &str) -> String {
    format!("/sandboxes/{}", query::escape(reference))
}

impl Client {
    /// For the server at an `http://`, `https://` or `ssh://` URL.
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
            let after = query::escape(&next);
            let more: Page<Sandbox> = self.fetch(&format!("/sandboxes?after={after}")).await?;
            page.items.extend(more.items);
            page.next = more.next;
        }
        Ok(page.items)
    }

    pub async fn delete(&self, reference: &str) -> Result<()> {
        self.remove(&sandbox_path(reference)).await
    }

    pub async fn exec(&self, reference: &str, request: &ExecRequest) -> Result<ExecResult> {
        self.post(&format!("{}/exec", sandbox_path(reference)), request).await?.json().await
    }

    pub async fn exec_stream(&self, reference: &str, request: &ExecRequest) -> Result<Events> {
        self.post(&format!("{}/exec/stream", sandbox_path(reference)), request).await.map(Events::of)
    }

    pub async fn run(&self, request: &RunRequest) -> Result<ExecResult> {
        self.post("/run", request).await?.json().await
    }

    pub async fn run_stream(&self, request: &RunRequest) -> Result<Events> {
        self.post("/run/stream", request).await.map(Events::of)
    }

    pub async fn signed_url(&self, reference: &str, port: u16, request: UrlRequest) -> Result<SignedUrl> {
        self.post(&format!("{}/ports/{port}/url", sandbox_path(reference)), &request).await?.json().await
    }

    /// A TCP connection to a port in the sandbox.
    pub async fn connect(&self, reference: &str, port: u16) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        self.0.upgrade(&format!("{}/ports/{port}/tcp", sandbox_path(reference))).await
    }

    pub async fn e2b_address(&self) -> Result<stockade_api::Address> {
        self.post("/e2b/address", &()).await?.json().await
    }

    /// Tells servers and keys apart, for what is remembered about each.
    pub fn identity_text(&self) -> String {
        self.0.identity()
    }

    pub async fn create_key(&self, request: &CreateKey) -> Result<IssuedKey> {
        self.post("/keys", request).await?.json().await
    }

    pub async fn list_keys(&self) -> Result<Vec<Key>> {
        Ok(self.fetch::<Page<Key>>("/keys").await?.items)
    }

    pub async fn delete_key(&self, id: &str) -> Result<()> {
        self.remove(&format!("/keys/{}", query::escape(id))).await
    }

    pub async fn rotate_key(&self, id: &str, request: &RotateKey) -> Result<IssuedKey> {
        self.post(&format!("/keys/{}/rotate", query::escape(id)), request).await?.json().await
    }

    pub async fn rotate_server_key(&self, kind: ServerKey) -> Result<()> {
        self.post(&format!("/server-keys/{kind}/rotate"), &()).await?.discard().await
    }

    pub async fn back_up(&self, request: &BackupRequest) -> Result<Reply> {
        self.post("/backup", request).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.0.send(Method::DELETE, path, Body::empty()).await?.discard().await
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.0.send(Method::GET, path, Body::empty()).await?.json().await
    }

    async fn post(&self, path: &str, request: &impl Serialize) -> Result<Reply> {
        self.0.send(Method::POST, path, Body::json(request)?).await
    }
}
