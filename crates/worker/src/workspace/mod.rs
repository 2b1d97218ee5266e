//! Uploaded folders, kept as immutable layers: `PROJECT/ID/files`, beside a record.

mod unpack;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Name, Result, Workspace, WorkspaceId};
use stockade_runtime::remove_tree;
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};
use unpack::Unpacker;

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
/// Each upload occupies a thread.
const UPLOADS_AT_ONCE: usize = 64;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    size_bytes: u64,
}

pub struct Workspaces {
    dir: PathBuf,
    owner: Option<u32>,
    headroom: u64,
    held: Mutex<HashMap<PathBuf, Weak<PathBuf>>>,
    uploads: Arc<Semaphore>,
}

/// A layer in use. It is not pruned while this exists.
pub struct Layer {
    dir: Arc<PathBuf>,
    pub size_bytes: u64,
}

impl Layer {
    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }
}

impl Workspaces {
    pub fn open(dir: PathBuf, owner: Option<u32>, headroom: u64) -> io::Result<Self> {
        remove_tree(&dir.join(DRAFTS))?;
        fs::create_dir(dir.join(DRAFTS))?;
        Ok(Self { dir, owner, headroom, held: Mutex::default(), uploads: Arc::new(Semaphore::new(UPLOADS_AT_ONCE)) })
    }

    pub fn hold(&self, project: &Name, id: &WorkspaceId) -> Result<Layer> {
        let dir = self.dir.join(project.as_str()).join(id.as_str());
        let mut held = self.held.lock();
        let read = || {
            let file = fs::File::open(dir.join(RECORD))?;
            file.set_modified(SystemTime::now())?;
            io::Result::Ok(serde_json::from_str::<Record>(&io::read_to_string(file)?)?)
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

    pub async fn add(self: Arc<Self>, upload: Upload, archive: ByteStream) -> Result<Workspace> {
        let turn = self.uploads.clone().acquire_owned().await.map_err(Error::internal)?;
        let archive = SyncIoBridge::new(StreamReader::new(archive.map_err(io::Error::other)));
        blocking(move || {
            let (_turn, id) = (turn, WorkspaceId::random()?);
            let draft = self.dir.join(DRAFTS).join(id.as_str());
            let built = self.build(&draft, &upload, &id, io::BufReader::with_capacity(1 << 16, archive));
            let _ = remove_tree(&draft);
            self.prune();
            built.map(|size_bytes| Workspace { id, size_bytes })
        })
        .await?
    }

    fn build(&self, draft: &Path, upload: &Upload, id: &WorkspaceId, archive: impl io::Read) -> Result<u64> {
        let failed = |error: io::Error| Error::data_io("store the workspace", &error);
        let base = upload.base.as_ref().map(|base| self.hold(&upload.project, base)).transpose()?;
        let mut unpacker = Unpacker::new(draft.join("files"), self.owner, upload.max_mib, self.headroom)?;
        if let Some(base) = &base {
            unpacker.share(&base.files())?;
        }
        let size_bytes = unpacker.unpack(archive)?;
        let record = serde_json::to_vec(&Record { version: 1, size_bytes }).map_err(Error::internal)?;
        fs::write(draft.join(RECORD), record).map_err(failed)?;
        let project = self.dir.join(upload.project.as_str());
        fs::create_dir_all(&project).and_then(|()| fs::rename(draft, project.join(id.as_str()))).map_err(failed)?;
        Ok(size_bytes)
    }

    /// Removes old layers that no sandbox uses.
    pub fn prune(&self) {
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let age = |layer: &Path| fs::metadata(layer.join(RECORD)).ok()?.modified().ok()?.elapsed().ok();
        let mut doomed = Vec::new();
        for project in list(&self.dir).filter(|project| !project.ends_with(DRAFTS)) {
            let mut held = self.held.lock();
            held.retain(|_, users| users.strong_count() > 0);
            let unused = list(&project).filter(|layer| !held.contains_key(layer));
            let mut unused: Vec<_> = unused.map(|layer| (age(&layer).unwrap_or_default(), layer)).collect();
            unused.sort();
            for (rank, (age, layer)) in unused.into_iter().enumerate() {
                // The rename makes it vanish at once, however long removing it takes.
                let aside = self.dir.join(DRAFTS).join(layer.file_name().unwrap_or_default());
                if (age > KEPT_FOR || (rank >= KEPT_EACH && age > GRACE)) && fs::rename(&layer, &aside).is_ok() {
                    doomed.push(aside);
                }
            }
        }
        for error in doomed.iter().filter_map(|layer| remove_tree(layer).err()) {
            tracing::warn!(%error, "cannot remove an old workspace");
        }
    }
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
            let upload = Upload { project: project.clone(), base: None, max_mib: 1 };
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
