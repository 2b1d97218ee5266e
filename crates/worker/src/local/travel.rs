//! This host's side of a cluster's storage.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fs, io};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use stockade_api::{Error, Name, Result, SandboxId, SnapshotId, State, WorkspaceId};
use stockade_runtime::memory;

use super::LocalWorker;
use super::isolate::Interruption;
use super::sandbox::{Parts, Sandbox};
use super::storage::Snapshot;
use crate::backup::Place;
use crate::images::Images;
use crate::parcel::{Parcels, missing};
use crate::{Blueprint, Digest, Footing, Purpose, Stock, Travel, object, reviews, space};

const HELD_AT_ONCE: usize = 32;

fn failed(error: io::Error) -> Error {
    Error::data_io("move files to or from the cluster's storage", &error)
}

fn state(sandbox: &Sandbox) -> State {
    match sandbox.instance.link() {
        None => State::Stopped,
        Some(_) if sandbox.is_paused.load(Ordering::Relaxed) => State::Paused,
        Some(_) => State::Running,
    }
}

fn memory_used() -> Option<f64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kib =
        |name| text.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB").trim().parse::<f64>().ok();
    Some(1.0 - kib("MemAvailable:")? / kib("MemTotal:")?)
}

impl LocalWorker {
    fn parcels(&self) -> Result<&Parcels> {
        self.parcels.as_ref().ok_or_else(|| Error::internal("this server is in no cluster"))
    }

    /// In a cluster, fetches it if need be. It stays while what this gives exists.
    pub(super) async fn provide_image(&self, id: Option<&Digest>) -> Result<impl Send + use<>> {
        let Some((parcels, id)) = self.parcels.as_ref().zip(id) else { return Ok(None) };
        Box::pin(self.images.fetch_stored(parcels, id)).await.map(Some)
    }

    pub(super) async fn provide_workspace(&self, project: &Name, id: Option<&WorkspaceId>) -> Result<()> {
        let Some((parcels, id)) = self.parcels.as_ref().zip(id) else { return Ok(()) };
        Box::pin(self.workspaces.fetch(parcels, project, id)).await
    }

    /// A sandbox's folder or a snapshot's, which nothing changes meanwhile.
    async fn deposit(&self, dir: PathBuf, footing: Footing, object: &str) -> Result<()> {
        if let Some(id) = &footing.image {
            self.deposit_image(id).await?;
        }
        if let Some(id) = &footing.workspace {
            self.deposit_workspace(&footing.project, id).await?;
        }
        let beside = [memory::FOLDER, reviews::FOLDER].map(|name| (dir.join(name), Place::At(name.into())));
        let disk = self.with_runtime("find the disk", move |runtime| runtime.disk_path(&dir, false)).await?;
        let trees = [(disk, Place::DiskOf(PathBuf::new()))]
            .into_iter()
            .chain(beside.into_iter().filter(|(path, _)| path.exists()));
        self.parcels()?.send(object, trees.collect()).await
    }

    /// A failure leaves nothing at `dir`.
    async fn fetch(&self, object: &str, dir: &Path) -> Result<()> {
        self.factory.require_space()?;
        let received = self
            .parcels()?
            .receive(object, dir)
            .await
            .and_then(|is_there| is_there.then_some(()).ok_or_else(|| missing(object)));
        if received.is_err() {
            self.remove(dir.into()).await?;
        }
        received
    }

    async fn remove(&self, dir: PathBuf) -> Result<()> {
        self.with_runtime("clear up", move |runtime| runtime.remove(&dir, None)).await
    }
}

#[async_trait]
impl Travel for LocalWorker {
    async fn stock(&self) -> Result<Stock> {
        let volumes = fs::read_dir(self.factory.data_dir.join("volumes")).map_err(failed)?.flatten();
        let disk = rustix::fs::statvfs(&self.factory.data_dir).map_err(|error| failed(error.into()))?;
        Ok(Stock {
            sandboxes: self.sandboxes.lock().iter().map(|(id, it)| (id.clone(), state(it))).collect(),
            snapshots: self
                .snapshots
                .lock()
                .iter()
                .filter(|(_, it)| it.purpose == Purpose::Keeping)
                .map(|(id, _)| id.clone())
                .collect(),
            volumes: volumes.filter_map(|entry| entry.file_name().into_string().ok()).collect(),
            images: self.images.all()?,
            is_short_of_room: disk.f_bavail < disk.f_blocks / 5,
            memory_used: memory_used().unwrap_or(0.0),
        })
    }

    async fn state_of(&self, id: &SandboxId) -> Option<State> {
        self.find(id).ok().map(|it| state(&it)).or_else(|| self.isolate(id).map(|_| State::Running))
    }

    async fn deposit_sandbox(self: Arc<Self>, id: SandboxId, object: String) -> Result<()> {
        let sandbox = self.find(&id)?;
        let (_turn, Blueprint { project, image, workspace, .. }) =
            (sandbox.disk_turn.lock().await, sandbox.blueprint.clone());
        if sandbox.instance.link().is_some() {
            return Err(Error::internal(format_args!("sandbox {id} has not stopped")));
        }
        self.deposit(sandbox.instance.dir.clone(), Footing { project, image, workspace }, &object).await
    }

    async fn fetch_sandbox(self: Arc<Self>, mut blueprint: Blueprint, object: String) -> Result<()> {
        self.provide_workspace(&blueprint.project, blueprint.workspace.as_ref()).await?;
        let parts = Parts { workspace: self.layer(&blueprint)?, image: self.image(&blueprint).await? };
        // An instance with no owner goes at the next start, whatever happens.
        let (instance, network) = (self.factory.blank()?, self.network(&mut blueprint)?);
        self.fetch(&object, &instance.dir).await?;
        let flushed =
            instance.with_factory(|factory, dir| factory.runtime.flush_disk(dir).map_err(failed)).await.flatten();
        if let Err(error) = flushed.and_then(|()| instance.assign(&blueprint.id)) {
            instance.discard().await;
            return Err(error);
        }
        self.insert(instance, network, blueprint, parts, None);
        Ok(())
    }

    async fn deposit_snapshot(self: Arc<Self>, id: SnapshotId) -> Result<()> {
        let snapshot = self.snapshots.lock().get(&id).cloned().ok_or_else(super::storage::gone)?;
        let is_there = snapshot.is_there.read().await;
        is_there.then_some(()).ok_or_else(super::storage::gone)?;
        self.deposit(self.snapshot_dir(&id), snapshot.footing.clone(), &object::snapshot(&id)).await
    }

    async fn fetch_snapshot(self: Arc<Self>, id: SnapshotId, footing: Footing) -> Result<()> {
        if !self.snapshots.lock().contains_key(&id) {
            self.fetch(&object::snapshot(&id), &self.snapshot_dir(&id)).await?;
            let parts = Parts { image: None, workspace: None };
            self.snapshots
                .lock()
                .insert(id, Snapshot { footing, purpose: Purpose::Keeping, parts, is_there: true.into() }.into());
        }
        Ok(())
    }

    async fn deposit_volume(self: Arc<Self>, id: String, object: String) -> Result<()> {
        let (dir, copy, parcels) = (self.factory.volume_dir(&id), self.factory.blank()?.dir, self.parcels()?);
        let (to, data_dir, headroom) = (copy.clone(), self.factory.data_dir.clone(), self.factory.headroom);
        let send = async {
            let from = dir.clone();
            space::require(
                &data_dir,
                self.with_runtime("measure the volume", move |runtime| runtime.disk_bytes(&from)).await?,
                headroom,
            )?;
            let disk = self.with_runtime("copy the volume", move |runtime| {
                fs::create_dir(&to)
                    .and_then(|()| runtime.copy_volume(&dir, &to))
                    .and_then(|()| runtime.disk_path(&to, false))
            });
            parcels.send(&object, vec![(disk.await?, Place::VolumeOf(PathBuf::new()))]).await
        };
        send.await.and(self.remove(copy).await)
    }

    async fn fetch_volume(self: Arc<Self>, id: String, object: String) -> Result<()> {
        let (draft, dir) = (self.factory.blank()?.dir, self.factory.volume_dir(&id));
        self.fetch(&object, &draft).await?;
        self.with_runtime("keep the volume", move |runtime| {
            runtime
                .remove(&dir, None)
                .and_then(|()| fs::rename(&draft, &dir))
                .inspect_err(|_| drop(runtime.remove(&draft, None)))?;
            fs::File::open(dir.parent().unwrap_or(&dir))?.sync_all()
        })
        .await
    }

    async fn deposit_image(&self, id: &Digest) -> Result<()> {
        self.images.deposit(self.parcels()?, id).await
    }

    async fn deposit_workspace(&self, project: &Name, id: &WorkspaceId) -> Result<()> {
        let layer = self.workspaces.hold(project, id)?;
        self.parcels()?.send_folder(&object::workspace(project, id), layer.dir().into()).await
    }

    async fn objects_of(&self, id: &Digest) -> Result<Vec<String>> {
        Images::objects_of(self.parcels()?, id).await
    }

    async fn hold_all(&self, is_held: bool) {
        let sandboxes: Vec<_> = self.sandboxes.lock().values().cloned().collect();
        self.isolates.lock().values().filter(|_| is_held).for_each(|it| it.interrupt(Interruption::Stop));
        let switch = async |sandbox: Arc<Sandbox>| {
            // A snapshot that is being taken must not be thawed.
            let _turn = if is_held { None } else { Some(sandbox.disk_turn.lock().await) };
            if !sandbox.is_paused.load(Ordering::Relaxed)
                && let Err(error) = sandbox.instance.set_frozen(is_held).await
            {
                tracing::error!(sandbox = sandbox.blueprint.id.as_str(), %error, is_held, "cannot hold or release a sandbox");
            }
        };
        let switches: Vec<_> = sandboxes.into_iter().map(switch).collect();
        stream::iter(switches).buffer_unordered(HELD_AT_ONCE).collect().await
    }
}
