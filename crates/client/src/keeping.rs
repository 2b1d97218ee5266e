//! Pausing and stopping, snapshots, forks, volumes, exports and reviews.

use std::io::{self, Read};
use std::sync::Arc;

use hyper::Method;
use stockade_api::*;

use crate::copy::Counted;
use crate::transport::Body;
use crate::{Client, Lines, Progress, Reply, bridge, sandbox_path};

fn review_path(sandbox: &str, hash: &str) -> String {
    format!("{}/reviews/{}", sandbox_path(sandbox), query::escape(hash))
}

impl Client {
    /// `action` is `pause`, `resume` or `stop`.
    pub async fn change_state(&self, reference: &str, action: &str) -> Result<Sandbox> {
        self.0.send(Method::POST, &format!("{}/{action}", sandbox_path(reference)), Body::empty()).await?.json().await
    }

    pub async fn prune(&self, request: PruneRequest) -> Result<Page<Sandbox>> {
        self.post("/prune", &request).await?.json().await
    }

    pub async fn notices(&self) -> Result<Lines<Notice>> {
        self.download("/events").await.map(Lines::new)
    }

    pub async fn fork(&self, reference: &str, request: &ForkRequest) -> Result<Forked> {
        self.post(&format!("{}/fork", sandbox_path(reference)), request).await?.json().await
    }

    pub async fn create_snapshot(&self, reference: &str, name: Option<Name>) -> Result<Snapshot> {
        self.post(&format!("{}/snapshots", sandbox_path(reference)), &CreateSnapshot { name }).await?.json().await
    }

    pub async fn list_snapshots(&self) -> Result<Page<Snapshot>> {
        self.fetch("/snapshots").await
    }

    pub async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        self.remove(&format!("/snapshots/{}", query::escape(snapshot))).await
    }

    pub async fn restore(&self, reference: &str, snapshot: String) -> Result<Restored> {
        self.post(&format!("{}/restore", sandbox_path(reference)), &RestoreRequest { snapshot }).await?.json().await
    }

    pub async fn create_volume(&self, request: &CreateVolume) -> Result<Volume> {
        self.post("/volumes", request).await?.json().await
    }

    pub async fn list_volumes(&self) -> Result<Page<Volume>> {
        self.fetch("/volumes").await
    }

    pub async fn delete_volume(&self, name: &Name) -> Result<()> {
        self.remove(&format!("/volumes/{name}")).await
    }

    pub async fn export(&self, reference: &str) -> Result<Reply> {
        self.download(&format!("{}/export", sandbox_path(reference))).await
    }

    pub async fn import(
        &self,
        request: &ImportRequest,
        archive: impl Read + Send + 'static,
        progress: Arc<Progress>,
    ) -> Result<Sandbox> {
        let ((writer, body), query) = (bridge::body(), serde_urlencoded::to_string(request).map_err(Error::internal)?);
        let send = move || {
            stockade_archive::copy(archive, &mut Counted(writer.clone(), progress))
                .map(drop)
                .inspect_err(|_| writer.fail())
        };
        let sending = tokio::task::spawn_blocking(send);
        let unreadable =
            |error: io::Error| Error::invalid(format!("cannot read the archive: {error}"), "check the path");
        match self.0.send(Method::POST, &format!("/imports?{query}"), body).await {
            Ok(reply) => reply.json().await,
            Err(error) => Err(bridge::cause(error, sending, unreadable).await),
        }
    }

    pub async fn review(&self, reference: &str, path: Option<String>) -> Result<Review> {
        self.post(&format!("{}/reviews", sandbox_path(reference)), &ReviewRequest { path }).await?.json().await
    }

    pub async fn get_review(&self, reference: &str, hash: &str) -> Result<Review> {
        self.fetch(&review_path(reference, hash)).await
    }

    pub async fn patch(&self, review: &Review) -> Result<Reply> {
        self.download(&format!("{}/patch", review_path(review.sandbox.as_str(), &review.hash))).await
    }

    /// Returns once the policy's check has passed and its approval has been given.
    pub async fn promote(&self, review: &Review, request: &PromoteRequest) -> Result<Reply> {
        self.post(&format!("{}/promote", review_path(review.sandbox.as_str(), &review.hash)), request).await
    }

    pub async fn mark_promoted(&self, review: &Review, request: &PromoteRequest) -> Result<()> {
        self.post(&format!("{}/promoted", review_path(review.sandbox.as_str(), &review.hash)), request)
            .await?
            .discard()
            .await
    }

    async fn download(&self, path: &str) -> Result<Reply> {
        self.0.send(Method::GET, path, Body::empty()).await
    }
}
