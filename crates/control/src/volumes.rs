//! A project's volumes.

use std::path::{Component, Path, PathBuf};

use stockade_api::{Code, CreateVolume, Error, Limit, Limits, Name, Page, Result, SandboxId, Volume, VolumeMount};
use stockade_api::{WORKSPACE_PATH, random_hex};
use stockade_store::{VolumeRecord, now};

use crate::operation::Operation;
use crate::{Caller, Control, validate};

const MAX_MOUNTS: usize = 8;

/// An absolute path, without `.` or a slash too many.
pub(crate) fn plain_path(text: &str) -> Result<String> {
    validate::path("path", Some(text))?;
    let path: PathBuf = Path::new(text).components().collect();
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let message = format!("`{:.200}` is not an absolute path without `..`", text.escape_debug().to_string());
        return Err(Error::invalid(message, "give a path in the sandbox, such as /home/user/data"));
    }
    Ok(path.to_string_lossy().into())
}

impl Control {
    pub async fn create_volume(&self, caller: Caller, request: CreateVolume) -> Result<Volume> {
        let defaults = self.settings.default_limits;
        let size_mib = request.size_mib.unwrap_or(defaults.disk_mib);
        validate::limits(&Limits { disk_mib: size_mib, ..defaults }, &self.largest)?;
        if request.size_mib.is_some() && !self.enforces_sizes() {
            let hint = "leave the size out, or run the server as root";
            return Err(Error::new(Code::UnenforceableLimit, "this server cannot enforce a volume's size", hint));
        }
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "create_volume", &request.name)?).await?;
            let create = async {
                let (id, worker) = (random_hex(8)?, control.store.worker().into());
                let _files = control.require_open().map(|()| control.hold_files(&id))?.await;
                let new = VolumeRecord {
                    id,
                    project: caller.project,
                    name: request.name,
                    worker,
                    size_mib,
                    created_at: now(),
                    copy: None,
                    is_stored: false,
                    generation: 0,
                    recovered: None,
                };
                control.worker.create_volume(&new.id, size_mib).await?;
                match control.store.insert_volume(new.clone()).await {
                    Ok(()) => {}
                    // It may have been committed all the same. If not, upkeep removes the files.
                    Err(error) if error.code == Code::Unavailable => return Err(error),
                    Err(error) => return control.worker.delete_volume(&new.id).await.and(Err(error)),
                }
                control.store.flush().await?;
                Ok(control.describe_volume(new, Vec::new()).await)
            };
            control.conclude(operation, create.await).await
        })
        .await
    }

    pub async fn list_volumes(&self, caller: Caller) -> Result<Page<Volume>> {
        let mut items = Vec::new();
        for (record, sandboxes) in self.store.volumes(Some(caller.project)).await? {
            items.push(self.describe_volume(record, sandboxes).await);
        }
        Ok(Page { items, next: None })
    }

    pub async fn delete_volume(&self, caller: Caller, name: Name) -> Result<()> {
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "delete_volume", &name)?).await?;
            let delete = async {
                let VolumeRecord { id, copy, .. } = control.store.delete_volume(caller.project, name).await?;
                control.discard_copy(copy).await;
                control.store.flush().await.and(control.worker.delete_volume(&id).await)
            };
            control.conclude(operation, delete.await).await
        })
        .await
    }

    /// Each with its volume's id.
    pub(crate) async fn find_volumes(
        &self,
        caller: &Caller,
        mounts: Vec<VolumeMount>,
    ) -> Result<Vec<(String, VolumeMount)>> {
        if mounts.len() > MAX_MOUNTS {
            return Err(Error::new(
                Code::TooLarge,
                format!("a sandbox mounts up to {MAX_MOUNTS} volumes"),
                "merge some of them",
            ));
        }
        let (mut found, mut volumes): (Vec<(String, VolumeMount)>, Vec<_>) = Default::default();
        for mount in mounts {
            let path = plain_path(&mount.path)?;
            let is_taken = ["/", WORKSPACE_PATH].contains(&&*path)
                || ["/proc", "/sys", "/dev"].iter().any(|it| Path::new(&path).starts_with(it));
            let nests = |other: &str| Path::new(&path).starts_with(other) || Path::new(other).starts_with(&path);
            if is_taken || path.len() > 255 || found.iter().any(|(_, other)| nests(&other.path)) {
                let hint =
                    "use up to 255 bytes: not /, /workspace, /proc, /sys or /dev, and not in or around another volume";
                return Err(Error::invalid(format!("a volume cannot be mounted at `{path:.200}`"), hint));
            }
            let volume = self.store.volume(caller.project.clone(), mount.name.clone()).await?;
            found.push((volume.id.clone(), VolumeMount { path, ..mount }));
            volumes.push(volume);
        }
        self.require_volumes_here(&volumes).map(|()| found)
    }

    fn enforces_sizes(&self) -> bool {
        !self.worker.offer().unenforced.contains(&Limit::DiskMib)
    }

    async fn describe_volume(&self, record: VolumeRecord, sandboxes: Vec<SandboxId>) -> Volume {
        Volume {
            name: record.name,
            size_mib: self.enforces_sizes().then_some(record.size_mib),
            used_bytes: match record.worker == self.store.worker() {
                true => self.worker.volume_bytes(&record.id).await.ok(),
                false => record.copy.map(|copy| copy.bytes),
            },
            recovered: record.recovered,
            sandboxes,
            created_at: jiff::Timestamp::from_millisecond(record.created_at).unwrap_or_default(),
        }
    }
}
