use bytes::Bytes;
use futures_util::Stream;
use hyper::Method;
use serde::Serialize;
use stockade_api::files::*;
use stockade_api::{Page, Result, query};

use crate::transport::{Body, Reply};
use crate::{Client, Lines, sandbox_path};

/// The files of one sandbox.
#[derive(Clone)]
pub struct RemoteFiles {
    client: Client,
    path: String,
}

impl Client {
    pub fn files(&self, sandbox: &str) -> RemoteFiles {
        RemoteFiles { client: self.clone(), path: format!("{}/files", sandbox_path(sandbox)) }
    }
}

impl RemoteFiles {
    pub async fn read(&self, at: &Read) -> Result<Reply> {
        self.get("", at).await
    }

    pub async fn write(
        &self,
        at: &Write,
        content: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.send(Method::PUT, "", at, Body::stream(content)).await?.discard().await
    }

    pub async fn edit(&self, at: &AtPath, edit: &Edit) -> Result<Edited> {
        self.send(Method::POST, "/edit", at, Body::json(edit)?).await?.json().await
    }

    pub async fn stat(&self, at: &AtPath) -> Result<FileEntry> {
        self.get("/stat", at).await?.json().await
    }

    pub async fn list_page(&self, at: &List) -> Result<Page<FileEntry>> {
        self.get("/list", at).await?.json().await
    }

    /// All pages.
    pub async fn list(&self, mut at: List) -> Result<Vec<FileEntry>> {
        let mut entries = Vec::new();
        loop {
            let page = self.list_page(&at).await?;
            entries.extend(page.items);
            let Some(next) = page.next else { return Ok(entries) };
            at.after = Some(RawPath(percent_encoding::percent_decode_str(&next).collect()));
        }
    }

    pub async fn search(&self, at: &Search) -> Result<Matches> {
        self.get("/search", at).await?.json().await
    }

    pub async fn make_folder(&self, at: &AtPath) -> Result<()> {
        self.send(Method::POST, "/mkdir", at, Body::empty()).await?.discard().await
    }

    pub async fn rename(&self, at: &Move) -> Result<()> {
        self.send(Method::POST, "/move", at, Body::empty()).await?.discard().await
    }

    pub async fn remove(&self, at: &Tree) -> Result<()> {
        self.send(Method::DELETE, "", at, Body::empty()).await?.discard().await
    }

    pub async fn watch(&self, at: &Tree) -> Result<Lines<FileChange>> {
        self.get("/watch", at).await.map(Lines::new)
    }

    pub async fn read_archive(&self, at: &AtPath) -> Result<Reply> {
        self.get("/archive", at).await
    }

    pub async fn write_archive(
        &self,
        at: &AtPath,
        archive: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        self.send(Method::PUT, "/archive", at, Body::stream(archive)).await?.discard().await
    }

    async fn get(&self, route: &str, at: &impl Serialize) -> Result<Reply> {
        self.send(Method::GET, route, at, Body::empty()).await
    }

    pub(crate) async fn send(&self, method: Method, route: &str, at: &impl Serialize, body: Body) -> Result<Reply> {
        self.client.0.send(method, &format!("{}{route}?{}", self.path, query::encode(at)?), body).await
    }
}
