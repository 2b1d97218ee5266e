//! This host's images, as control reaches them.

use std::collections::BTreeSet;

use async_trait::async_trait;
use stockade_api::{Error, Name, Result, SandboxId};

use super::LocalWorker;
use crate::images::Images;
use crate::pipes::reader;
use crate::{ByteStream, CacheMount, Digest, Forget, Image, ImageStore, Made, Making, Presets, Progress};
use crate::{Signature, Step, Swept, Taken, blocking};

impl LocalWorker {
    async fn with_images<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Images) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let images = self.images.clone();
        blocking(move || work(&images)).await?
    }
}

#[async_trait]
impl ImageStore for LocalWorker {
    async fn import(&self, archive: ByteStream) -> Result<Image> {
        let archive = reader(archive);
        self.with_images(|images| images.import(archive)).await
    }

    async fn pull(&self, project: Name, name: String, known: Vec<Digest>, progress: Progress) -> Result<Image> {
        self.images.clone().pull(project, name, known, progress).await
    }

    async fn signatures(&self, name: &str, digest: &Digest) -> Result<Vec<Signature>> {
        self.images.signatures(name, digest).await
    }

    async fn presets(&self, id: Digest) -> Result<Presets> {
        let _hold = self.provide_image(Some(&id)).await?;
        self.with_images(move |images| images.settings(&id)).await
    }

    async fn derive(&self, base: Option<Digest>, presets: Presets, caches: Option<Vec<CacheMount>>) -> Result<Image> {
        self.with_images(move |images| images.derive(base.as_ref(), presets, caches)).await
    }

    async fn recall(&self, step: Step) -> Result<Option<Image>> {
        self.with_images(move |images| Ok(images.recall(&step))).await
    }

    async fn make(&self, step: Step, making: Making, content: ByteStream) -> Result<Made> {
        let (content, context) = match &making.taken {
            Taken::FromContext { context, .. } => {
                self.provide_workspace(&step.project, Some(context)).await?;
                (reader(content), Some(self.workspaces.hold(&step.project, context)?))
            }
            _ => (reader(content), None),
        };
        self.with_images(move |images| images.make(&step, making, context.as_ref().map(|it| it.files()), content)).await
    }

    async fn harvest(&self, sandbox: &SandboxId, steps: Vec<Step>, left_out: Vec<String>) -> Result<Option<Image>> {
        let sandbox = self.find(sandbox)?;
        let caches = sandbox.parts.image.as_ref().and_then(|image| image.caches.as_ref());
        let (ran, caches) =
            sandbox.blueprint.image.clone().zip(caches).ok_or_else(|| Error::internal("it is no build's"))?;
        let names = ["root".into()].into_iter().chain(caches.iter().map(|cache| cache.name.clone())).collect();
        sandbox.network.close().await;
        let written = sandbox.instance.harvest(names).await?;
        self.with_images(move |images| images.harvest(&ran, &steps, &left_out, written)).await
    }

    async fn settle(&self, id: &Digest) {
        self.images.settle(id);
    }

    async fn sweep(&self, mut keep: BTreeSet<Digest>, forget: Forget) -> Result<Swept> {
        keep.extend(self.sandboxes.lock().values().filter_map(|sandbox| sandbox.blueprint.image.clone()));
        keep.extend(self.snapshots.lock().values().filter_map(|snapshot| snapshot.footing.image.clone()));
        self.with_images(move |images| images.sweep(keep, &forget)).await
    }
}
