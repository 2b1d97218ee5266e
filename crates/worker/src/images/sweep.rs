//! Removes what nothing needs.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stockade_api::{Error, Name, Result};
use stockade_image::Digest;

use super::{Images, RECORD, Record, list, read};

/// Which results of builds' steps to give up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forget {
    /// Without one, every project's.
    pub project: Option<Name>,
    pub unused_for: Duration,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Swept {
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

impl Images {
    /// Removes the images that are not in `keep`, in use or a step's result, and then the layers that no image has.
    pub fn sweep(&self, mut keep: BTreeSet<Digest>, forget: &Forget) -> Result<Swept> {
        let doomed = self.draft()?;
        let mut held = self.held.lock();
        held.retain(|_, hold| hold.strong_count() > 0);
        keep.extend(held.keys().cloned());
        let swept = self.remembered(forget).and_then(|steps| self.move_unneeded(&(&keep | &steps), &doomed.path));
        drop(held);
        swept.map_err(|error| Error::data_io("remove unused images", &error))
    }

    fn remembered(&self, forget: &Forget) -> io::Result<BTreeSet<Digest>> {
        let mut results = BTreeSet::new();
        for project in fs::read_dir(self.dir.join("steps"))? {
            let folder = project?.path();
            let is_meant = forget.project.as_ref().is_none_or(|name| folder.ends_with(name.as_str()));
            for path in list(&folder)?.iter().map(|key| folder.join(key.digits())) {
                match is_meant && path.metadata()?.modified()?.elapsed().unwrap_or_default() >= forget.unused_for {
                    true => fs::remove_file(path)?,
                    false => results.extend(read::<Digest>(&path).ok()),
                }
            }
        }
        Ok(results)
    }

    fn move_unneeded(&self, keep: &BTreeSet<Digest>, to: &Path) -> io::Result<Swept> {
        let (mut needed, mut swept) = (keep.clone(), Swept::default());
        for id in list(&self.dir.join("records"))? {
            if keep.contains(&id) {
                let Record { layers, caches, .. } = read(&self.record_dir(&id).join(RECORD))?;
                needed.extend(layers.into_iter().chain(caches.into_iter().flatten().flat_map(|cache| cache.layers)));
            } else {
                fs::rename(self.record_dir(&id), to.join(format!("record-{}", id.digits())))?;
            }
        }
        for key in list(&self.dir.join("layers"))? {
            let bytes = self.usage(&key).map_or(0, |usage| usage.bytes);
            if needed.contains(&key) {
                swept.kept_bytes += bytes;
            } else {
                swept.freed_bytes += bytes;
                fs::rename(self.layer_dir(&key), to.join(key.digits()))?;
            }
        }
        Ok(swept)
    }
}
