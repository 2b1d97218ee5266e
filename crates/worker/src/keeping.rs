//! The part of a worker that keeps, copies and reads sandboxes' files from outside. None of it wakes a sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockade_api::{Name, PromoteRequest, Result, Review, SandboxId, SnapshotId, WorkspaceId};

use crate::{Blueprint, ByteStream, Digest, Image, Presets, Upload};

/// What a snapshot keeps from being removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footing {
    pub project: Name,
    pub image: Option<Digest>,
    pub workspace: Option<WorkspaceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// It is flushed.
    Keeping,
    Copying,

    /// The one sandbox that is made from it takes its disk.
    OneCopy,
    /// The same, and only its files are wanted.
    Reading,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrived {
    pub image: Option<Image>,
    pub workspace: Option<WorkspaceId>,
}

#[async_trait]
pub trait Storage: Send + Sync {
    /// Comes before all else. Removes every snapshot and volume but these, and gives the ids of those that it lacks.
    async fn reconcile_storage(
        &self,
        snapshots: Vec<(SnapshotId, Footing)>,
        volumes: Vec<String>,
    ) -> Result<Vec<String>>;

    async fn disk_bytes(&self, id: &SandboxId) -> Result<u64>;

    /// Gives its size, and whether it has memory. The workload stands still meanwhile. A failure leaves nothing behind.
    async fn snapshot(&self, id: &SandboxId, snapshot: &SnapshotId, purpose: Purpose) -> Result<(u64, bool)>;

    /// Puts a copy of the snapshot in the place of a stopped sandbox's disk, all at once and flushed.
    async fn restore(&self, id: &SandboxId, snapshot: &SnapshotId) -> Result<()>;

    /// One that is not there is no error, here and for a volume.
    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()>;

    async fn create_volume(&self, volume: &str, size_mib: u64) -> Result<()>;

    async fn volume_bytes(&self, volume: &str) -> Result<u64>;

    async fn delete_volume(&self, volume: &str) -> Result<()>;

    /// The sandbox as it is when this returns, as one archive that starts with `manifest`.
    async fn export(&self, id: &SandboxId, manifest: Vec<u8>) -> Result<ByteStream>;

    /// An archive of these files, by their paths in the data directory, and of all that this worker keeps. No image that
    /// is there now is missing from it, and each disk is as it was at one moment.
    async fn back_up(self: Arc<Self>, files: Vec<(String, ByteStream)>) -> Result<ByteStream>;

    /// Makes a stopped sandbox from such an archive. With `presets`, its image is the archive's, and is settled already.
    async fn import(
        &self,
        blueprint: Blueprint,
        presets: Option<Presets>,
        upload: Upload,
        archive: ByteStream,
    ) -> Result<Arrived>;
}

/// `hash` may be [`stockade_api::LATEST_REVIEW`], or a unique prefix.
#[async_trait]
pub trait Reviews: Send + Sync {
    /// Whether its workspace has changes that have not been promoted. True also when that cannot be ruled out.
    async fn awaits_review(&self, id: &SandboxId) -> bool;

    /// Keeps the changes below `path` as they are now. The workload stands still meanwhile.
    async fn review(&self, id: &SandboxId, path: String) -> Result<Review>;

    async fn find_review(&self, id: &SandboxId, hash: &str) -> Result<Review>;

    async fn patch(&self, id: &SandboxId, hash: &str) -> Result<ByteStream>;

    /// A tar archive with each new content under its SHA-256, or for commits with their files below `objects`.
    async fn promotion(&self, id: &SandboxId, hash: &str, request: PromoteRequest) -> Result<ByteStream>;

    /// The uploaded workspace with those changes, or with the commits' objects.
    async fn promoted_workspace(
        &self,
        id: &SandboxId,
        hash: &str,
        request: PromoteRequest,
        upload: Upload,
    ) -> Result<WorkspaceId>;

    async fn mark_promoted(&self, id: &SandboxId, hash: &str, request: PromoteRequest) -> Result<()>;
}
