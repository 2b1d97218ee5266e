//! Frees the space of images that nothing needs. Sweeping and making room need `naming` held.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Origin, Result};
use stockade_store::TemplateRecord;
use stockade_worker::Swept;

use crate::Control;
use crate::templates::content;

/// A create that has found its image has made its sandbox, or has failed, by then.
const CLAIMED_FOR: Duration = Duration::from_secs(60);

/// The images that a create is about to use, which making room must not take from it.
#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<String, Instant>>);

impl Claims {
    pub fn add(&self, content: &str) {
        let mut claims = self.0.lock();
        claims.retain(|_, since| since.elapsed() < CLAIMED_FOR);
        claims.insert(content.into(), Instant::now());
    }

    /// For when a recorded sandbox has it.
    pub fn end(&self, content: &str) {
        self.0.lock().remove(content);
    }

    fn has(&self, content: &str) -> bool {
        self.0.lock().get(content).is_some_and(|since| since.elapsed() < CLAIMED_FOR)
    }
}

impl Control {
    /// After a failure, removes the layers that it has left.
    pub(crate) async fn or_sweep<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            let _turn = self.naming.lock().await;
            let _ = self.sweep().await;
        }
        result
    }

    /// Has the worker remove what no template and no sandbox has.
    pub(crate) async fn sweep(&self) -> Result<Swept> {
        // No name may come back after a power cut once its files are gone.
        self.store.flush().await?;
        let keep = self.store.templates(None).await?.iter().map(content).collect::<Result<_>>()?;
        self.worker.sweep_images(keep).await
    }

    /// The cached images that no sandbox has, the least recently used first.
    pub(crate) async fn evictable(&self) -> Result<Vec<TemplateRecord>> {
        let sandboxes = self.store.on_worker(self.worker.offer().worker.clone()).await?;
        let used: BTreeSet<String> =
            sandboxes.into_iter().filter_map(|record| record.settings.image).map(|it| it.content).collect();
        let is_evictable =
            |record: &TemplateRecord| record.template.origin == Origin::Cached && !used.contains(&record.content);
        Ok(self.store.templates(None).await?.into_iter().filter(is_evictable).collect())
    }

    /// Removes cached images while all images together are over the limit.
    pub(crate) async fn make_room(&self) -> Result<()> {
        if self.sweep().await?.kept_bytes <= self.settings.image_cache_bytes {
            return Ok(());
        }
        let is_old = |it: &TemplateRecord| !self.claims.has(&it.content);
        for record in self.evictable().await?.into_iter().filter(is_old) {
            tracing::info!(project = record.project.as_str(), template = record.template.name, "evicted");
            self.store.delete_template(record.project, record.template.name).await?;
            if self.sweep().await?.kept_bytes <= self.settings.image_cache_bytes {
                break;
            }
        }
        Ok(())
    }
}
