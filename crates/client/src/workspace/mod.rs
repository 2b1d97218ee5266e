//! Uploads a folder. The folder is only ever read.

mod git_config;
mod index;
mod origins;
mod pack;
mod scan;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hyper::Method;
use index::Index;
pub use origins::origin_of;
use scan::{Listing, Stamp};
use stockade_api::{Code, Error, InProject, Name, Result, Workspace, WorkspaceId};
use stockade_dockerfile::Ignore;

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
        format!("cannot read the folder to upload: {error}"),
        "check the folder, or list the path in its .gitignore, or for a build in its .dockerignore",
    )
}

impl Client {
    /// Uploads what has changed since this folder was last sent to this server.
    pub async fn upload(&self, folder: &Folder) -> Result<WorkspaceId> {
        let include = folder.include.clone();
        self.upload_listed(folder, None, "", move |root, private| scan::scan(root, &include, private)).await
    }

    /// The same for a build's context, of which `ignore` and not git says what stays out.
    pub async fn upload_context(&self, at: &InProject, folder: &Folder, ignore: Ignore) -> Result<WorkspaceId> {
        let project = at.project.as_ref().map(Name::as_str);
        let purpose = format!("\0context {}", project.unwrap_or_default());
        self.upload_listed(folder, project, &purpose, move |root, private| scan::context(root, &ignore, private)).await
    }

    async fn upload_listed(
        &self,
        folder: &Folder,
        project: Option<&str>,
        purpose: &str,
        list: impl FnOnce(&Path, Option<PathBuf>) -> io::Result<Listing> + Send + 'static,
    ) -> Result<WorkspaceId> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.path.display()));
        let root = folder.path.canonicalize().map_err(named).map_err(unreadable)?;
        let index = Index::of(&root, &(self.0.identity() + purpose));
        let data_dir = self.0.local_server().and_then(|server| server.data_dir.canonicalize().ok());
        let scanned = root.clone();
        let listing = tokio::task::spawn_blocking(move || list(&scanned, data_dir));
        let (last, listing) = (index.load(), listing.await);
        let listing = Arc::new(listing.map_err(Error::internal)?.map_err(unreadable)?);
        let query = [("disk_mib", folder.disk_mib.map(|mib| mib.to_string())), ("project", project.map(String::from))];

        let mut sent = None;
        if let Some((base, before)) = last {
            let is_same = before == *listing && listing.values().all(Stamp::is_settled);
            let [now, before] = if is_same { Default::default() } else { [listing.clone(), before.into()] };
            match self.send_changes(&query, root.clone(), now, Some(base.clone()), before).await {
                Ok(id) if is_same && id == base => {
                    origins::remember(&id, &root);
                    return Ok(id);
                }
                // The server has dropped it, or it is too large with what has since been removed.
                Err(error) if matches!(error.code, Code::WorkspaceNotFound | Code::TooLarge | Code::QuotaExceeded) => {}
                result => sent = Some(result?),
            }
        }
        let id = match sent {
            Some(id) => id,
            None => self.send_changes(&query, root.clone(), listing.clone(), None, Arc::default()).await?,
        };
        index.save(&id, &listing);
        origins::remember(&id, &root);
        Ok(id)
    }

    async fn send_changes(
        &self,
        query: &[(&str, Option<String>)],
        root: PathBuf,
        now: Arc<Listing>,
        base: Option<WorkspaceId>,
        before: Arc<Listing>,
    ) -> Result<WorkspaceId> {
        let query = [query, &[("base", base.map(|id| id.to_string()))]].concat();
        let query = serde_urlencoded::to_string(query).map_err(Error::internal)?;
        let (writer, body) = bridge::body();
        let packing = tokio::task::spawn_blocking(move || pack::pack(&root, &before, &now, writer));
        match self.0.send(Method::POST, &format!("/workspaces?{query}"), body).await {
            Ok(reply) => Ok(reply.json::<Workspace>().await?.id),
            Err(error) => Err(bridge::cause(error, packing, unreadable).await),
        }
    }
}
