//! A project's templates: making, finding and removing them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{Code, Error, HOST_TEMPLATE, InProject, Origin, Page, Pruned, PullRequest, Result};
use stockade_api::{Template, TemplateEvent, names_an_image, nearest};
use stockade_store::TemplateRecord;
use stockade_worker::{ByteStream, Digest, Image, Progress};
use tokio::sync::watch;

use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_NAME: usize = 255;
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// `@` is kept for digests, which no name may claim.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:/".contains(&it));
    if is_plain && name.len() <= MAX_NAME && name != HOST_TEMPLATE {
        return Ok(());
    }
    let hint = "use up to 255 letters, digits, `.`, `_`, `-`, `:` and `/`, and not `host`";
    Err(Error::invalid(format!("`{:.80}` cannot name a template", name.escape_debug().to_string()), hint))
}

pub(crate) fn content(record: &TemplateRecord) -> Result<Digest> {
    record.content.parse().map_err(Error::internal)
}

impl Caller {
    pub(crate) fn setting_templates(self, at: InProject) -> Result<Self> {
        self.require(self.may_set_templates, "change templates", "--allow-set-templates").and_then(|()| self.within(at))
    }

    /// A pull uses the server's network and its logins, so the operator names what a key may pull.
    fn require_pull(&self, image: &str) -> Result<()> {
        if self.ceiling()?.is_none_or(|ceiling| ceiling.lists_template(image)) {
            return Ok(());
        }
        let hint = "ask the administrator to pull it, or for a key whose ceiling lists it under `templates`";
        Err(Error::new(Code::Forbidden, format!("this key may not pull `{image:.200}`"), hint))
    }
}

impl Control {
    pub async fn import_template(
        &self,
        caller: Caller,
        at: InProject,
        name: String,
        archive: ByteStream,
    ) -> Result<Template> {
        let caller = check_name(&name).and_then(|()| caller.setting_templates(at))?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "import_template", &name)?).await?;
            let import = async {
                control
                    .name_image(
                        &caller,
                        name,
                        control.or_sweep(control.worker.import_image(archive).await).await?,
                        Origin::Imported,
                        None,
                    )
                    .await
            };
            control.conclude(operation, import.await).await.map(|record| record.template)
        })
        .await
    }

    /// The pull goes on if the client leaves.
    pub fn pull_template(
        &self,
        caller: Caller,
        at: InProject,
        request: PullRequest,
    ) -> Result<BoxStream<'static, TemplateEvent>> {
        let caller = match &request.name {
            Some(name) => {
                check_name(name).and(caller.require_pull(&request.image)).and_then(|()| caller.setting_templates(at))?
            }
            None => caller.within(at)?,
        };
        let ((sender, latest), control) = (watch::channel((0, 0)), self.clone());
        let progress: Progress = Arc::new(move |done, total| sender.send_modify(|it| *it = (done, total)));
        let pulling = tokio::spawn(async move {
            match request.name {
                Some(name) => control.pull(&caller, Some(name), request.image, progress).await,
                None => control.find_template(&caller, &request.image, progress).await,
            }
        });
        let next = |mut latest: watch::Receiver<(u64, u64)>| async move {
            latest.changed().await.ok()?;
            let _ = tokio::time::timeout(PROGRESS_EVERY, async { while latest.changed().await.is_ok() {} }).await;
            let (done_bytes, total_bytes) = *latest.borrow();
            Some((TemplateEvent::Progress { done_bytes, total_bytes }, latest))
        };
        let last = async {
            let pulled = pulling.await.map_err(Error::internal).flatten();
            pulled.map_or_else(|error| TemplateEvent::Error { error }, |record| TemplateEvent::Done(record.template))
        };
        Ok(stream::unfold(latest, next).chain(stream::once(last)).boxed())
    }

    pub async fn list_templates(&self, caller: Caller, at: InProject) -> Result<Page<Template>> {
        let mut items: Vec<Template> =
            self.store.templates(Some(caller.within(at)?.project)).await?.into_iter().map(|it| it.template).collect();
        items.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Page { items, next: None })
    }

    /// Sandboxes that were made from it keep its files.
    pub async fn delete_template(&self, caller: Caller, at: InProject, name: String) -> Result<()> {
        let caller = caller.setting_templates(at)?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "delete_template", format!("{name:.255}"))?).await?;
            let delete = async {
                let _turn = control.naming.lock().await;
                if !control.store.delete_template(caller.project.clone(), name.clone()).await? {
                    return Err(control.unknown_template(&caller, &name).await);
                }
                control.sweep().await.map(drop)
            };
            control.conclude(operation, delete.await).await
        })
        .await
    }

    /// Removes the project's cached images that no sandbox has, and whatever no template or sandbox needs.
    pub async fn prune_templates(&self, caller: Caller, at: InProject) -> Result<Pruned> {
        let caller = caller.setting_templates(at)?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "prune_templates", "")?).await?;
            let prune = async {
                let (_turn, mut removed) = (control.naming.lock().await, Vec::new());
                for record in control.evictable().await?.into_iter().filter(|it| it.project == caller.project) {
                    control.store.delete_template(record.project, record.template.name.clone()).await?;
                    removed.push(record.template.name);
                }
                Ok(Pruned { removed, freed_bytes: control.sweep().await?.freed_bytes })
            };
            control.conclude(operation, prune.await).await
        })
        .await
    }

    /// Pulls it if it is not there and names an image.
    pub(crate) async fn find_template(
        &self,
        caller: &Caller,
        name: &str,
        progress: Progress,
    ) -> Result<TemplateRecord> {
        if let Some(found) = self.store.use_template(caller.project.clone(), name.into()).await? {
            self.claims.add(&found.content);
            return Ok(found);
        } else if !names_an_image(name) {
            return Err(self.unknown_template(caller, name).await);
        }
        caller.require_pull(name)?;
        let (caller, name) = (caller.clone(), name.to_owned());
        self.to_the_end(async move |control| control.pull(&caller, None, name, progress).await).await
    }

    /// Records an image that the worker has just stored, and drops the one whose name it takes.
    pub(crate) async fn name_image(
        &self,
        caller: &Caller,
        name: String,
        stored: Image,
        origin: Origin,
        image: Option<String>,
    ) -> Result<TemplateRecord> {
        let (_turn, now) = (self.naming.lock().await, crate::time_now());
        let (digest, size_bytes) = (stored.digest.to_string(), stored.size_bytes);
        let template = Template { name, digest, origin, image, size_bytes, created_at: now, used_at: now };
        let record = TemplateRecord { project: caller.project.clone(), content: stored.id.to_string(), template };
        let named = self.store.set_template(record.clone()).await;
        self.claims.add(&record.content);
        let made_room = self.make_room().await;
        self.worker.settle_image(&stored.id).await;
        named.and(made_room).map(|()| record)
    }

    /// With no `name`, into the cache. A second pull of an image waits for the first, and then finds its work done.
    async fn pull(
        &self,
        caller: &Caller,
        name: Option<String>,
        image: String,
        progress: Progress,
    ) -> Result<TemplateRecord> {
        let _turn = self.pulling.hold(&image).await;
        if name.is_none()
            && let Some(found) = self.store.use_template(caller.project.clone(), image.clone()).await?
        {
            return Ok(found);
        }
        let operation = self.begin(Operation::new(caller, "pull_template", format!("{image:.255}"))?).await?;
        let pull = async {
            let known =
                self.store.templates(Some(caller.project.clone())).await?.iter().map(content).collect::<Result<_>>()?;
            let stored = self.or_sweep(self.worker.pull_image(image.clone(), known, progress).await).await?;
            let origin = if name.is_some() { Origin::Pulled } else { Origin::Cached };
            self.name_image(caller, name.unwrap_or(image.clone()), stored, origin, Some(image.clone())).await
        };
        self.conclude(operation, pull.await).await
    }

    async fn unknown_template(&self, caller: &Caller, name: &str) -> Error {
        let records = self.store.templates(Some(caller.project.clone())).await.unwrap_or_default();
        let known = records.iter().map(|it| it.template.name.as_str()).chain([HOST_TEMPLATE]);
        let hint = format!(
            "try `{}`; `stockade template ls` shows the others, and a name with a tag, such as `python:3.12`, is pulled",
            nearest(name, known).unwrap_or_default()
        );
        Error::new(Code::UnknownTemplate, format!("there is no template `{name:.200}`"), hint)
    }
}
