//! Downloads the layers that are missing, a few at a time, and stacks each as soon as those below it are.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use stockade_api::{Code, Error, Name, Result};
use stockade_image::{Digest, Remote};
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::Images;
use super::layers::{Stack, check_count};
use crate::{Image, Progress, blocking};

const LAYERS_AT_ONCE: usize = 3;
const IMAGES_AT_ONCE: usize = 8;
const MAX_PROVED: usize = 100_000;

pub(super) struct Pulls {
    turns: Semaphore,
    /// By the first layer that a pull lacks, so that images over one base wait for one download of it.
    underway: Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>,
    /// The layers that each project has shown to have a right to. Anyone can name another's in a manifest.
    proved: Mutex<HashSet<(Name, Digest)>>,
}

impl Default for Pulls {
    fn default() -> Self {
        Self { turns: Semaphore::new(IMAGES_AT_ONCE), underway: Mutex::default(), proved: Mutex::default() }
    }
}

impl Pulls {
    fn prove(&self, project: &Name, keys: &[Digest]) {
        let mut proved = self.proved.lock();
        if proved.len() > MAX_PROVED {
            proved.clear();
        }
        proved.extend(keys.iter().map(|key| (project.clone(), key.clone())));
    }

    async fn turn_for(&self, key: Digest) -> OwnedMutexGuard<()> {
        let lock = {
            let mut underway = self.underway.lock();
            underway.retain(|_, lock| lock.strong_count() > 0);
            let lock = underway.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            underway.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

impl Images {
    /// `known` are the project's images.
    pub async fn pull(
        self: Arc<Self>,
        project: Name,
        name: String,
        known: Vec<Digest>,
        progress: Progress,
    ) -> Result<Image> {
        known
            .iter()
            .filter_map(|id| self.record(id).ok())
            .for_each(|record| self.pulls.prove(&project, &record.layers));
        let mut remote = Arc::new(self.settings.registries.find(&name, 0).await?);
        loop {
            let error = match self.clone().fetch(&project, remote.clone(), &progress).await {
                Ok(image) => return Ok(image),
                Err(error) => Error { message: format!("cannot pull {name}: {}", error.message), ..error },
            };
            let is_hosts_fault = matches!(error.code, Code::PullFailed | Code::UnknownTemplate | Code::InvalidImage);
            let Some(next) = remote.next_host().filter(|_| is_hosts_fault) else { return Err(error) };
            remote = self.settings.registries.find(&name, next).await.map_err(|_| error)?.into();
        }
    }

    /// Gives the layers that are there, and the turn to download the others.
    async fn stored_part(&self, project: &Name, diff_ids: &[Digest]) -> Result<(Stack, Option<OwnedMutexGuard<()>>)> {
        let (mut stack, mut turn) = (Stack::default(), None);
        while let Some(key) = diff_ids.get(stack.keys.len()).map(|diff_id| self.key(&stack, diff_id)) {
            let is_proved = self.pulls.proved.lock().contains(&(project.clone(), key.clone()));
            if is_proved && self.push_stored(&mut stack, key.clone())? {
                turn = None;
            } else if turn.is_some() {
                break;
            } else {
                turn = Some(self.pulls.turn_for(key).await);
            }
        }
        Ok((stack, turn))
    }

    async fn fetch(self: Arc<Self>, project: &Name, remote: Arc<Remote>, progress: &Progress) -> Result<Image> {
        check_count(remote.layers.len())?;
        let diff_ids = &remote.config.diff_ids;
        let (mut stack, _turn) = self.stored_part(project, diff_ids).await?;
        let _place = self.pulls.turns.acquire().await.map_err(Error::internal)?;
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
        let mut downloads = stream::iter(missing).map(download).buffered(LAYERS_AT_ONCE).boxed();
        while let Some((index, file)) = downloads.try_next().await? {
            let (images, diff_id) = (self.clone(), diff_ids[index].clone());
            stack = blocking(move || images.push(&mut stack, &diff_id, file).map(|()| stack)).await??;
        }
        self.pulls.prove(project, &stack.keys);
        let (images, settings, digest) = (self.clone(), remote.config.settings.clone(), remote.digest.clone());
        blocking(move || images.publish(stack, settings, Some(digest))).await?
    }
}
