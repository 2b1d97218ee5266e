//! Removes from the cluster's storage what nothing refers to, and puts back an image that has gone from it.

use std::collections::{BTreeSet, HashSet};

use stockade_api::{Error, Result};
use stockade_store::{Base, now};
use stockade_worker::{Digest, object};

use super::Cluster;
use crate::Control;

const HOUR_MS: i64 = 3_600_000;

/// An object is put before its record is made, and an upload is kept for the next to build on.
fn is_young((name, put_at): &(String, i64), now: i64) -> bool {
    now - put_at < if name.starts_with("workspaces/") { 24 * HOUR_MS } else { HOUR_MS }
}

/// Gives those that were unneeded in the last sweep too, and notes the others for the next.
fn doomed(
    objects: Vec<(String, i64)>,
    needed: &HashSet<String>,
    unneeded: &mut HashSet<String>,
    now: i64,
) -> Vec<String> {
    let found = objects.into_iter().filter(|it| !is_young(it, now) && !needed.contains(&it.0)).map(|(name, _)| name);
    let (doomed, new): (Vec<_>, Vec<_>) = found.partition(|name| unneeded.contains(name));
    *unneeded = new.into_iter().collect();
    doomed
}

impl Control {
    /// Only the steward removes anything.
    pub(super) async fn sweep_storage(&self, cluster: &Cluster, unneeded: &mut HashSet<String>) -> Result<()> {
        self.mend_images(cluster).await?;
        if !self.is_steward(cluster) {
            unneeded.clear();
            return Ok(());
        }
        self.store.disown_strays().await?;
        let mut objects = Vec::new();
        for folder in object::FOLDERS {
            objects.extend(cluster.depot.list(folder).await?);
        }
        let young = objects.iter().filter(|it| is_young(it, now()));
        let new_images = young.filter_map(|(name, _)| Digest::from_digits(name.strip_prefix("images/")?)).collect();
        let needed = self.needed_objects(new_images).await?;
        for name in doomed(objects, &needed, unneeded, now()) {
            cluster.depot.delete(&name).await?;
        }
        Ok(())
    }

    async fn needed_objects(&self, mut images: BTreeSet<Digest>) -> Result<HashSet<String>> {
        let (mut needed, mut contents, mut after) = (HashSet::new(), BTreeSet::new(), String::new());
        let mut note = |project, base: Base, own: Option<String>| {
            needed.extend(base.workspace.map(|id| object::workspace(&project, &id)).into_iter().chain(own));
            contents.extend(base.image.map(|image| image.content));
        };
        for it in self.store.snapshots(None).await? {
            note(it.project, it.base, Some(object::snapshot(&it.id)));
        }
        while let page @ [.., last] = &self.store.sandboxes_after(after).await?[..] {
            page.iter().for_each(|it| note(it.project.clone(), Base::of(it), it.copy.clone().map(|copy| copy.object)));
            after = last.id.to_string();
        }
        needed.extend(self.store.volumes(None).await?.into_iter().filter_map(|(it, _)| Some(it.copy?.object)));
        for content in self.store.templates(None).await?.into_iter().map(|it| it.content).chain(contents) {
            images.insert(content.parse().map_err(Error::internal)?);
        }
        for id in &images {
            needed.extend(self.worker.objects_of(id).await?);
        }
        Ok(needed)
    }

    /// A layer that no image had may have been swept just as a new image came to share it.
    async fn mend_images(&self, cluster: &Cluster) -> Result<()> {
        let named: HashSet<String> = self.store.templates(None).await?.into_iter().map(|it| it.content).collect();
        let stored = cluster.depot.list("images").await?.into_iter().chain(cluster.depot.list("layers").await?);
        let stored: HashSet<String> = stored.map(|(name, _)| name).collect();
        for id in self.worker.stock().await?.images.iter().filter(|id| named.contains(&id.to_string())) {
            if !self.worker.objects_of(id).await?.iter().all(|name| stored.contains(name)) {
                self.worker.deposit_image(id).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_goes_only_when_it_is_old_and_two_sweeps_in_a_row_find_it_unneeded() {
        let objects = || ["layers/a", "layers/b", "workspaces/p/c"].map(|name| (name.to_owned(), 0)).to_vec();
        let (nothing, only_b, mut unneeded) = (HashSet::new(), HashSet::from(["layers/b".to_owned()]), HashSet::new());
        assert!(doomed(objects(), &nothing, &mut unneeded, HOUR_MS - 1).is_empty());
        assert!(doomed(objects(), &nothing, &mut unneeded, HOUR_MS).is_empty());
        assert_eq!(doomed(objects(), &only_b, &mut unneeded, 2 * HOUR_MS), ["layers/a"]);
        assert!(doomed(objects(), &nothing, &mut unneeded, 24 * HOUR_MS).is_empty());
        assert_eq!(doomed(objects(), &nothing, &mut unneeded, 25 * HOUR_MS).len(), 3);
    }
}
