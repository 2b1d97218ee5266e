//! Reviews of this host's sandboxes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use async_trait::async_trait;
use stockade_api::{Code, Error, PromoteRequest, Result, Review, SandboxId, WORKSPACE_PATH, WorkspaceId};
use stockade_changes::{Goal, Stack, Task, write_patch};
use stockade_image::inside::Owners;

use super::LocalWorker;
use super::instance::Fittings;
use super::sandbox::Sandbox;
use crate::pipes::stream_of;
use crate::reviews::{Folder, Stored};
use crate::{ByteStream, ON_CHANGES, Reviews, Upload, blocking, space};

/// A symlink to `=` and the stamp of a stopped sandbox's workspace, which saves mounting its disk.
const STAMP: &str = "stamp";

/// Before the disk can change.
pub fn forget_stamp(dir: &Path) -> Result<()> {
    let forgotten = fs::remove_file(dir.join(STAMP)).and_then(|()| fs::File::open(dir)?.sync_all());
    forgotten.or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(Error::data_io("prepare the sandbox's folder", &error)),
    })
}

pub fn text(task: &Task) -> Result<String> {
    serde_json::to_string(task).map(|task| format!("{ON_CHANGES}{task}")).map_err(Error::internal)
}

pub fn unreadable(action: &str, error: &io::Error) -> Error {
    let message = format!("cannot {action}: {:.500}", error.to_string().replace(char::is_control, " "));
    match error.kind() {
        io::ErrorKind::StorageFull => Error::data_io(action, error),
        io::ErrorKind::FileTooLarge => {
            Error::new(Code::TooLarge, message, "remove some of it, or for a diff, list it in .gitignore")
        }
        _ => Error::invalid(message, "check that path in the sandbox"),
    }
}

impl LocalWorker {
    pub(super) fn task(&self, sandbox: &Sandbox, goal: Goal) -> Result<Task> {
        let Sandbox { blueprint, parts, .. } = sandbox;
        if (parts.image.is_some(), parts.workspace.is_some())
            != (blueprint.image.is_some(), blueprint.workspace.is_some())
        {
            return Err(Error::internal(format_args!(
                "the template or the upload of sandbox {} is gone",
                blueprint.id
            )));
        }
        let grant = sandbox.network.grant.lock().clone();
        let overlays =
            self.factory.overlays(&Fittings::new(parts, &grant, Default::default())).map_err(Error::internal)?;
        let stacks = overlays.into_iter().enumerate().map(|(index, overlay)| Stack {
            at: overlay.at.unwrap_or_else(|| Path::new("/").join(if index == 0 { "" } else { &overlay.name })),
            upper: Some(Path::new(&overlay.name).join("upper")),
            lower: overlay.layers,
        });
        let volumes = blueprint.volumes.iter().map(|(_, mount)| mount.path.clone());
        Ok(Task {
            stacks: stacks.collect(),
            is_trusted: self.images.owners == Owners::Exact,
            hidden: grant.files().hidden.into_iter().chain(volumes).map(PathBuf::from).collect(),
            most_bytes: blueprint.limits.disk_mib << 20,
            goal,
        })
    }

    /// See [`stockade_changes::Found::stamp`].
    async fn stamp(&self, sandbox: &Sandbox, path: &str) -> Result<String> {
        let _turn = sandbox.disk_turn.lock().await;
        let task = text(&self.task(sandbox, Goal::Stamp(path.into()))?)?;
        let is_workspace = path == WORKSPACE_PATH && sandbox.blueprint.workspace.is_some();
        let is_kept = is_workspace && sandbox.instance.link().is_none();
        let stamp = sandbox.instance.with_factory(move |factory, dir| {
            if let Some(kept) = fs::read_link(dir.join(STAMP)).ok().filter(|_| is_kept) {
                return Ok(kept.to_string_lossy().trim_start_matches('=').into());
            }
            let stamp = match !is_workspace || factory.runtime.workspace_changed(dir)? {
                true => factory.runtime.read_disk(dir, task, fs::File::open("/dev/null")?.into())?,
                false => String::new(),
            };
            let _ = is_kept.then(|| std::os::unix::fs::symlink(format!("={stamp}"), dir.join(STAMP)));
            Ok(stamp)
        });
        stamp.await?.map_err(|error| unreadable("read the workspace", &error))
    }

    async fn stored(&self, id: &SandboxId, hash: &str) -> Result<(Arc<Sandbox>, Stored)> {
        let (sandbox, hash) = (self.find(id)?, hash.to_owned());
        let folder = Folder::of(&sandbox.instance.dir, id);
        Ok((sandbox, blocking(move || folder.open(&hash)).await??))
    }
}

#[async_trait]
impl Reviews for LocalWorker {
    async fn awaits_review(&self, id: &SandboxId) -> bool {
        let Some(sandbox) = self.find(id).ok().filter(|it| it.blueprint.workspace.is_some()) else { return false };
        let Ok(stamp) = self.stamp(&sandbox, WORKSPACE_PATH).await else { return true };
        let folder = Folder::of(&sandbox.instance.dir, id);
        !stamp.is_empty() && blocking(move || folder.promoted_stamp()).await.flatten().ok() != Some(stamp)
    }

    async fn review(&self, id: &SandboxId, path: String) -> Result<Review> {
        let sandbox = self.find(id)?;
        let mut task = self.task(&sandbox, Goal::Review(path.clone().into()))?;
        self.factory.require_space()?;
        task.most_bytes = task.most_bytes.min(space::room(&self.factory.data_dir, self.factory.headroom)?);
        let (task, id) = (text(&task)?, id.clone());
        let make = sandbox.instance.with_factory(move |factory, dir| {
            let folder = Folder::of(dir, &id);
            let draft = folder.draft()?;
            let offset = draft.reopen().and_then(|file| factory.runtime.read_disk(dir, task, file.into()));
            let offset = offset.map_err(|error| unreadable(&format!("compare {path:.200}"), &error))?;
            folder.open(&folder.publish(draft, offset.parse().map_err(Error::internal)?, path)?)
        });
        Ok(sandbox.while_still(make).await??.review)
    }

    async fn find_review(&self, id: &SandboxId, hash: &str) -> Result<Review> {
        let (sandbox, Stored { review, found, .. }) = self.stored(id, hash).await?;
        Ok(Review { outdated: self.stamp(&sandbox, &review.path).await.ok() != Some(found.stamp), ..review })
    }

    async fn patch(&self, id: &SandboxId, hash: &str) -> Result<ByteStream> {
        let (_, Stored { review, found, content }) = self.stored(id, hash).await?;
        Ok(stream_of(move |output| {
            write_patch(output, &review.changes, &found.blobs, &content).map_err(Error::internal)
        }))
    }

    async fn promotion(&self, id: &SandboxId, hash: &str, request: PromoteRequest) -> Result<ByteStream> {
        let (_, stored) = self.stored(id, hash).await?;
        Ok(stream_of(move |output| stored.pack(output, &request, false)))
    }

    async fn promoted_workspace(
        &self,
        id: &SandboxId,
        hash: &str,
        request: PromoteRequest,
        upload: Upload,
    ) -> Result<WorkspaceId> {
        let (_, stored) = self.stored(id, hash).await?;
        Ok(self.workspaces.clone().add(upload, stream_of(move |output| stored.pack(output, &request, true))).await?.id)
    }

    async fn mark_promoted(&self, id: &SandboxId, hash: &str, request: PromoteRequest) -> Result<()> {
        let (sandbox, hash) = (self.find(id)?, hash.to_owned());
        let (_turn, folder) = (sandbox.disk_turn.lock().await, Folder::of(&sandbox.instance.dir, id));
        blocking(move || folder.mark_promoted(&hash, &request)).await?
    }
}
