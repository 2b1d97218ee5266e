//! Frees the space of images that nothing needs. Sweeping and making room need `naming` held.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Origin, Result};
use stockade_store::TemplateRecord;
use stockade_worker::{Digest, Forget, Swept};

use super::content;
use crate::Control;

/// A create that has found its image has made its sandbox, or has failed, by then.
const CLAIMED_FOR: Duration = Duration::from_secs(60);

const HOUR: Duration = Duration::from_secs(3600);
/// The results of builds' steps go after this long, whatever room there is.
const STEPS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The images that a create is about to use. A claim that nobody ends lapses.
#[derive(Default)]
pub(crate) struct Claims {
    /// Making room leaves these their names.
    found: Mutex<HashMap<String, Instant>>,
    /// These keep their files whatever happens.
    uses: Mutex<Vec<(String, Instant)>>,
}

impl Claims {
    pub fn add(&self, content: &str) {
        let mut found = self.found.lock();
        found.retain(|_, since| since.elapsed() < CLAIMED_FOR);
        found.insert(content.into(), Instant::now());
    }

    pub fn begin_use(&self, content: &str) {
        let mut uses = self.uses.lock();
        uses.retain(|(_, since)| since.elapsed() < CLAIMED_FOR);
        uses.push((content.into(), Instant::now()));
    }

    /// For when the worker holds it, or will not need it.
    pub fn end_use(&self, content: &str) {
        self.found.lock().remove(content);
        let mut uses = self.uses.lock();
        let _ = uses.iter().position(|(used, _)| used == content).map(|at| uses.remove(at));
    }

    fn has(&self, content: &str) -> bool {
        self.found.lock().get(content).is_some_and(|since| since.elapsed() < CLAIMED_FOR)
    }

    fn in_use(&self) -> Vec<Digest> {
        self.uses
            .lock()
            .iter()
            .filter(|(_, since)| since.elapsed() < CLAIMED_FOR)
            .flat_map(|(content, _)| content.parse())
            .collect()
    }
}

impl Control {
    /// Has the worker remove what no template and no sandbox has.
    pub(super) async fn sweep(&self) -> Result<Swept> {
        self.sweep_and(Forget { project: None, unused_for: STEPS_KEPT_FOR }).await
    }

    pub(super) async fn sweep_and(&self, forget: Forget) -> Result<Swept> {
        // No name may come back after a power cut once its files are gone.
        self.store.flush().await?;
        let mut keep: BTreeSet<_> = self.store.templates(None).await?.iter().map(content).collect::<Result<_>>()?;
        keep.extend(self.claims.in_use());
        self.worker.images().sweep(keep, forget).await
    }

    /// The cached images that no sandbox has, the least recently used first.
    pub(crate) async fn evictable(&self) -> Result<Vec<TemplateRecord>> {
        let sandboxes = self.store.on_worker(self.store.worker().into()).await?;
        let used: BTreeSet<String> =
            sandboxes.into_iter().filter_map(|record| record.settings.image).map(|it| it.content).collect();
        let is_evictable =
            |record: &TemplateRecord| record.template.origin == Origin::Cached && !used.contains(&record.content);
        Ok(self.store.templates(None).await?.into_iter().filter(is_evictable).collect())
    }

    /// For a worker whose images come and go without its naming any.
    pub(crate) async fn tidy_images(&self) -> Result<()> {
        let _turn = self.naming.lock().await;
        self.make_room().await
    }

    /// Removes cached images and the steps of builds, oldest first, while all images together are over the limit.
    pub(super) async fn make_room(&self) -> Result<()> {
        let fits = |swept: Swept| swept.kept_bytes <= self.settings.image_cache_bytes;
        if fits(self.sweep().await?) {
            return Ok(());
        }
        if self.cluster.is_some() {
            // The cluster's storage has them, so they keep their names.
            let forget = Forget { project: None, unused_for: HOUR };
            let templates = self.store.templates(None).await?;
            let is_in_demand = |it: &&TemplateRecord| {
                it.template.settings.pool.is_some()
                    || crate::time_now().duration_since(it.template.used_at).unsigned_abs() < HOUR
            };
            let keep: BTreeSet<_> = templates.iter().filter(is_in_demand).map(content).collect::<Result<_>>()?;
            return self
                .worker
                .images()
                .sweep(keep.into_iter().chain(self.claims.in_use()).collect(), forget)
                .await
                .map(drop);
        }
        let unused_for = |it: &TemplateRecord| crate::time_now().duration_since(it.template.used_at).unsigned_abs();
        let images = self.evictable().await?.into_iter().filter(|it| !self.claims.has(&it.content));
        let mut turns: Vec<_> = images.map(|record| (unused_for(&record), Some(record))).collect();
        turns.extend([7 * 24 * HOUR, 24 * HOUR, 4 * HOUR, HOUR, HOUR / 6].map(|age| (age, None)));
        turns.sort_by_key(|(age, _)| std::cmp::Reverse(*age));
        for (age, record) in turns {
            if let Some(record) = record {
                tracing::info!(project = record.project.as_str(), template = record.template.name, "evicted");
                self.store.delete_template(record.project, record.template.name).await?;
            }
            if fits(self.sweep_and(Forget { project: None, unused_for: age.max(HOUR / 6) }).await?) {
                break;
            }
        }
        Ok(())
    }
}
