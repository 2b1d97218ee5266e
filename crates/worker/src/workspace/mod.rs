//! Uploaded folders, kept as immutable layers: `PROJECT/ID/files`, beside a record.

mod unpack;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Name, Result, Workspace, WorkspaceId};
use stockade_runtime::remove_tree;
use tokio::sync::Semaphore;
use unpack::Unpacker;

use crate::parcel::Parcels;
use crate::{ByteStream, Upload, blocking};

const RECORD: &str = "workspace.json";
/// No project has this name.
const DRAFTS: &str = ".drafts";
/// A layer that no sandbox uses is kept this long, for the next upload to build on,
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// unless the project has this many newer ones
const KEPT_EACH: usize = 16;
/// and its uploader has had this long to create a sandbox from it.
const GRACE: Duration = Duration::from_secs(300);
/// For each project. An upload occupies a thread.
const UPLOADS_AT_ONCE: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    size_bytes: u64,
}

impl Record {
    fn read(file: fs::File) -> io::Result<Self> {
        Ok(serde_json::from_str(&io::read_to_string(file)?)?)
    }
}

pub struct Workspaces {
    dir: PathBuf,
    owner: Option<u32>,
    headroom: u64,
    held: Mutex<HashMap<PathBuf, Weak<PathBuf>>>,
    uploads: Mutex<HashMap<Name, Arc<Semaphore>>>,
    /// Held while one is fetched, so that a burst of creates does it once.
    fetching: tokio::sync::Mutex<()>,
}

/// A layer in use. It is not pruned while this exists.
#[derive(Clone)]
pub struct Layer {
    dir: Arc<PathBuf>,
    pub size_bytes: u64,
}

impl Layer {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }
}

impl Workspaces {
    pub fn open(dir: PathBuf, owner: Option<u32>, headroom: u64) -> io::Result<Self> {
        remove_tree(&dir.join(DRAFTS))?;
        fs::create_dir(dir.join(DRAFTS))?;
        Ok(Self {
            dir,
            owner,
            headroom,
            held: Mutex::default(),
            uploads: Mutex::default(),
            fetching: Default::default(),
        })
    }

    pub fn hold(&self, project: &Name, id: &WorkspaceId) -> Result<Layer> {
        let dir = self.dir.join(project.as_str()).join(id.as_str());
        let mut held = self.held.lock();
        let read = || {
            let file = fs::File::open(dir.join(RECORD))?;
            file.set_modified(SystemTime::now())?;
            Record::read(file)
        };
        let record = read().map_err(|_| {
            Error::new(
                Code::WorkspaceNotFound,
                format!("there is no workspace `{id}` in this project"),
                "upload it again",
            )
        })?;
        let shared = held.get(&dir).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(dir.clone()));
        held.insert(dir, Arc::downgrade(&shared));
        Ok(Layer { dir: shared, size_bytes: record.size_bytes })
    }

    /// Unless it is here, or the cluster's storage lacks it too.
    pub async fn fetch(&self, parcels: &Parcels, project: &Name, id: &WorkspaceId) -> Result<()> {
        let (folder, draft) =
            (self.dir.join(project.as_str()), self.dir.join(DRAFTS).join(stockade_api::random_hex(8)?));
        let _turn = if self.hold(project, id).is_ok() { return Ok(()) } else { self.fetching.lock().await };
        if self.hold(project, id).is_ok() {
            return Ok(());
        }
        crate::space::require(&self.dir, 0, self.headroom)?;
        let (received, to) =
            (parcels.receive_folder(&crate::object::workspace(project, id), &draft).await, folder.join(id.as_str()));
        let keep = |from: PathBuf| {
            // It has just been used, however old the upload is.
            fs::File::open(from.join(RECORD))?.set_modified(SystemTime::now())?;
            rustix::fs::syncfs(fs::File::open(&from)?)?;
            fs::create_dir_all(folder).and_then(|()| fs::rename(from, to))
        };
        let finish = move || {
            let kept = received
                .and_then(|it| it.map_or(Ok(()), keep).map_err(|error| Error::data_io("store the workspace", &error)));
            let _ = remove_tree(&draft);
            kept
        };
        blocking(finish).await?
    }

    pub async fn add(self: Arc<Self>, upload: Upload, archive: ByteStream) -> Result<Workspace> {
        let new_turns = || Arc::new(Semaphore::new(UPLOADS_AT_ONCE as usize));
        let turns = self.uploads.lock().entry(upload.project.clone()).or_insert_with(new_turns).clone();
        // Under a quota, uploads go one at a time, so that each knows what is left.
        let needed = if upload.quota_mib.is_some() { UPLOADS_AT_ONCE } else { 1 };
        let turn = turns.acquire_many_owned(needed).await.map_err(Error::internal)?;
        let archive = crate::pipes::reader(archive);
        blocking(move || (self.store(&upload, archive), turn).0).await?
    }

    pub fn store(&self, upload: &Upload, archive: impl io::Read) -> Result<Workspace> {
        let (id, mut archive) = (WorkspaceId::random()?, io::BufReader::with_capacity(1 << 16, archive));
        // An upload that changes nothing is its base, so a build on it finds its steps without reading a file.
        if let Some(id) = upload.base.clone()
            && upload.quota_mib.is_none()
            && io::BufRead::fill_buf(&mut archive).is_ok_and(|start| start == stockade_archive::TRAILER)
            && let size_bytes = self.hold(&upload.project, &id)?.size_bytes
            && size_bytes >> 20 < upload.max_mib
        {
            return Ok(Workspace { id, size_bytes });
        }
        let draft = self.dir.join(DRAFTS).join(id.as_str());
        let built = self.build(&draft, upload, &id, archive);
        let _ = remove_tree(&draft);
        self.prune_project(&self.dir.join(upload.project.as_str()), upload.quota_mib);
        built.map(|size_bytes| Workspace { id, size_bytes })
    }

    fn build(&self, draft: &Path, upload: &Upload, id: &WorkspaceId, archive: impl io::Read) -> Result<u64> {
        let failed = |error: io::Error| Error::data_io("store the workspace", &error);
        let project = self.dir.join(upload.project.as_str());
        let in_use: u64 =
            survey(&project, &self.held.lock()).iter().filter(|it| it.is_held).map(|it| it.size_bytes).sum();
        let left_mib =
            upload.quota_mib.map(|quota| quota.saturating_sub(in_use >> 20)).filter(|left| *left < upload.max_mib);
        let over_quota = |error: Error| match left_mib {
            Some(left) if error.code == Code::TooLarge => Error::new(
                Code::QuotaExceeded,
                format!("the project's `disk_mib` quota leaves {left} MiB for another workspace"),
                "delete sandboxes that have a workspace, or upload less",
            ),
            _ => error,
        };
        let base = upload.base.as_ref().map(|base| self.hold(&upload.project, base)).transpose()?;
        let mut unpacker =
            Unpacker::new(draft.join("files"), self.owner, left_mib.unwrap_or(upload.max_mib), self.headroom)?;
        if let Some(base) = &base {
            unpacker.share(&base.files())?;
        }
        let size_bytes = unpacker.unpack(archive).map_err(over_quota)?;
        let record = serde_json::to_vec(&Record { version: 1, size_bytes }).map_err(Error::internal)?;
        fs::write(draft.join(RECORD), record).map_err(failed)?;
        fs::create_dir_all(&project).and_then(|()| fs::rename(draft, project.join(id.as_str()))).map_err(failed)?;
        Ok(size_bytes)
    }

    /// Removes old layers that no sandbox uses.
    pub fn prune(&self) {
        list(&self.dir).filter(|project| !project.ends_with(DRAFTS)).for_each(|it| self.prune_project(&it, None));
    }

    /// Prunes now and then, for as long as anyone else holds `this`.
    pub async fn keep_pruning(this: Weak<Self>) {
        while let Some(workspaces) = this.upgrade() {
            let _ = blocking(move || workspaces.prune()).await;
            tokio::time::sleep(GRACE).await;
        }
    }

    /// Under a quota, also removes as many unused layers as it takes to meet it, oldest first.
    fn prune_project(&self, project: &Path, quota_mib: Option<u64>) {
        let (mut held, mut doomed) = (self.held.lock(), Vec::new());
        held.retain(|_, users| users.strong_count() > 0);
        let (in_use, mut unused): (Vec<_>, Vec<_>) = survey(project, &held).into_iter().partition(|it| it.is_held);
        let mut total: u64 = in_use.iter().map(|layer| layer.size_bytes).sum();
        unused.sort_by_key(|layer| layer.age);
        for (rank, Stored { dir, age, size_bytes, .. }) in unused.into_iter().enumerate() {
            total += size_bytes;
            let is_surplus =
                (rank >= KEPT_EACH && age > GRACE) || (rank > 0 && quota_mib.is_some_and(|it| total >> 20 >= it));
            // The rename makes it vanish at once, however long removing it takes.
            let aside = self.dir.join(DRAFTS).join(dir.file_name().unwrap_or_default());
            if (age > KEPT_FOR || is_surplus) && fs::rename(&dir, &aside).is_ok() {
                doomed.push(aside);
            }
        }
        drop(held);
        for error in doomed.iter().filter_map(|layer| remove_tree(layer).err()) {
            tracing::warn!(%error, "cannot remove an old workspace");
        }
    }
}

struct Stored {
    dir: PathBuf,
    /// Since it was last uploaded or used.
    age: Duration,
    size_bytes: u64,
    is_held: bool,
}

fn list(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn survey(project: &Path, held: &HashMap<PathBuf, Weak<PathBuf>>) -> Vec<Stored> {
    let describe = |dir: PathBuf| {
        let file = fs::File::open(dir.join(RECORD)).ok()?;
        let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let size_bytes = Record::read(file).map_or(0, |record| record.size_bytes);
        Some(Stored { is_held: held.get(&dir).is_some_and(|users| users.strong_count() > 0), dir, age, size_bytes })
    };
    list(project).filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;

    #[tokio::test]
    async fn only_old_unused_layers_are_pruned() {
        let dir = tempfile::tempdir().unwrap();
        let workspaces = Arc::new(Workspaces::open(dir.path().into(), None, 0).unwrap());
        let project = Name::default_project();
        let mut ids = Vec::new();
        for _ in 0..3 {
            let upload = Upload { project: project.clone(), base: None, max_mib: 1, quota_mib: None };
            let empty = futures_util::stream::iter([Ok(vec![0; 1024].into())]).boxed();
            ids.push(workspaces.clone().add(upload, empty).await.unwrap().id);
        }
        let _in_use = workspaces.hold(&project, &ids[0]).unwrap();
        for id in &ids[..2] {
            let record = fs::File::open(dir.path().join("default").join(id.as_str()).join(RECORD)).unwrap();
            record.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        workspaces.prune();
        assert_eq!(ids.iter().map(|id| workspaces.hold(&project, id).is_ok()).collect::<Vec<_>>(), [true, false, true]);
    }
}
