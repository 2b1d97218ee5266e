//! A project's templates: naming, listing and removing them.

mod build;
mod built_in;
mod cache;
mod find;
mod listener;
mod run;
mod startup;
mod turns;

pub(crate) use cache::Claims;
use futures_util::stream::BoxStream;
pub(crate) use listener::Listener;
pub(crate) use startup::check as check_startup;
use stockade_api::{Code, Error, HOST_TEMPLATE, InProject, Origin, Page, Pruned, PullRequest, Result};
use stockade_api::{Template, TemplateEvent, TemplateSettings};
use stockade_store::TemplateRecord;
use stockade_worker::{ByteStream, Digest, Forget, Image};
pub(crate) use turns::Turns;

use crate::operation::Operation;
use crate::{Caller, Control};

const MAX_NAME: usize = 255;

/// What a stored image is to be known as.
struct Naming {
    name: String,
    origin: Origin,
    image: Option<String>,
    settings: TemplateSettings,
}

impl Naming {
    fn new(name: String, origin: Origin) -> Self {
        Self { name, origin, image: None, settings: TemplateSettings::default() }
    }
}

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

fn content(record: &TemplateRecord) -> Result<Digest> {
    record.content.parse().map_err(Error::internal)
}

impl Caller {
    pub fn setting_templates(self, at: InProject) -> Result<Self> {
        self.require(self.may_set_templates, "change templates", "--allow-set-templates").and_then(|()| self.within(at))
    }

    /// A pull uses the server's network and its logins, so the operator names what a key may pull.
    fn require_pull(&self, image: &str) -> Result<()> {
        if self.ceiling()?.is_none_or(|ceiling| ceiling.lists_image(image)) {
            return Ok(());
        }
        let hint = "ask the administrator to pull it, or for a key whose ceiling lists it, with its registry, under `templates`";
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
            let stored = control.worker.images().import(archive).await;
            let named = control.name_image(&caller, Naming::new(name, Origin::Imported), stored).await;
            control.conclude(operation, named).await.map(|record| record.template)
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
        let control = self.clone();
        Ok(Listener::to(async move |listener| match request.name {
            Some(name) => control.pull(&caller, Some(name), request.image, &listener).await,
            None => control.find_template(&caller, &request.image, &listener).await,
        }))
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
                control.keep_warm().await?;
                control.sweep().await.map(drop)
            };
            control.conclude(operation, delete.await).await
        })
        .await
    }

    /// Removes the project's cached images that no sandbox has, its builds' steps, and whatever nothing needs.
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
                let forget = Forget { project: Some(caller.project.clone()), unused_for: Default::default() };
                Ok(Pruned { removed, freed_bytes: control.sweep_and(forget).await?.freed_bytes })
            };
            control.conclude(operation, prune.await).await
        })
        .await
    }

    /// Records an image that the worker has just stored, and drops the one whose name it takes. If storing it failed,
    /// removes what that has left.
    async fn name_image(&self, caller: &Caller, naming: Naming, stored: Result<Image>) -> Result<TemplateRecord> {
        let stored = match stored {
            Ok(image) if self.cluster.is_some() => match self.worker.deposit_image(&image.id).await {
                Ok(()) => Ok(image),
                Err(error) => {
                    self.worker.images().settle(&image.id).await;
                    Err(error)
                }
            },
            stored => stored,
        };
        let _turn = self.naming.lock().await;
        let stored = match stored {
            Ok(stored) => stored,
            Err(error) => {
                let _ = self.make_room().await;
                return Err(error);
            }
        };
        let name = async {
            let (Naming { name, origin, image, settings }, now) = (naming, crate::time_now());
            let old = self.store.use_template(caller.project.clone(), name.clone()).await?;
            let is_refresh =
                old.as_ref().is_some_and(|it| it.template.origin == Origin::Cached && it.template.image == image);
            let origin = if is_refresh { Origin::Cached } else { origin };
            let settings = startup::changed(caller, old.map(|it| it.template.settings).unwrap_or_default(), settings)?;
            let (digest, size_bytes) = (stored.digest.to_string(), stored.size_bytes);
            let template =
                Template { name, digest, origin, image, size_bytes, settings, created_at: now, used_at: now };
            let (project, content) = (caller.project.clone(), stored.id.to_string());
            let record = TemplateRecord { project, content, template, signatures: "[]".into() };
            self.store.set_template(record.clone()).await?;
            self.claims.add(&record.content);
            self.keep_warm().await.and(self.make_room().await).map(|()| record)
        };
        let named = name.await;
        self.worker.images().settle(&stored.id).await;
        named
    }
}
