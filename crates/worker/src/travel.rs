//! The part of a worker that puts files in a cluster's storage, and fetches them from there.
//!
//! Images and workspaces need no call to be fetched: a worker that has such storage looks there for one that it lacks.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockade_api::{Name, Result, SandboxId, SnapshotId, State, WorkspaceId};

use crate::{Blueprint, Digest, Footing};

/// The names of objects.
pub mod object {
    use super::*;

    /// Every name here starts with one of these.
    pub const FOLDERS: [&str; 6] = ["images", "layers", "workspaces", "snapshots", "sandboxes", "volumes"];

    pub fn image(id: &Digest) -> String {
        format!("images/{}", id.digits())
    }

    pub fn layer(key: &Digest) -> String {
        format!("layers/{}", key.digits())
    }

    pub fn workspace(project: &Name, id: &WorkspaceId) -> String {
        format!("workspaces/{project}/{id}")
    }

    pub fn snapshot(id: &SnapshotId) -> String {
        format!("snapshots/{id}")
    }

    /// Each copy has a name of its own, so a worker that has been replaced cannot overwrite its successor's.
    pub fn sandbox(id: &SandboxId) -> Result<String> {
        Ok(format!("sandboxes/{id}/{}", stockade_api::random_hex(8)?))
    }

    pub fn volume(id: &str) -> Result<String> {
        Ok(format!("volumes/{id}/{}", stockade_api::random_hex(8)?))
    }
}

/// What a worker has on its own disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stock {
    /// No isolate is among them.
    pub sandboxes: Vec<(SandboxId, State)>,
    pub snapshots: Vec<SnapshotId>,
    pub volumes: Vec<String>,
    pub images: Vec<Digest>,
    /// Less than a fifth of that disk is free.
    pub is_short_of_room: bool,
    /// Of the host's, from 0 to 1.
    pub memory_used: f64,
}

/// What is deposited is whole in the storage, with the image and the workspace below it, when the call returns.
#[async_trait]
pub trait Travel: Send + Sync {
    async fn stock(&self) -> Result<Stock>;

    /// `running`, `paused`, or without a machine `stopped`. Nothing for one that is not here.
    async fn state_of(&self, id: &SandboxId) -> Option<State>;

    /// One that is stopped, and stays so meanwhile.
    async fn deposit_sandbox(self: Arc<Self>, id: SandboxId, object: String) -> Result<()>;

    /// Makes a stopped sandbox of a sandbox's object, or of a snapshot's. A failure leaves nothing behind.
    async fn fetch_sandbox(self: Arc<Self>, blueprint: Blueprint, object: String) -> Result<()>;

    async fn deposit_snapshot(self: Arc<Self>, id: SnapshotId) -> Result<()>;

    /// Unless it is here. Calls for one snapshot must not overlap.
    async fn fetch_snapshot(self: Arc<Self>, id: SnapshotId, footing: Footing) -> Result<()>;

    /// As it is at one moment.
    async fn deposit_volume(self: Arc<Self>, id: String, object: String) -> Result<()>;

    /// In place of what is here, which no sandbox may have.
    async fn fetch_volume(self: Arc<Self>, id: String, object: String) -> Result<()>;

    /// Here and for a workspace, what the storage has already is not sent again.
    async fn deposit_image(&self, id: &Digest) -> Result<()>;

    async fn deposit_workspace(&self, project: &Name, id: &WorkspaceId) -> Result<()>;

    /// The objects of an image, if the storage has it.
    async fn objects_of(&self, id: &Digest) -> Result<Vec<String>>;

    /// Holds every sandbox still, whatever is being done with it, or lets those go on that are not paused.
    async fn hold_all(&self, is_held: bool);
}
