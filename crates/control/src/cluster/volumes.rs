//! A volume is on one worker, and so are the sandboxes that have it while they are awake. Once none is, it is stored, and
//! can move.

use stockade_api::{Code, Error, Result, State};
use stockade_store::{NO_WORKER, SandboxRecord, StoredCopy, VolumeRecord, now};
use stockade_worker::object;

use crate::Control;

impl Control {
    /// Fails, and names the worker, if a sandbox with these volumes belongs on another.
    pub(crate) fn require_volumes_here(&self, volumes: &[VolumeRecord]) -> Result<()> {
        let mut in_use = volumes.iter().filter(|it| !it.is_stored && it.worker != NO_WORKER);
        let first = in_use.next();
        if let Some((one, other)) = first.and_then(|one| Some((one, in_use.find(|it| it.worker != one.worker)?))) {
            let message = format!("the volumes `{}` and `{}` are in use on different workers", one.name, other.name);
            return Err(Error::new(Code::VolumeInUse, message, "stop the sandboxes that have one of them, and retry"));
        }
        match first {
            Some(it) if it.worker != self.store.worker() => {
                Err(Error::on_worker(format_args!("the volume `{}`", it.name), &it.worker))
            }
            _ => Ok(()),
        }
    }

    /// For a sandbox that is about to start.
    pub(crate) async fn fetch_volumes(&self, record: &SandboxRecord) -> Result<()> {
        let Some(cluster) = self.cluster.as_ref().filter(|_| !record.settings.volumes.is_empty()) else {
            return Ok(());
        };
        let mut volumes = Vec::new();
        for (_, mount) in &record.settings.volumes {
            volumes.push(self.store.volume(record.project.clone(), mount.name.clone()).await?);
        }
        self.require_volumes_here(&volumes)?;
        for VolumeRecord { id, project, name, .. } in volumes {
            let (_held, moving) =
                (cluster.files.hold(&id).await, || Error::moving(format_args!("the volume `{name}`")));
            let volume = self.store.volume(project, name.clone()).await?;
            match volume.copy.clone() {
                _ if volume.worker == self.store.worker() => {}
                _ if !volume.is_stored => return Err(moving()),
                Some(copy) => self.worker.clone().fetch_volume(id, copy.object).await?,
                None => {
                    self.worker.delete_volume(&id).await?;
                    self.worker.create_volume(&id, volume.size_mib).await?;
                }
            }
            self.store.claim_volume(volume).await?.then_some(()).ok_or_else(moving)?;
        }
        Ok(())
    }

    /// Those of this worker's that no sandbox has while it is awake: all, or only this sandbox's. The caller holds no
    /// sandbox's lock.
    pub(crate) async fn put_volumes_away(&self, of: Option<&SandboxRecord>) -> Result<()> {
        let Some(cluster) = self.cluster.as_ref().filter(|_| of.is_none_or(|it| !it.settings.volumes.is_empty()))
        else {
            return Ok(());
        };
        let is_meant =
            |volume: &VolumeRecord| of.is_none_or(|it| it.settings.volumes.iter().any(|(id, _)| *id == volume.id));
        let mut outcome = Ok(());
        for VolumeRecord { id, .. } in self.store.volumes_to_store().await?.into_iter().filter(is_meant) {
            // Another lock than the volume's own, so that a sandbox can start meanwhile.
            let _held = cluster.files.hold(&format!("the copy of {id}")).await;
            let Some(volume) = self.store.volumes_to_store().await?.into_iter().find(|it| it.id == id) else {
                continue;
            };
            if self.is_still_written(&volume).await? {
                continue;
            }
            match self.deposit_volume(&volume).await {
                Ok(copy) if self.store.set_volume_copy(volume.clone(), copy.clone()).await? => {
                    self.discard_copy(volume.copy).await
                }
                Ok(copy) => self.discard_copy(Some(copy)).await,
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// The store has a sandbox as stopped before its processes have ended, so this waits for any stop that is under way.
    async fn is_still_written(&self, volume: &VolumeRecord) -> Result<bool> {
        let all = self.store.volumes(Some(volume.project.clone())).await?;
        for id in all.into_iter().filter(|(it, _)| it.id == volume.id).flat_map(|(_, users)| users) {
            let _held = self.locks.hold(&id).await;
            if self.worker.state_of(&id).await.is_some_and(|state| state != State::Stopped) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn deposit_volume(&self, volume: &VolumeRecord) -> Result<StoredCopy> {
        let (object, saved_at, bytes) =
            (object::volume(&volume.id)?, now(), self.worker.volume_bytes(&volume.id).await?);
        self.worker.clone().deposit_volume(volume.id.clone(), object.clone()).await?;
        Ok(StoredCopy { object, saved_at, bytes, awaits_review: false, snapshot: None })
    }
}
