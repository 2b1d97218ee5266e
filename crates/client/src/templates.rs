//! Templates.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::Method;
use stockade_api::*;
use stockade_archive::Source;

use crate::copy::Counted;
use crate::policies::within;
use crate::transport::{Body, lost};
use crate::{Client, Lines, Progress, bridge};

fn template_path(name: &str, at: &InProject) -> String {
    within(format!("/templates/{}", query::escape(name)), at)
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("cannot read the image: {error}"), "check the path, and that you may read all of it")
}

/// A pull or a build that is under way.
pub struct Making(Lines<TemplateEvent>);

impl Making {
    /// `watch` sees each event before the last.
    pub async fn finish(mut self, mut watch: impl FnMut(TemplateEvent)) -> Result<Template> {
        loop {
            match self.0.line().await?.ok_or_else(|| lost("the stream ended before the template was made"))? {
                TemplateEvent::Done(template) => return Ok(*template),
                TemplateEvent::Error { error } => return Err(error),
                event => watch(event),
            }
        }
    }
}

impl Client {
    /// `path` is a folder or an archive. Without one, the archive is on standard input.
    pub async fn import_template(
        &self,
        at: &InProject,
        name: &str,
        path: Option<&Path>,
        progress: Arc<Progress>,
    ) -> Result<Template> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("{}: {error}", path.unwrap_or("-".as_ref()).display()))
        };
        let path = path
            .map(|path| path.metadata().map(|found| (path.to_owned(), found)))
            .transpose()
            .map_err(named)
            .map_err(unreadable)?;
        let (writer, body) = bridge::body();
        let sending = tokio::task::spawn_blocking(move || {
            let mut out = Counted(writer.clone(), progress.clone());
            let send = || match path {
                Some((path, found)) if found.is_dir() => {
                    let source = Source::new(&path.join("."), ".".as_ref())?.as_root_filesystem();
                    progress.total.store(source.measure()?, Relaxed);
                    source.pack(out)
                }
                Some((path, found)) => {
                    progress.total.store(found.len(), Relaxed);
                    stockade_archive::copy(std::fs::File::open(path)?, &mut out).map(drop)
                }
                None => stockade_archive::copy(io::stdin(), &mut out).map(drop),
            };
            send().inspect_err(|_| writer.fail())
        });
        match self.0.send(Method::PUT, &template_path(name, at), body).await {
            Ok(reply) => reply.json().await,
            Err(error) => Err(bridge::cause(error, sending, unreadable).await),
        }
    }

    pub async fn pull(&self, at: &InProject, request: &PullRequest) -> Result<Making> {
        Ok(Making(Lines::new(self.post(&within("/images/pull", at), request).await?)))
    }

    pub async fn build(&self, at: &InProject, request: &BuildRequest) -> Result<Making> {
        Ok(Making(Lines::new(self.post(&within("/images/build", at), request).await?)))
    }

    pub async fn change_template(&self, at: &InProject, name: &str, settings: &TemplateSettings) -> Result<Template> {
        self.0.send(Method::PATCH, &template_path(name, at), Body::json(settings)?).await?.json().await
    }

    pub async fn list_templates(&self, at: &InProject) -> Result<Page<Template>> {
        self.fetch(&within("/templates", at)).await
    }

    pub async fn delete_template(&self, at: &InProject, name: &str) -> Result<()> {
        self.remove(&template_path(name, at)).await
    }

    pub async fn prune_templates(&self, at: &InProject) -> Result<Pruned> {
        self.post(&within("/images/prune", at), &()).await?.json().await
    }
}
