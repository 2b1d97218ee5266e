//! Downloads the layers that are missing, a few at a time, and stacks each as soon as those below it are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Error, Result};
use stockade_image::Digest;
use tokio_util::task::AbortOnDropHandle;

use super::Images;
use super::layers::{Stack, check_count};
use crate::{Image, Progress, blocking};

const AT_ONCE: usize = 3;

impl Images {
    /// Only the layers of the `known` images are taken on trust. Anyone can name another project's in a manifest.
    pub async fn pull(self: Arc<Self>, name: String, known: Vec<Digest>, progress: Progress) -> Result<Image> {
        let remote = Arc::new(self.settings.registries.find(&name).await?);
        check_count(remote.layers.len())?;
        let trusted: BTreeSet<Digest> =
            known.iter().filter_map(|id| self.record(id).ok()).flat_map(|it| it.layers).collect();
        let (mut stack, diff_ids) = (Stack::default(), &remote.config.diff_ids);
        for diff_id in diff_ids {
            let key = self.key(&stack, diff_id);
            if !trusted.contains(&key) || !self.push_stored(&mut stack, key)? {
                break;
            }
        }
        let missing = stack.keys.len()..diff_ids.len();
        let total = missing.clone().fold(0u64, |total, index| total.saturating_add(remote.layers[index].size));
        if total > self.settings.max_bytes {
            return Err(self.too_large());
        }
        let done = Arc::new(AtomicU64::new(0));
        let download = |index: usize| {
            let (images, remote, done, progress) = (self.clone(), remote.clone(), done.clone(), progress.clone());
            let task = tokio::spawn(async move {
                let count = |bytes| {
                    progress(done.fetch_add(bytes, Ordering::Relaxed) + bytes, total);
                    images.require_space()
                };
                remote.download(&remote.layers[index], images.spool()?, count).await
            });
            async move { Ok::<_, Error>((index, AbortOnDropHandle::new(task).await.map_err(Error::internal)??)) }
        };
        let mut downloads = stream::iter(missing).map(download).buffered(AT_ONCE).boxed();
        while let Some((index, file)) = downloads.try_next().await? {
            let (images, diff_id) = (self.clone(), diff_ids[index].clone());
            stack = blocking(move || images.push(&mut stack, &diff_id, file).map(|()| stack)).await??;
        }
        let (images, settings, digest) = (self.clone(), remote.config.settings.clone(), remote.digest.clone());
        blocking(move || images.publish(stack, settings, Some(digest))).await?
    }
}
