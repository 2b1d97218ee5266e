//! Uploads a folder. The folder is only ever read.

mod git_config;
mod index;
mod pack;
mod scan;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hyper::Method;
use index::Index;
use scan::Listing;
use stockade_api::{Code, Error, Result, Workspace, WorkspaceId};

use crate::{Client, bridge};

/// A folder to upload.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// Patterns, as in `.gitignore`, for files to send although git ignores them.
    pub include: Vec<String>,
    /// The disk of the sandbox that it is for, if that is not the default.
    pub disk_mib: Option<u64>,
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(
        format!("cannot read the workspace: {error}"),
        "check the folder, or list the path in its .gitignore",
    )
}

impl Client {
    /// Uploads what has changed since this folder was last sent to this server.
    pub async fn upload(&self, folder: &Folder) -> Result<WorkspaceId> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.path.display()));
        let root = folder.path.canonicalize().map_err(named).map_err(unreadable)?;
        let index = Index::of(&root, &self.0.identity());
        let data_dir = self.0.local_server().and_then(|server| server.data_dir.canonicalize().ok());
        let (include, scanned) = (folder.include.clone(), root.clone());
        let listing = tokio::task::spawn_blocking(move || scan::scan(&scanned, &include, data_dir)).await;
        let listing = Arc::new(listing.map_err(Error::internal)?.map_err(unreadable)?);

        let mut sent = None;
        if let Some((base, before)) = index.load() {
            match self.send_changes(folder, root.clone(), listing.clone(), Some(base), before).await {
                // The server has dropped it, or it is too large with what has since been removed.
                Err(error) if matches!(error.code, Code::WorkspaceNotFound | Code::TooLarge | Code::QuotaExceeded) => {}
                result => sent = Some(result?),
            }
        }
        let id = match sent {
            Some(id) => id,
            None => self.send_changes(folder, root, listing.clone(), None, Listing::new()).await?,
        };
        index.save(&id, &listing);
        Ok(id)
    }

    async fn send_changes(
        &self,
        folder: &Folder,
        root: PathBuf,
        now: Arc<Listing>,
        base: Option<WorkspaceId>,
        before: Listing,
    ) -> Result<WorkspaceId> {
        let query = [("base", base.map(|id| id.to_string())), ("disk_mib", folder.disk_mib.map(|mib| mib.to_string()))];
        let query = serde_urlencoded::to_string(query).map_err(Error::internal)?;
        let (writer, body) = bridge::body();
        let packing = tokio::task::spawn_blocking(move || pack::pack(&root, &before, &now, writer));
        match self.0.send(Method::POST, &format!("/workspaces?{query}"), body).await {
            Ok(reply) => Ok(reply.json::<Workspace>().await?.id),
            Err(error) => Err(bridge::cause(error, packing, unreadable).await),
        }
    }
}
